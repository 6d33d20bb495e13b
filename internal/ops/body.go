package ops

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// maxShown is how many bytes of a body [Body] lays out.
const maxShown = 64 << 10

// maxIndented bounds nesting, since indentation grows with its square.
const maxIndented = 32

// Body lays out a body for reading, and names the layout: JSON is indented,
// other text is escaped, and anything else is a hex dump.
func Body(body []byte) (text, kind string) {
	shown := body[:min(len(body), maxShown)]
	var indented bytes.Buffer
	switch {
	case !utf8.Valid(body):
		text, kind = hex.Dump(shown), "binary"
	case len(body) <= maxShown && nesting(body) <= maxIndented && json.Indent(&indented, body, "", "  ") == nil:
		text, kind = Lines(indented.String()), "JSON"
	default:
		text, kind = Lines(string(shown)), "text"
	}
	text = strings.TrimRight(text, "\n")
	if len(shown) < len(body) {
		text += fmt.Sprintf("\n… and %s more; `drover dlq export` has them all", Count(len(body)-len(shown)).Of("byte"))
	}
	return text, kind
}

// nesting returns how deep the JSON at the start of body goes.
func nesting(body []byte) (deepest int) {
	// It must read all that json.Indent does.
	tokens := jsontext.NewDecoder(bytes.NewReader(body), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	for {
		if _, err := tokens.ReadToken(); err != nil {
			return deepest
		}
		deepest = max(deepest, tokens.StackDepth())
	}
}
