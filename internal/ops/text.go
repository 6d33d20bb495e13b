package ops

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Line returns text as one line that a terminal or a browser only shows.
// Control characters, invisible ones and invalid bytes become Go escapes.
func Line(text string) string { return escape(text, "") }

// Lines is [Line], but keeps line feeds and tabs.
func Lines(text string) string { return escape(text, "\n\t") }

func escape(text, keep string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if invalid := r == utf8.RuneError && size == 1; !invalid && (unicode.IsGraphic(r) || strings.ContainsRune(keep, r)) {
			out.WriteString(text[:size])
		} else {
			out.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		}
		text = text[size:]
	}
	return out.String()
}

// Short is [Line], cut to at most width characters.
func Short(text string, width int) string {
	runes := []rune(Line(text[:min(len(text), (width+1)*utf8.UTFMax)]))
	if len(runes) > width {
		return string(runes[:width-1]) + "…"
	}
	return string(runes)
}

// MaxShown is how many bytes of a body [Body] lays out.
const MaxShown = 64 << 10

// maxIndented bounds nesting, since indentation grows with its square.
const maxIndented = 32

// Body lays out a body for reading, and names the layout: JSON is indented,
// other text is escaped, and anything else is a hex dump.
func Body(body []byte) (text, kind string) {
	shown := body[:min(len(body), MaxShown)]
	var indented bytes.Buffer
	switch {
	case !utf8.Valid(body):
		text, kind = hex.Dump(shown), "binary"
	case len(body) <= MaxShown && nesting(body) <= maxIndented && json.Indent(&indented, body, "", "  ") == nil:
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
	tokens := json.NewDecoder(bytes.NewReader(body))
	tokens.UseNumber()
	for depth := 0; ; deepest = max(deepest, depth) {
		switch token, err := tokens.Token(); {
		case err != nil:
			return deepest
		case token == json.Delim('[') || token == json.Delim('{'):
			depth++
		case token == json.Delim(']') || token == json.Delim('}'):
			depth--
		}
	}
}

// Ago says how long ago t was, in one unit. The zero time is unknown.
func Ago(t time.Time) string {
	switch d := max(0, time.Since(t)); {
	case t.IsZero():
		return "unknown"
	case d < time.Minute:
		return fmt.Sprintf("%ds ago", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm ago", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh ago", d/time.Hour)
	default:
		return fmt.Sprintf("%dd ago", d/(24*time.Hour))
	}
}

// Duration writes d as a config file would.
func Duration(d time.Duration) string {
	if d >= time.Minute {
		d = d.Round(time.Second)
	}
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.Round(time.Millisecond).String())
}

// WriteJSON writes v as one line of JSON that is safe to show in a terminal.
func WriteJSON(w io.Writer, v any) error {
	var plain bytes.Buffer
	encoder := json.NewEncoder(&plain)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return err
	}
	// JSON lets DEL, the C1 controls and direction marks stand unescaped.
	line := make([]byte, 0, plain.Len())
	for _, r := range plain.String() {
		if r == '\n' || unicode.IsGraphic(r) {
			line = utf8.AppendRune(line, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			line = fmt.Appendf(line, `\u%04x`, unit)
		}
	}
	_, err := w.Write(line)
	return err
}
