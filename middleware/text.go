package middleware

import (
	"fmt"
	"strings"
	"unicode"
)

// maxText is the most bytes of an ID or error that reach a log or a dead letter.
const maxText = 2048

// Describe returns an error as one bounded line that is safe to show anywhere.
// It goes through fmt, which survives an Error method that panics.
func Describe(err error) string { return printable(fmt.Sprint(err)) }

// printable cuts text to fit, and leaves nothing in it that a broker would
// refuse or a terminal would obey.
func printable(text string) string {
	text = strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case !unicode.IsGraphic(r):
			return unicode.ReplacementChar
		}
		return r
	}, text[:min(len(text), maxText)])
	return strings.ToValidUTF8(text[:min(len(text), maxText)], "")
}
