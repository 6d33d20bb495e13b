// Package program builds and runs an example for its test.
package program

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/drover/drover/internal/testserver"
)

const patience = time.Minute

// Build compiles the package under test, and returns the program's path.
func Build(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "example")
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", path, ".").CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, out)
	}
	return path
}

// Process is a running example.
type Process struct {
	*testserver.Process
	t   *testing.T
	cmd *exec.Cmd
}

// Start runs a program, with env added to the environment, until the test ends at the latest.
func Start(t *testing.T, path string, env []string, args ...string) *Process {
	t.Helper()
	cmd := exec.Command(path, args...)
	cmd.Env = append(os.Environ(), env...)
	p, err := testserver.Start(cmd)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Kill)
	return &Process{p, t, cmd}
}

// Until waits for a condition, and fails the test if the program ends first.
func (p *Process) Until(what string, holds func() bool) {
	p.t.Helper()
	for deadline := time.Now().Add(patience); !holds(); {
		select {
		case <-p.Exited():
			p.t.Fatalf("the program ended before %s:\n%s", what, p.Output())
		case <-time.After(10 * time.Millisecond):
		}
		if time.Now().After(deadline) {
			p.t.Fatalf("gave up waiting until %s:\n%s", what, p.Output())
		}
	}
}

// Wait returns the program's output once it has ended, and fails the test unless it succeeded.
func (p *Process) Wait() string {
	p.t.Helper()
	select {
	case <-p.Exited():
	case <-time.After(patience):
		p.t.Fatalf("the program did not end:\n%s", p.Output())
	}
	if !p.cmd.ProcessState.Success() {
		p.t.Fatalf("%v:\n%s", p.cmd.ProcessState, p.Output())
	}
	return p.Output()
}

// Stop is Wait, after a SIGTERM.
func (p *Process) Stop() string {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}
