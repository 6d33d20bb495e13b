package payload

import (
	"fmt"
	"slices"
	"strings"
)

type source uint8

const (
	fromID source = iota
	fromType
	fromHeader
	fromBody
)

var sourceNames = []string{fromID: "id", fromType: "type", fromHeader: "header", fromBody: "body"}

// Selector names one value of a message. The zero Selector is id.
type Selector struct {
	source source
	name   string // a header's name, or a dotted path
}

// ParseSelector reads id, type, header.NAME or body.PATH. The first word may
// be in any letter case; what follows it is matched exactly.
func ParseSelector(text string) (Selector, error) {
	word, name, dotted := strings.Cut(strings.TrimSpace(text), ".")
	found := slices.Index(sourceNames, strings.ToLower(word))
	s := Selector{source(found), name}
	switch {
	case found < 0, dotted && (s.source == fromID || s.source == fromType):
		return Selector{}, fmt.Errorf("%q names no part of a message; write id, type, header.NAME or body.PATH", text)
	case s.source == fromHeader && name == "":
		return Selector{}, fmt.Errorf("%q names no header; write header.NAME, such as header.account", text)
	case s.source == fromBody && slices.Contains(strings.Split(name, "."), ""):
		return Selector{}, fmt.Errorf("%q has an empty step; write body.PATH, such as body.order.id", text)
	}
	return s, nil
}

// IsID reports whether s selects the message's ID.
func (s Selector) IsID() bool { return s.source == fromID }

// String returns s as [ParseSelector] reads it.
func (s Selector) String() string {
	if s.name == "" {
		return sourceNames[s.source]
	}
	return sourceNames[s.source] + "." + s.name
}
