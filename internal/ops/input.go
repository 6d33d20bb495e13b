package ops

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"

	strict "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/drover/drover/transport"
)

// maxInput is the most bytes in one body or line. It has room for the largest
// message that the brokers take by default, however it is escaped.
const maxInput = 128 << 20

var errTooLong = fmt.Errorf("it is over the limit of %d MiB", maxInput>>20)

// plainText takes off a byte order mark, and turns the UTF-16 that one may announce into UTF-8.
func plainText(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// ReadBody reads one message's body. The bytes stay as they are, but for JSON
// that an editor saved with a byte order mark.
func ReadBody(r io.Reader) ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(r, maxInput+1))
	if err != nil {
		return nil, err
	}
	if len(body) > maxInput {
		return nil, errTooLong
	}
	if text, err := io.ReadAll(plainText(bytes.NewReader(body))); err == nil && jsontext.Value(text).IsValid() {
		return text, nil
	}
	return body, nil
}

// numbered is a message and its line in the input.
type numbered struct {
	transport.Message
	line int
}

// readLines yields a message for each line that is not blank, and ends at an error.
func readLines(r io.Reader, template transport.Message) iter.Seq2[numbered, error] {
	return func(yield func(numbered, error) bool) {
		// A bufio.Scanner would search a long line again after each read.
		const longest = maxInput + len("\r\n")
		limited := &io.LimitedReader{R: plainText(r)}
		lines := bufio.NewReader(limited)
		for n := 1; ; n++ {
			limited.N = int64(longest) + 1
			line, err := lines.ReadBytes('\n')
			if len(line) > longest {
				err = errTooLong
			}
			last := errors.Is(err, io.EOF)
			if err != nil && !last {
				yield(numbered{line: n}, err)
				return
			}
			// Files that were joined with cat have a mark at the start of each.
			if line = bytes.Trim(bytes.TrimPrefix(line, []byte("\ufeff")), " \t\r\n"); len(line) > 0 {
				if m, err := parseLine(line, template); !yield(numbered{m, n}, err) || err != nil {
					return
				}
			}
			if last {
				return
			}
		}
	}
}

// parseLine reads an export record, or any other JSON value as a body. The
// template's headers and group fill in what the line lacks.
func parseLine(line []byte, template transport.Message) (m transport.Message, err error) {
	var marked struct {
		Version jsontext.Value `json:"drover_export"`
	}
	var target any = new(jsontext.Value)
	if line[0] == '{' {
		target = &marked
	}
	if err := strict.Unmarshal(line, target, jsontext.AllowDuplicateNames(true)); err != nil {
		if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
			err = fmt.Errorf("%w at byte %d", syntax.Err, syntax.ByteOffset+1)
		}
		return m, fmt.Errorf("it is not one whole JSON value (%w); to send a file as one message, use --file", err)
	}
	if marked.Version == nil {
		return transport.Message{ID: rand.Text(), Body: line, Headers: template.Headers, Group: template.Group}, nil
	}
	if m, err = parseRecord(line, string(marked.Version)); err != nil {
		return m, err
	}
	headers := map[string]string{}
	maps.Copy(headers, template.Headers)
	maps.Copy(headers, m.Headers)
	m.Headers, m.Group = headers, cmp.Or(m.Group, template.Group)
	return m, nil
}
