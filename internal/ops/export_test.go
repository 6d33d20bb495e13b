package ops

import (
	"bytes"
	"io"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	utf "golang.org/x/text/encoding/unicode"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/memory"
)

// version1 is a stored format. It must be written and read like this for ever.
const version1 = `{"drover_export":1,"id":"p-1","group":"g","headers":{"a":"<b>","bin":{"base64":"/w=="}},` +
	`"raw_headers":[[{"base64":"/g=="},"v"]],"body":"é\u001b\u009b\n",` +
	`"failure":{"reason":"permanent","error":"no","attempts":1,"queue":"work","time":"2026-01-02T03:04:05Z"}}` + "\n"

func TestExportVersion1(t *testing.T) {
	m := transport.Message{ID: "p-1", Group: "g", Body: []byte("é\x1b\u009b\n"), Headers: map[string]string{"a": "<b>", "bin": "\xff", "\xfe": "v"}}
	f := transport.Failure{Reason: "permanent", Error: "no", Attempts: 1, Queue: "work", Time: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)}
	var line bytes.Buffer
	if testkit.Must(t, Letter{transport.DeadLetter{Message: m, Failure: f}}.Export(&line)); line.String() != version1 {
		t.Errorf("wrote\n%s, want\n%s", &line, version1)
	}
	if got, err := parseLine([]byte(version1), transport.Message{}); err != nil || !reflect.DeepEqual(got, m) {
		t.Errorf("read %+v, %v", got, err)
	}
}

func isPlain(text string) bool {
	return utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) && r != '\n' && r != '\t' })
}

func TestAnyBytesSurviveAndStayText(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"a", `"`, `\`, "\x00", "\x1b[2J", "\x7f", "\u009b", "\u202e", "\ufeff", "\ufffd", "\U000e0001", "🐑", "\xff", "\xed\xa0\x80", "\r\n", " "}
	text := func() (s string) {
		for range random.IntN(4) {
			s += pieces[random.IntN(len(pieces))]
		}
		return s
	}
	for range 2000 {
		m := transport.Message{ID: text(), Group: text(), Body: []byte(text()), Headers: map[string]string{text(): text(), text(): text()}}
		letter := Letter{transport.DeadLetter{Message: m, Failure: transport.Failure{Reason: text(), Error: text(), Time: time.Unix(random.Int64N(1<<39), 0)}}}
		var line bytes.Buffer
		testkit.Must(t, letter.Export(&line))
		body, _ := Body(m.Body)
		if shown := line.String() + body + letter.Label() + Short(m.ID, 3); !isPlain(shown) {
			t.Fatalf("%+q is shown as %q", m, shown)
		}
		if got := readAll(t, &line); len(got) != 1 || !reflect.DeepEqual(got[0], m) {
			t.Fatalf("%+q came back as %+q", m, got)
		}
	}
}

func TestBodyIsBounded(t *testing.T) {
	deep := strings.Repeat("[", 9000) + strings.Repeat("]", 9000)
	for _, body := range []string{deep, `{"a":"\ud800","a":` + deep + "}", strings.Repeat("\xff", 1<<20), strings.Repeat("\x00", 1<<20)} {
		if text, kind := Body([]byte(body)); len(text) > 6*maxShown {
			t.Errorf("%d bytes of %s are shown as %d", len(body), kind, len(text))
		}
	}
}

func readAll(t *testing.T, r io.Reader) (messages []transport.Message) {
	t.Helper()
	for m, err := range readLines(r, transport.Message{}) {
		testkit.Must(t, err)
		messages = append(messages, m.Message)
	}
	return messages
}

func TestLinesAsPeopleSaveThem(t *testing.T) {
	long := `"` + strings.Repeat("x", 1<<20) + `"`
	wide, err := utf.UTF16(utf.LittleEndian, utf.UseBOM).NewEncoder().String("{\"a\":\"é\"}\r\n" + long + "\r\n")
	testkit.Must(t, err)
	for name, input := range map[string]string{
		"no last line feed": "{\"a\":\"é\"}\n" + long,
		"BOM and CRLF":      "\ufeff{\"a\":\"é\"}\r\n" + long + "\r\n",
		"blank lines":       "\n \t\r\n{\"a\":\"é\"}\n\n" + long + "\n\n",
		"joined files":      "\ufeff{\"a\":\"é\"}\n\ufeff" + long + "\n",
		"UTF-16":            wide,
	} {
		got := readAll(t, strings.NewReader(input))
		if len(got) != 2 || string(got[0].Body) != `{"a":"é"}` || string(got[1].Body) != long || got[0].ID == got[1].ID {
			t.Errorf("%s: read %d messages wrongly", name, len(got))
		}
	}
}

func TestReadBody(t *testing.T) {
	for input, want := range map[string]string{"\ufeff{}\r\n": "{}\r\n", "\xff\xfe{\x00}\x00": "{}", "\xff\xfe\x01\x02": "\xff\xfe\x01\x02", "a\r\n": "a\r\n", "": ""} {
		if got, err := ReadBody(strings.NewReader(input)); err != nil || string(got) != want {
			t.Errorf("ReadBody(%q) = %q, %v", input, got, err)
		}
	}
}

func TestBadInputSendsNothing(t *testing.T) {
	good := strings.Repeat("{}\n", 2*batchSize)
	for bad, want := range map[string]string{
		`{"a":`:                                  "not one whole JSON value",
		`{} {}`:                                  "not one whole JSON value",
		"\"\xff\"":                               "invalid UTF-8",
		strings.Repeat("[", 20000):               "depth",
		`{"drover_export":2,"body":""}`:          "export version 2",
		`{"drover_export":1}`:                    `no "body"`,
		`{"drover_export":1,"body":{"a":1}}`:     "/body: write a string",
		`{"drover_export":1,"body":"","iid":""}`: "/iid",
		`{"drover_export":1,"body":"","headers":{"Drover-History":"x"}}`: "Drover's own",
	} {
		r := newRig(t, memory.Spec{})
		sent, err := r.SendLines(t.Context(), strings.NewReader(good+bad), transport.Message{})
		if err == nil || !strings.Contains(err.Error(), "line 1001: ") || !strings.Contains(err.Error(), want) || sent > 0 || r.Broker.Depth("work").Ready > 0 {
			t.Errorf("%.40s: sent %d with %v, want %q", bad, sent, err, want)
		}
	}

	r := newRig(t, memory.Spec{Grouped: true})
	if _, err := r.SendLines(t.Context(), strings.NewReader(good), transport.Message{}); err == nil || !strings.Contains(err.Error(), "--group") {
		t.Errorf("no group: %v", err)
	}
	sent, err := r.SendLines(t.Context(), strings.NewReader(good+"1"), transport.Message{Group: "g"})
	if testkit.Must(t, err); sent != 1001 || r.Broker.Depth("work").Ready != 1001 {
		t.Errorf("sent %d of 1001", sent)
	}
}

// endless is a line that never ends.
type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestEndlessLineIsRefused(t *testing.T) {
	_, err := newRig(t, memory.Spec{}).SendLines(t.Context(), endless{}, transport.Message{})
	if err == nil || !strings.Contains(err.Error(), "line 1: it is over the limit of 128 MiB") {
		t.Errorf("got %v", err)
	}
}
