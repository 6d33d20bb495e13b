// Package redisserver runs real Redis servers on loopback: alone, under
// Sentinel, or as a Cluster.
package redisserver

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/drover/drover/internal/testserver"
)

// urlVariable names a Redis for [Shared] to use in place of its own.
const urlVariable = "TEST_REDIS_URL"

// Options say how a server differs from a plain one that keeps nothing on disk.
type Options struct {
	// Persist writes every change to a file, so that records survive Restart.
	Persist bool
	// TLS adds a port for TLSURL.
	TLS bool
	// Password is required of clients.
	Password string
	// Config holds further lines for redis.conf.
	Config []string
}

// Server is one Redis process.
type Server struct {
	options       Options
	dir           *testserver.Dir
	port, tlsPort int
	args          []string
	process       *testserver.Process
}

// Start runs a server and waits until it answers.
func Start(options Options) (*Server, error) { return start(options) }

func start(options Options, args ...string) (*Server, error) {
	dir, err := testserver.NewDir("redis")
	if err != nil {
		return nil, err
	}
	s := &Server{options: options, dir: dir, port: testserver.FreePort(), args: args}
	if err = s.configure(); err == nil {
		err = s.Restart()
	}
	if err != nil {
		s.Stop()
		return nil, err
	}
	return s, nil
}

// New starts a server that stops with the test.
func New(t testing.TB, options Options) *Server {
	t.Helper()
	return testserver.Private(t, "Redis", func() (*Server, error) { return Start(options) })
}

var shared testserver.Shared[*Server]

// Shared returns the URL of a Redis that all tests in this binary share, so
// each must use scopes of its own. Call [StopShared] from TestMain.
func Shared(t testing.TB) string {
	t.Helper()
	if url := os.Getenv(urlVariable); url != "" {
		return url
	}
	return shared.Require(t, "Redis", func() (*Server, error) { return Start(Options{}) }).URL()
}

// StopShared stops the server that [Shared] started, if it did.
func StopShared() { shared.Stop() }

// Addr returns the server's host and port.
func (s *Server) Addr() string { return testserver.Addr(s.port) }

// URL returns the server's redis:// URL.
func (s *Server) URL() string { return "redis://" + s.login() + s.Addr() }

func (s *Server) login() string {
	if s.options.Password == "" {
		return ""
	}
	return ":" + s.options.Password + "@"
}

// Do runs one command on a fresh connection.
func (s *Server) Do(args ...any) *redis.Cmd {
	client := redis.NewClient(&redis.Options{
		Addr: s.Addr(), Password: s.options.Password,
		Protocol: 2, MaxRetries: -1, ReadTimeout: time.Minute,
	})
	defer client.Close()
	return client.Do(context.Background(), args...)
}

// Kill ends the process as kill -9 does, and keeps its files for Restart.
func (s *Server) Kill() {
	if s.process != nil {
		s.process.Kill()
	}
}

// Restart kills the server, if it runs, and starts it on the same port.
func (s *Server) Restart() error {
	s.Kill()
	program, err := testserver.Path("env", "bin", "redis-server")
	if err != nil {
		return err
	}
	cmd := exec.Command(program, append([]string{s.path("redis.conf")}, s.args...)...)
	s.process, err = testserver.Serve(cmd, func() error {
		if err := testserver.Listening(s.Addr())(); err != nil {
			return err
		}
		return s.Do("PING").Err()
	})
	return err
}

// Stop ends the server and removes its files.
func (s *Server) Stop() {
	s.Kill()
	s.dir.Remove()
}

func (s *Server) path(file string) string { return filepath.Join(s.dir.Path, file) }

func (s *Server) configure() error {
	lines := []string{"bind 127.0.0.1", "port " + strconv.Itoa(s.port), "dir " + strconv.Quote(s.dir.Path), `save ""`}
	if s.options.Persist {
		lines = append(lines, "appendonly yes")
	}
	if s.options.Password != "" {
		lines = append(lines, "requirepass "+s.options.Password)
	}
	if s.options.TLS {
		tlsLines, err := s.configureTLS()
		if err != nil {
			return err
		}
		lines = append(lines, tlsLines...)
	}
	return os.WriteFile(s.path("redis.conf"), []byte(strings.Join(append(lines, s.options.Config...), "\n")+"\n"), 0o600)
}

// await polls until the reply to a command holds want.
func (s *Server) await(want string, command ...any) error {
	return s.process.Await(func() error {
		reply, err := s.Do(command...).Text()
		if err == nil && !strings.Contains(reply, want) {
			return errors.New("no " + want + " in " + reply)
		}
		return err
	})
}
