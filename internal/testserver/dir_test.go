package testserver

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/drover/drover/internal/testkit"
)

func TestRemoveAndKillLeaveNoFiles(t *testing.T) {
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	dir, p := startInDir(t)
	p.Kill()
	dir.Remove()
	if left := entries(t, temp); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}

func TestAKilledTestLeavesNoFiles(t *testing.T) {
	const doomed = "TESTSERVER_DOOMED"
	if os.Getenv(doomed) != "" {
		startInDir(t)
		testkit.Must(t, syscall.Kill(os.Getpid(), syscall.SIGKILL))
	}
	temp := t.TempDir()
	cmd := exec.Command(os.Args[0], "-test.run", t.Name())
	cmd.Env = append(os.Environ(), doomed+"=1", "TMPDIR="+temp)
	testkit.Mentions(t, cmd.Run(), "killed")
	testkit.Eventually(t, "its files are gone", func() bool { return len(entries(t, temp)) == 0 })
}

// startInDir runs a process that writes a file and some output.
func startInDir(t *testing.T) (*Dir, *Process) {
	dir, err := NewDir("test")
	testkit.Must(t, err)
	p, err := Start(exec.Command("sh", "-c", `touch "$0" && echo done`, filepath.Join(dir.Path, "data")))
	testkit.Must(t, err)
	if <-p.Exited(); p.Output() != "done\n" {
		t.Fatalf("it printed %q", p.Output())
	}
	return dir, p
}

func entries(t *testing.T, dir string) []os.DirEntry {
	all, err := os.ReadDir(dir)
	testkit.Must(t, err)
	return all
}
