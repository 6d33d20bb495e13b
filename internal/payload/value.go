package payload

import (
	"bytes"

	"github.com/go-json-experiment/json/jsontext"
)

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
