package payload

import (
	"bytes"
	"errors"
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
		if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
			return value{}, notJSON(syntax.ByteOffset)
		}
		return value{}, notJSON(int64(len(body)))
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

// value is one value in a document. The zero value is an absent one.
type value struct {
	doc *document
	at  int32
}

func (v value) exists() bool { return v.doc != nil }

// raw returns the value as it was written.
func (v value) raw() []byte {
	if !v.exists() {
		return nil
	}
	return v.doc.slice(v.doc.nodes[v.at].value)
}

// kind reads an absent value as null.
func (v value) kind() jsontext.Kind {
	if !v.exists() {
		return 'n'
	}
	return jsontext.Value(v.raw()).Kind()
}

// member finds a member of an object. Parsers disagree on which of two members
// with one name counts, so two that differ are an error.
func (v value) member(name string) (value, error) {
	var found value
	if !v.exists() {
		return found, nil
	}
	nodes := v.doc.nodes
	for at := v.at + 1; at < nodes[v.at].next; at = nodes[at].next {
		if !v.doc.named(&nodes[at], name) {
			continue
		}
		match := value{v.doc, at}
		if found.exists() && !bytes.Equal(found.raw(), match.raw()) {
			return value{}, malformed("%q is given twice, with different values", name)
		}
		found = match
	}
	return found, nil
}

func (d *document) named(n *node, name string) bool {
	if !n.escaped {
		return string(d.slice(n.name)) == name
	}
	var space [64]byte
	plain, err := jsontext.AppendUnquote(space[:0], d.slice(span{n.name.start - 1, n.name.end + 1}))
	return err == nil && string(plain) == name
}

// text returns a string, number or boolean as text, and "" for null.
func (v value) text() (string, error) {
	switch v.kind() {
	case 'n':
		return "", nil
	case '{':
		return "", malformed("an object, where a string or number is wanted")
	case '[':
		return "", malformed("an array, where a string or number is wanted")
	case '"':
		var space [64]byte
		plain, err := unquote(space[:0], v.raw())
		return string(plain), err
	}
	return string(v.raw()), nil
}

// unquote refuses to mend bad Unicode, which would make distinct keys equal.
func unquote(space, quoted []byte) ([]byte, error) {
	plain, err := jsontext.AppendUnquote(space, quoted)
	if err != nil {
		return nil, malformed("a string that is not valid Unicode")
	}
	return plain, nil
}
