package testserver

import (
	"sync"
	"testing"
)

// Shared is a server that starts on first use.
type Shared[S interface{ Stop() }] struct {
	once    sync.Once
	server  S
	err     error
	started bool
}

// Get returns the server. Only its first call runs start.
func (s *Shared[S]) Get(start func() (S, error)) (S, error) {
	s.once.Do(func() {
		s.server, s.err = start()
		s.started = s.err == nil
	})
	return s.server, s.err
}

// Require is Get for a test. Like [Require], it ends the test if there is no server.
func (s *Shared[S]) Require(t testing.TB, name string, start func() (S, error)) S {
	t.Helper()
	server, err := s.Get(start)
	Require(t, name, err)
	return server
}

// Stop ends the server, if it was started. Call it after its last use.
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
