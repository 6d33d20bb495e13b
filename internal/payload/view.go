// Package payload reads what is inside a message: it takes off an envelope,
// selects keys and decodes typed bodies. Its errors never quote a body.
package payload

import (
	"errors"
	"fmt"
	"strings"
)

var (
	// ErrMissing means that a selected value is absent, null or empty.
	ErrMissing = errors.New("missing")
	// ErrMalformed means that a body or an envelope cannot be read as asked.
	ErrMalformed = errors.New("malformed")
)

func malformed(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrMalformed, fmt.Sprintf(format, args...))
}

// Headers are the broker's headers on a message.
type Headers interface {
	// Header returns a header as text, or "".
	Header(name string) string
}

// View is a message with its envelope taken off. Header is safe for concurrent
// use. Select keeps what it has learnt of the body, and is not.
type View struct {
	// ID is the envelope's ID, or else the broker's. A key must come from
	// Select instead, since a CloudEvent's ID is unique only within its source.
	ID string
	// Type is the envelope's name for the kind of message, if it has one.
	Type string
	// Body is the inner body. It may share memory with the outer one.
	Body []byte

	headers  Headers
	envelope Envelope
	outer    value  // the envelope's JSON, if it is in the body
	prefix   string // of a binary CloudEvent's headers
	inner    value  // Body's JSON, once it has been scanned
	innerErr error
}

// Header returns an attribute of the envelope, or else the broker's header.
func (v *View) Header(name string) string {
	if attribute := formats[v.envelope].attribute; attribute != nil {
		if text := attribute(v.wrapping(), name); text != "" {
			return text
		}
	}
	return v.wrapping().header(name)
}

func (v *View) wrapping() wrapping { return wrapping{v.outer, v.headers, v.prefix} }

// Select returns the value that s names, as text. A string is unescaped, and a
// number is as it was written. The error wraps [ErrMissing] or [ErrMalformed].
func (v *View) Select(s Selector) (text string, err error) {
	switch s.source {
	case fromID:
		text = v.identity()
	case fromType:
		text = v.Type
	case fromHeader:
		text = v.Header(s.name)
	case fromBody:
		text, err = v.follow(s.name)
	}
	switch {
	case err != nil:
		return "", fmt.Errorf("%s: %w", s, err)
	case text == "":
		return "", fmt.Errorf("%s is %w", s, ErrMissing)
	}
	return text, nil
}

// identity is stored in idempotency records: see docs/envelopes.md.
func (v *View) identity() string {
	if v.envelope != cloudEvents {
		return v.ID
	}
	// With no space left in the source, no two pairs read the same.
	return strings.ReplaceAll(v.Header("source"), " ", "%20") + " " + v.ID
}

func (v *View) follow(path string) (string, error) {
	if !v.inner.exists() && v.innerErr == nil {
		v.inner, v.innerErr = scan(v.Body)
	}
	at, err := v.inner, v.innerErr
	for name := range strings.SplitSeq(path, ".") {
		if err == nil {
			at, err = at.member(name)
		}
	}
	if err != nil {
		return "", err
	}
	return at.text()
}
