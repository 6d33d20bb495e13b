// Package pgserver runs a real PostgreSQL on loopback.
package pgserver

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/drover/drover/internal/testserver"
)

// urlVariable names a database for [Shared] to use in place of its own.
const urlVariable = "TEST_POSTGRES_URL"

// Server is one PostgreSQL cluster, as durable as a default one.
type Server struct {
	dir     *testserver.Dir
	port    int
	account *syscall.Credential // nil unless this process is root
	process *testserver.Process
}

// Start creates a cluster, runs it and waits until it answers.
func Start() (*Server, error) {
	dir, err := testserver.NewDir("postgres")
	if err != nil {
		return nil, err
	}
	s := &Server{dir: dir, port: testserver.FreePort()}
	if err = s.create(); err == nil {
		err = s.Restart()
	}
	if err != nil {
		s.Stop()
		return nil, err
	}
	return s, nil
}

// New starts a server that stops with the test.
func New(t testing.TB) *Server {
	t.Helper()
	return testserver.Private(t, "PostgreSQL", Start)
}

var shared testserver.Shared[*Server]

// Shared returns the URL of an empty schema, dropped with the test, in a server
// that all tests in this binary share. Call [StopShared] from TestMain.
func Shared(t testing.TB) string {
	t.Helper()
	base := os.Getenv(urlVariable)
	if base == "" {
		base = shared.Require(t, "PostgreSQL", Start).URL()
	}
	u, err := url.Parse(base)
	if err != nil {
		t.Fatal(urlVariable + " is not a URL")
	}
	schema := testserver.Name()
	if err := Exec(base, "CREATE SCHEMA "+schema); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := Exec(base, "DROP SCHEMA "+schema+" CASCADE"); err != nil {
			t.Error(err)
		}
	})
	query := u.Query()
	query.Set("search_path", schema)
	u.RawQuery = query.Encode()
	return u.String()
}

// StopShared stops the server that [Shared] started, if it did.
func StopShared() { shared.Stop() }

// Exec runs SQL statements on a fresh connection.
func Exec(url, statements string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, statements)
	return err
}

// Addr returns the server's host and port.
func (s *Server) Addr() string { return testserver.Addr(s.port) }

// URL returns the superuser's URL. The server asks for no password.
func (s *Server) URL() string { return "postgres://postgres@" + s.Addr() + "/postgres?sslmode=disable" }

// Kill ends the server as a crash does, and keeps its files for Restart.
func (s *Server) Kill() {
	if s.process != nil {
		// Unlike SIGKILL, this takes the backends and the shared memory along.
		s.process.Signal(syscall.SIGQUIT)
		<-s.process.Exited()
		s.process.Kill()
	}
}

// Restart kills the server, if it runs, and starts it on the same port.
func (s *Server) Restart() error {
	s.Kill()
	cmd, err := s.command("postgres", "-h", "127.0.0.1", "-p", strconv.Itoa(s.port), "-k", "", "-N", "400")
	if err != nil {
		return err
	}
	s.process, err = testserver.Serve(cmd, func() error { return Exec(s.URL(), "SELECT") })
	return err
}

// Stop ends the server and removes its files.
func (s *Server) Stop() {
	s.Kill()
	s.dir.Remove()
}

func (s *Server) create() error {
	if os.Geteuid() == 0 { // PostgreSQL does not run as root
		nobody, err := user.Lookup("nobody")
		if err != nil {
			return err
		}
		s.account = &syscall.Credential{}
		if _, err := fmt.Sscan(nobody.Uid+" "+nobody.Gid, &s.account.Uid, &s.account.Gid); err != nil {
			return err
		}
		if err := os.Chown(s.dir.Path, int(s.account.Uid), int(s.account.Gid)); err != nil {
			return err
		}
	}
	cmd, err := s.command("initdb", "--username=postgres", "--auth=trust", "--no-sync", "--no-locale", "--encoding=UTF8")
	if err != nil {
		return err
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("initdb: %w\n%s", err, out)
	}
	return nil
}

func (s *Server) command(name string, args ...string) (*exec.Cmd, error) {
	program, err := testserver.Path("env", "bin", name)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(program, append([]string{"-D", s.dir.Path}, args...)...)
	cmd.Dir = s.dir.Path
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: s.account}
	return cmd, nil
}
