package testserver

import (
	"sync"
	"testing"
)

// Shared is the one server of its kind that a test binary's tests share.
type Shared[S interface{ Stop() }] struct {
	// Name names the server in a skip or a failure.
	Name string
	// Start runs the server.
	Start func() (S, error)

	once    sync.Once
	server  S
	err     error
	started bool
}

// Get returns the server, which its first call starts. Like [Require], it ends
// the test if there is none.
func (s *Shared[S]) Get(t testing.TB) S {
	t.Helper()
	s.once.Do(func() {
		s.server, s.err = s.Start()
		s.started = s.err == nil
	})
	Require(t, s.Name, s.err)
	return s.server
}

// Stop ends the server, if it was started. Call it after the last test.
func (s *Shared[S]) Stop() {
	if s.started {
		s.server.Stop()
	}
}

// Private starts a server that ends with the test. Like [Require], it ends the
// test if there is none.
func Private[S interface{ Stop() }](t testing.TB, name string, start func() (S, error)) S {
	t.Helper()
	server, err := start()
	Require(t, name, err)
	t.Cleanup(server.Stop)
	return server
}
