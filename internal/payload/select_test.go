package payload

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/drover/drover/internal/testkit"
)

// secret stands for content that no error may quote.
const secret = "4111111111111111"

type headers map[string]string

func (h headers) Header(name string) string { return h[name] }

func selector(t testing.TB, text string) Selector {
	t.Helper()
	s, err := ParseSelector(text)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func plain(body string) *View {
	v, _ := Envelope(0).Open("broker-id", []byte(body), headers{"account": "7"})
	return &v
}

func nested(levels int, open, shut string) string {
	return strings.Repeat(open, levels) + "1" + strings.Repeat(shut, levels)
}

func wantError(t *testing.T, err, kind error, text string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), secret) {
		t.Errorf("got the error %v, want %v with %q and nothing of the body", err, kind, text)
	}
}

func TestParseSelector(t *testing.T) {
	for text, want := range map[string]string{
		"id": "id", "ID": "id", "Type": "type", "HEADER.X.y": "header.X.y", "Body.Order.id": "body.Order.id",
	} {
		s := selector(t, text)
		if s.String() != want || s != selector(t, want) || s.IsID() != (want == "id") {
			t.Errorf("%q parsed as %q, IsID %t", text, s, s.IsID())
		}
	}
	for _, text := range []string{"", "key", "id.x", "type.", "header", "header.", "body", "body.", "body.a..b", "body.a."} {
		_, err := ParseSelector(text)
		testkit.Mentions(t, err, "; write ")
	}
}

func TestSelect(t *testing.T) {
	for _, c := range []struct{ body, selector, want string }{
		{"not JSON", "id", "broker-id"},
		{"not JSON", "header.account", "7"},
		{`{"k":123456789012345678901234567890}`, "body.k", "123456789012345678901234567890"},
		{`{"k":-1.50e400}`, "body.k", "-1.50e400"},
		{`{"k":false}`, "body.k", "false"},
		{`{"k":"a\"\n\u00e9\ud83d\udc11"}`, "body.k", "a\"\né🐑"},
		{`{"\u006b":1}`, "body.k", "1"},
		{"\uFEFF \n{ \"a\" : { \"b\" :\t2 } }\r\n", "body.a.b", "2"},
		{`{"a":{"k":1},"l":[{"k":2}],"K":4,"k":3}`, "body.k", "3"},
		{`{"k":1,"k":1}`, "body.k", "1"},
		{"{\"x\":1,\"x\":\"\xff\",\"k\":2}", "body.k", "2"},
		{`{"s":"` + strings.Repeat(`[\"{`, maxDepth) + `","k":1}`, "body.k", "1"},
		{`{"l":[` + strings.Repeat("{},", 2*maxDepth) + `{}],"k":1}`, "body.k", "1"},
		{nested(maxDepth, `{"a":`, "}"), "body" + strings.Repeat(".a", maxDepth), "1"},
	} {
		if got, err := plain(c.body).Select(selector(t, c.selector)); got != c.want || err != nil {
			t.Errorf("%.20s of %.60q is %q, %v; want %q", c.selector, c.body, got, err, c.want)
		}
	}
}

func TestSelectMissing(t *testing.T) {
	for _, body := range []string{`{}`, `{"a":{}}`, `{"a":null}`, `{"a":1}`, `{"a":{"b":null}}`, `{"a":{"b":""}}`, `{"a":[{"b":1}]}`, `{"a.b":1}`, `null`, `[]`} {
		_, err := plain(body).Select(selector(t, "body.a.b"))
		wantError(t, err, ErrMissing, "body.a.b is missing")
	}
	for _, text := range []string{"id", "type", "header.x"} {
		_, err := new(View).Select(selector(t, text))
		wantError(t, err, ErrMissing, text)
	}
}

func TestSelectMalformed(t *testing.T) {
	for body, want := range map[string]string{
		"":                                   "empty",
		"card " + secret:                     "not JSON at byte 0",
		`{"a":{"b":1},"c":"` + secret:        "cut short",
		`{"a":{"b":1},"` + secret + `":}`:    "not JSON",
		`{"a":{"b":1}} ` + secret:            "more follows",
		`{"a":{"b":{"` + secret + `":1}}}`:   "an object",
		`{"a":{"b":[` + secret + `]}}`:       "an array",
		`{"a":{"b":1,"b":` + secret + `}}`:   "twice",
		`{"a":{"b":1},"\u0061":{"b":2}}`:     "twice",
		`{"a":{"b":"\ud800` + secret + `"}}`: "Unicode",
		"{\"a\":{\"b\":\"\xff\"}}":           "Unicode",
		nested(maxDepth+1, `{"a":`, "}"):     "levels deep",
		nested(10_000, "[", "]"):             "levels deep",
		strings.Repeat("[", 1<<20):           "levels deep",
	} {
		v := plain(body)
		for range 2 {
			_, err := v.Select(selector(t, "body.a.b"))
			wantError(t, err, ErrMalformed, want)
		}
	}
}

// Spoiling the syntax between two selections shows that there is no second scan.
func TestSelectScansOnce(t *testing.T) {
	for e, body := range map[Envelope]string{
		bare:        `{"a":{"b":1,"c":2}}`,
		eventBridge: `{"id":"i","detail-type":"t","detail":{"a":{"b":1,"c":2}}}`,
	} {
		v, err := e.Open("", []byte(body), nil)
		if e == bare {
			_, err = v.Select(selector(t, "body.a.b"))
		}
		if err != nil {
			t.Fatal(err)
		}
		v.Body[bytes.IndexByte(v.Body, ',')] = '!'
		if got, err := v.Select(selector(t, "body.a.c")); got != "2" {
			t.Errorf("envelope %q: got %q, %v", e, got, err)
		}
	}
}

func TestBareMessageAllocatesNothing(t *testing.T) {
	body, h, header := []byte("{"), Headers(headers{"a": "b"}), selector(t, "header.a")
	if n := testing.AllocsPerRun(100, func() {
		v, _ := Envelope(0).Open("id", body, h)
		_, _ = v.Select(Selector{})
		_, _ = v.Select(header)
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

// FuzzSelect holds Select to what a handler reads with encoding/json.
func FuzzSelect(f *testing.F) {
	for _, body := range []string{`{"a":{"b":"\u00e9"}}`, `{"a":{"b":1e9,"b":1e9},"c":[{}]}`, `{"a":{"b":true}} x`, `{"\u0061":{"b":null}}`, `{"a":`} {
		f.Add([]byte(body), "a.b")
	}
	f.Fuzz(func(t *testing.T, body []byte, path string) {
		s, err := ParseSelector("body." + path)
		if err != nil || !utf8.ValidString(path) || strings.ContainsRune(path, utf8.RuneError) {
			return
		}
		v := View{Body: body}
		got, err := v.Select(s)
		if errors.Is(err, ErrMalformed) {
			if strings.Contains(err.Error(), ": not JSON") && !strings.Contains(path, "not JSON") && json.Valid(body) {
				t.Fatalf("valid JSON gave %v", err)
			}
			return
		}
		var want any
		text := bytes.TrimPrefix(body, []byte("\uFEFF"))
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber()
		if !json.Valid(text) || decoder.Decode(&want) != nil {
			t.Fatalf("invalid JSON gave %q, %v", got, err)
		}
		for name := range strings.SplitSeq(s.name, ".") {
			object, _ := want.(map[string]any)
			want = object[name]
		}
		if want == nil {
			want = ""
		}
		if got != fmt.Sprint(want) || (got == "") != errors.Is(err, ErrMissing) {
			t.Fatalf("got %q, %v; want %q", got, err, want)
		}
	})
}
