// Package testserver runs real servers on loopback for tests and benchmarks.
// Each kind of server has a subpackage.
package testserver

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// dirVariable names the folder that `make servers` installs into.
const dirVariable = "TEST_SERVERS"

// errNotInstalled means that no servers were offered to this run.
var errNotInstalled = errors.New(dirVariable + " is not set")

// Path returns a path inside the folder of installed servers.
func Path(elem ...string) (string, error) {
	dir := os.Getenv(dirVariable)
	if dir == "" {
		return "", errNotInstalled
	}
	path := filepath.Join(append([]string{dir}, elem...)...)
	if _, err := os.Stat(path); err != nil {
		return "", fmt.Errorf("%w; run `make servers`", err)
	}
	return path, nil
}

var announced sync.Map

// Require ends the test if starting the named server gave err: with a skip if
// no servers were offered, and with a failure otherwise or in CI.
func Require(t testing.TB, server string, err error) {
	t.Helper()
	if err == nil {
		return
	}
	if !errors.Is(err, errNotInstalled) || os.Getenv("CI") != "" {
		t.Fatalf("%s: %v", server, err)
	}
	note := "skipping the tests that need " + server + "; `make test` runs them"
	if _, again := announced.LoadOrStore(server, true); !again {
		announce(note)
	}
	t.Skip(note)
}

// announce writes to the terminal, because go test hides a passing package's output.
func announce(note string) {
	terminal, err := os.OpenFile("/dev/tty", os.O_WRONLY, 0)
	if err != nil {
		return
	}
	defer terminal.Close()
	fmt.Fprintf(terminal, "%s: %s\n", filepath.Base(os.Args[0]), note)
}

// Name returns a fresh name that every broker accepts for a queue.
func Name() string {
	return "t" + strings.ToLower(rand.Text()[:12])
}
