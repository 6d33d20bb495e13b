// Package testkit holds the checks that tests in many packages need.
package testkit

import (
	"errors"
	"strings"
	"testing"
	"time"
)

// ErrExternal means that a server is the user's own, which a test cannot control.
var ErrExternal = errors.New("it is your own server, so tests cannot control it")

// Must fails the test if err is not nil, or skips it for [ErrExternal].
func Must(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, ErrExternal) {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
}

// Mentions fails the test unless err is an error whose text has each of words.
func Mentions(t testing.TB, err error, words ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("got no error, want one that mentions %q", words)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("error %q does not mention %q", err, word)
		}
	}
}

// Wraps ends the test unless err is target, and then checks it as [Mentions] does.
func Wraps(t testing.TB, err, target error, words ...string) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("got error %v, want %v", err, target)
	}
	Mentions(t, err, words...)
}

// Eventually waits for a real server to bring about what. It is patient enough
// for a busy machine.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Since(start) > 90*time.Second {
			t.Fatalf("gave up waiting: %s", what)
		}
	}
}
