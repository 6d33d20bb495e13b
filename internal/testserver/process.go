package testserver

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// Process is a child process that does not outlive this one.
type Process struct {
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

// Start runs cmd in a process group of its own. Output that cmd does not
// already direct goes to a file, which Output reads.
func Start(cmd *exec.Cmd) (*Process, error) {
	log, err := os.CreateTemp("", "drover-process-*.log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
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
		_ = os.Remove(log.Name())
		return nil, err
	}
	p := &Process{cmd: cmd, log: log.Name(), exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // the status stays in cmd.ProcessState
		close(p.exited)
	}()
	return p, nil
}

// Exited is closed when the process has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Output returns what the process has printed.
func (p *Process) Output() string {
	out, _ := os.ReadFile(p.log)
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
	_ = os.Remove(p.log)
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
