package testserver

import (
	"io"
	"os"
	"os/exec"
	"syscall"
)

// Dir is a temporary folder for a server's files. It goes when this process
// does, even if a test panics, times out or is interrupted.
type Dir struct {
	Path string

	remover *exec.Cmd
	hold    io.Closer
}

// NewDir makes a folder that is named after a kind of server.
func NewDir(kind string) (*Dir, error) {
	path, err := os.MkdirTemp("", "drover-"+kind+"-")
	if err != nil {
		return nil, err
	}
	// The shell waits for the end of a pipe that only this process holds. It tries
	// twice, because a server that is dying with us may write one last file.
	d := &Dir{Path: path, remover: exec.Command("sh", "-c", `read -r _; rm -rf "$0" || { sleep 1; rm -rf "$0"; }`, path)}
	d.remover.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of the reach of Ctrl-C
	if d.hold, err = d.remover.StdinPipe(); err == nil {
		err = d.remover.Start()
	}
	if err != nil {
		_ = os.Remove(path)
		return nil, err
	}
	return d, nil
}

// Remove deletes the folder now.
func (d *Dir) Remove() {
	_ = d.hold.Close()
	_ = d.remover.Wait()
}
