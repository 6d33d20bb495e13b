package payload

import (
	"bytes"
	"errors"
	"io"
	"math"
	"slices"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

// document is JSON text with an index of every value that can be reached
// through objects alone, in the order they are written.
type document struct {
	text  []byte
	nodes []node
}

// node locates a value. An object's members follow it directly.
type node struct {
	name    span // without its quotes
	value   span
	next    int32 // the first node that is not inside this one
	escaped bool  // the name must be unescaped before it is compared
}

type span struct{ start, end int32 }

func (d *document) slice(s span) []byte { return d.text[s.start:s.end:s.end] }

// scanner is the scratch space for making one document.
type scanner struct {
	decoder jsontext.Decoder
	input   bytes.Buffer // which the decoder reads in place
	nodes   []node
}

var scanners = sync.Pool{New: func() any { return new(scanner) }}

// A flaw in a member that nobody selects is left for the handler to judge.
var lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

// scan checks and indexes a body, and returns its outermost value.
func scan(body []byte) (value, error) {
	body, err := admit(body)
	if err != nil {
		return value{}, err
	}
	if len(body) > math.MaxInt32 {
		return value{}, malformed("JSON of 2 GiB or more")
	}

	s := scanners.Get().(*scanner)
	defer scanners.Put(s)
	defer s.reset(nil) // so that the pool keeps no body alive
	s.reset(body)

	if err := s.read(node{}); err != nil {
		if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok && !errors.Is(err, io.ErrUnexpectedEOF) {
			return value{}, malformed("not JSON at byte %d", syntax.ByteOffset)
		}
		return value{}, malformed("the JSON is cut short")
	}
	if err := checkEnd(body, s.decoder.InputOffset()); err != nil {
		return value{}, err
	}
	return value{doc: &document{body, slices.Clone(s.nodes)}}, nil
}

func (s *scanner) reset(body []byte) {
	s.input = *bytes.NewBuffer(body)
	s.decoder.Reset(&s.input, lenient...)
	s.nodes = s.nodes[:0]
}

// read indexes the next value as n, which already has its name.
func (s *scanner) read(n node) (err error) {
	at := len(s.nodes)
	s.nodes = append(s.nodes, node{})
	if s.decoder.PeekKind() == '{' {
		n.value, err = s.readObject()
	} else {
		_, n.value, err = s.readWhole()
	}
	n.next = int32(len(s.nodes))
	s.nodes[at] = n
	return err
}

func (s *scanner) readWhole() ([]byte, span, error) {
	raw, err := s.decoder.ReadValue()
	end := s.offset()
	return raw, span{end - int32(len(raw)), end}, err
}

func (s *scanner) readObject() (span, error) {
	if _, err := s.decoder.ReadToken(); err != nil {
		return span{}, err
	}
	start := s.offset() - 1
	for s.decoder.PeekKind() != '}' {
		name, quoted, err := s.readWhole()
		if err != nil {
			return span{}, err
		}
		err = s.read(node{name: span{quoted.start + 1, quoted.end - 1}, escaped: bytes.IndexByte(name, '\\') >= 0})
		if err != nil {
			return span{}, err
		}
	}
	_, err := s.decoder.ReadToken()
	return span{start, s.offset()}, err
}

func (s *scanner) offset() int32 { return int32(s.decoder.InputOffset()) }
