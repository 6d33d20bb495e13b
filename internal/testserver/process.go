package testserver

import (
	"context"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"time"
)

// Process is a child process that does not outlive this one.
type Process struct {
	cmd    *exec.Cmd
	log    *os.File
	exited chan struct{}
}

// Start runs cmd in a process group of its own. Output that cmd does not
// already direct is kept for Output.
func Start(cmd *exec.Cmd) (*Process, error) {
	log, err := os.CreateTemp("", "drover-process-*.log")
	if err != nil {
		return nil, err
	}
	_ = os.Remove(log.Name()) // a file with no name goes when its users do, however they end
	if cmd.Stdout == nil {
		cmd.Stdout = log
	}
	if cmd.Stderr == nil {
		cmd.Stderr = log
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
	dieWithParent(cmd.SysProcAttr)
	if err := cmd.Start(); err != nil {
		_ = log.Close()
		return nil, err
	}
	p := &Process{cmd: cmd, log: log, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // the status stays in cmd.ProcessState
		close(p.exited)
	}()
	return p, nil
}

// Serve is Start, then Await.
func Serve(cmd *exec.Cmd, ready func() error) (*Process, error) {
	p, err := Start(cmd)
	if err != nil {
		return nil, err
	}
	if err := p.Await(ready); err != nil {
		return nil, err
	}
	return p, nil
}

// ServeScript runs a server from the js folder, and returns the address that it listens on.
func ServeScript(script string) (p *Process, addr string, err error) {
	node, err := Path("env", "bin", "node")
	if err != nil {
		return nil, "", err
	}
	_, here, _, _ := runtime.Caller(0)
	port := FreePort()
	p, err = Serve(exec.Command(node, filepath.Join(filepath.Dir(here), "js", script), strconv.Itoa(port)), Listening(Addr(port)))
	return p, Addr(port), err
}

// Exited is closed when the process has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Output returns what the process has printed.
func (p *Process) Output() string {
	out, _ := io.ReadAll(io.NewSectionReader(p.log, 0, math.MaxInt64))
	return string(out)
}

// Signal sends sig to the process and its children, unless it has ended.
func (p *Process) Signal(sig syscall.Signal) {
	select {
	case <-p.exited:
	default:
		_ = syscall.Kill(-p.cmd.Process.Pid, sig) // fails only if it has just ended
	}
}

// Kill ends the process as kill -9 does, and discards its output.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.exited
	_ = p.log.Close()
}

// Await polls ready until it succeeds. If the process ends first, or two
// minutes pass, Await kills it and returns its output as an error.
func (p *Process) Await(ready func() error) error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	for {
		err := ready()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(25 * time.Millisecond):
			continue
		case <-p.exited:
		case <-ctx.Done():
		}
		defer p.Kill()
		return fmt.Errorf("%s did not come up: %w\n%s", p.cmd.Path, err, p.Output())
	}
}

// Listening returns a check, for Await, that addr accepts connections.
func Listening(addr string) func() error {
	return func() error {
		conn, err := net.DialTimeout("tcp", addr, time.Second)
		if err != nil {
			return err
		}
		return conn.Close()
	}
}
