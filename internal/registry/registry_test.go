package registry

import (
	"strings"
	"testing"

	"github.com/drover/drover/internal/testkit"
)

func newRegistry() *Registry[string] {
	r := &Registry[string]{Packages: map[string]string{"near": "kinds/near", "far": "kinds/far"}}
	r.Add("near", func(url string) (string, error) { return "built from " + url, nil })
	return r
}

func TestScheme(t *testing.T) {
	for url, want := range map[string]string{
		"redis://host": "redis", "AMQPS://host": "amqps", "a+b.c-1://": "a+b.c-1",
		"": "", "host:6379": "", "://host": "", "re dis://host": "", "user:secret@redis://host": "",
		strings.Repeat("a", 33) + "://": "",
	} {
		if got := Scheme(url); got != want {
			t.Errorf("Scheme(%q) = %q, want %q", url, got, want)
		}
	}
}

func TestNewCallsTheConstructor(t *testing.T) {
	if got, err := newRegistry().New("near", "near://x"); err != nil || got != "built from near://x" {
		t.Errorf("New gave %q, %v", got, err)
	}
}

func TestErrorsGiveARemedyAndNoPassword(t *testing.T) {
	for url, want := range map[string]string{
		"far://u:hunter2@host": `add import _ "` + module + `kinds/far"`,
		"odd://u:hunter2@host": "unknown scheme odd://; start it with one of far://, near://",
		"u:hunter2@host":       "no scheme; start it with one of far://, near://",
	} {
		_, err := newRegistry().New(Scheme(url), url)
		if testkit.Mentions(t, err, want); strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q holds the password", err)
		}
	}
}

func TestRegisteringTwicePanics(t *testing.T) {
	r := newRegistry()
	defer func() {
		if recover() == nil {
			t.Error("no panic")
		}
	}()
	r.Add("near", nil)
}
