package ops

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"
	"unicode/utf8"

	strict "github.com/go-json-experiment/json"

	"github.com/drover/drover/transport"
)

// exportVersion is that of the stored format in docs/cli.md.
const exportVersion = 1

// record is one line of an export.
type record struct {
	Version int              `json:"drover_export"`
	ID      exact            `json:"id,omitempty"`
	Group   exact            `json:"group,omitempty"`
	Headers map[string]exact `json:"headers,omitempty"`
	// RawHeaders holds the name and value of each header whose name cannot be a JSON key.
	RawHeaders [][2]exact     `json:"raw_headers,omitempty"`
	Body       *exact         `json:"body"`
	Failure    *failureRecord `json:"failure,omitempty"`
}

type failureRecord struct {
	Reason   exact     `json:"reason,omitempty"`
	Error    exact     `json:"error,omitempty"`
	Attempts int       `json:"attempts"`
	Queue    exact     `json:"queue,omitempty"`
	Time     time.Time `json:"time,omitzero"`
}

// exact is any bytes: a JSON string if they are UTF-8, and else {"base64": "…"}.
type exact string

type base64Text struct {
	Base64 []byte `json:"base64"`
}

func (e exact) MarshalJSON() ([]byte, error) {
	if utf8.ValidString(string(e)) {
		return strict.Marshal(string(e))
	}
	return strict.Marshal(base64Text{[]byte(e)})
}

func (e *exact) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return strict.Unmarshal(data, (*string)(e))
	}
	var raw base64Text
	if err := strict.Unmarshal(data, &raw, strict.RejectUnknownMembers(true)); err != nil || raw.Base64 == nil {
		return errors.New(`write a string, or {"base64": "…"}`)
	}
	*e = exact(raw.Base64)
	return nil
}

// Export writes the letter as one line of an export.
func (l Letter) Export(w io.Writer) error {
	f := l.Failure
	r := record{
		Version: exportVersion, ID: exact(l.ID), Group: exact(l.Group), Headers: map[string]exact{}, Body: new(exact(l.Body)),
		Failure: &failureRecord{exact(f.Reason), exact(f.Error), f.Attempts, exact(f.Queue), f.Time.UTC()},
	}
	if year := f.Time.UTC().Year(); year < 0 || year > 9999 {
		r.Failure.Time = time.Time{} // RFC 3339 cannot hold it, and one bad header must not end the export
	}
	for _, name := range slices.Sorted(maps.Keys(l.Headers)) {
		if value := exact(l.Headers[name]); utf8.ValidString(name) {
			r.Headers[name] = value
		} else {
			r.RawHeaders = append(r.RawHeaders, [2]exact{exact(name), value})
		}
	}
	return WriteJSON(w, r)
}

// parseRecord reads a line that has the key drover_export.
func parseRecord(line []byte, version string) (transport.Message, error) {
	if version != fmt.Sprint(exportVersion) {
		return transport.Message{}, fmt.Errorf("it is export version %s, and this drover reads version %d", Short(version, 20), exportVersion)
	}
	var r record
	if err := strict.Unmarshal(line, &r, strict.RejectUnknownMembers(true)); err != nil {
		if wrong, ok := errors.AsType[*strict.SemanticError](err); ok && wrong.Err != nil {
			err = fmt.Errorf("%s: %w", Short(string(wrong.JSONPointer), maxLabel), wrong.Err)
		}
		return transport.Message{}, fmt.Errorf("it is not a valid export record: %w", err)
	}
	if r.Body == nil {
		return transport.Message{}, errors.New(`the export record has no "body"`)
	}
	m := transport.Message{ID: string(r.ID), Group: string(r.Group), Body: []byte(*r.Body), Headers: map[string]string{}}
	for name, value := range r.Headers {
		m.Headers[name] = string(value)
	}
	for _, header := range r.RawHeaders {
		m.Headers[string(header[0])] = string(header[1])
	}
	return m, nil
}
