package transport_test

import (
	"maps"
	"testing"
	"time"

	"github.com/drover/drover/transport"
)

// Messages in flight carry these headers across releases.
func TestHistoryVersion1(t *testing.T) {
	if transport.HeaderID != "drover-id" || transport.HeaderHistory != "drover-history" || transport.HeaderPrefix != "drover-" {
		t.Error("a header was renamed")
	}
	for text, h := range map[string]transport.History{
		"failures=0 losses=0 deferred=0 due=0": {},
		"failures=3 losses=1 deferred=1700000000001 due=1700000060002": {
			Failures: 3, Losses: 1, DeferredAt: time.UnixMilli(1700000000001), NotBefore: time.UnixMilli(1700000060002),
		},
	} {
		if h.String() != text || transport.ParseHistory(text) != h {
			t.Errorf("%q is written as %q and read as %+v", text, h, transport.ParseHistory(text))
		}
	}
}

func TestParseHistoryIgnoresWhatItCannotRead(t *testing.T) {
	for _, junk := range []string{"", "later=7", "failures", "failures=-1", "failures=99999999999999999999", "due=soon deferred=-5", "=\xff"} {
		if got := transport.ParseHistory(junk + " losses=2"); got != (transport.History{Losses: 2}) {
			t.Errorf("%q read as %+v", junk, got)
		}
	}
}

func FuzzParseHistory(f *testing.F) {
	f.Add("failures=3 losses=1 deferred=1700000000001 due=9223372036854775807")
	f.Fuzz(func(t *testing.T, text string) {
		h := transport.ParseHistory(text)
		if h.Failures < 0 || h.Losses < 0 || transport.ParseHistory(h.String()) != h {
			t.Errorf("%q read as %+v", text, h)
		}
	})
}

func TestFailureVersion1(t *testing.T) {
	f := transport.Failure{Reason: "exhausted", Error: "no", Attempts: 5, Queue: "q", Time: time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC)}
	headers := map[string]string{
		"drover-reason":   "exhausted",
		"drover-error":    "no",
		"drover-attempts": "5",
		"drover-queue":    "q",
		"drover-time":     "2026-01-02T03:04:05.000000006Z",
	}
	if got := transport.ParseFailure(func(name string) string { return headers[name] }); got != f {
		t.Errorf("read %+v", got)
	}
	f.Time = f.Time.In(time.FixedZone("", 3600))
	if got := f.Headers(); !maps.Equal(got, headers) {
		t.Errorf("wrote %q", got)
	}
	if got := transport.ParseFailure(func(string) string { return "" }); got != (transport.Failure{}) {
		t.Errorf("no headers read as %+v", got)
	}
}
