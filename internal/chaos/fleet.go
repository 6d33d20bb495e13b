package chaos

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/drover/drover/internal/testserver"
)

const (
	drainTimeout = 10 * time.Second
	// exitTimeout is how long a worker may take to exit, on a busy machine.
	exitTimeout = drainTimeout + 20*time.Second
)

type span struct{ from, to time.Time }

func (s span) holds(t time.Time) bool { return !t.Before(s.from) && !t.After(s.to) }

// process is one life of a worker. Its fleet's lock guards what can change.
type process struct {
	*testserver.Process
	journal, log string
	// replaced is closed once its end has been dealt with.
	replaced chan struct{}

	ending   syscall.Signal
	signaled time.Time
	freezes  []span
}

// seat is a place in a fleet. Holding its lock keeps other faults off its process.
type seat struct {
	sync.Mutex
	process *process
}

// fleet keeps a worker running in each seat, as a container platform would.
type fleet struct {
	dir   string
	env   []string
	seats []*seat

	mu       sync.Mutex
	stopping bool
	all      []*process
	problems []error
}

func (f *fleet) start(workers int) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for range workers {
		s := &seat{}
		if err := f.spawn(s); err != nil {
			return err
		}
		f.seats = append(f.seats, s)
	}
	return nil
}

func (f *fleet) spawn(s *seat) error {
	name := filepath.Join(f.dir, fmt.Sprintf("worker-%03d", len(f.all)))
	p := &process{journal: name + ".journal", log: name + ".log", replaced: make(chan struct{})}
	self, err := os.Executable()
	if err = errors.Join(err, os.WriteFile(p.journal, nil, 0o600)); err != nil {
		return err
	}
	log, err := os.Create(p.log)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(self)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.Env = append(slices.Concat(os.Environ(), f.env), journalVariable+"="+p.journal, "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	if p.Process, err = testserver.Start(cmd); err != nil {
		return err
	}
	s.process, f.all = p, append(f.all, p)
	go f.replace(s, p, cmd)
	return nil
}

// replace waits for p to end, notes it if it had no right to, and starts another.
func (f *fleet) replace(s *seat, p *process, cmd *exec.Cmd) {
	defer close(p.replaced)
	<-p.Exited()
	p.Kill()
	status := cmd.ProcessState.Sys().(syscall.WaitStatus)
	f.mu.Lock()
	defer f.mu.Unlock()
	asked := p.ending != 0 && (status.ExitStatus() == 0 || status.Signal() == p.ending)
	if !asked && status.ExitStatus() != crashStatus {
		log, _ := os.ReadFile(p.log)
		f.problems = append(f.problems, fmt.Errorf("a worker ended with %v; %s ends:\n%s", cmd.ProcessState, p.log, log[max(len(log)-600, 0):]))
	}
	const hopeless = 5
	if !f.stopping && len(f.problems) < hopeless {
		if err := f.spawn(s); err != nil {
			f.problems = append(f.problems, err)
		}
	}
}

func (f *fleet) occupant(s *seat) *process {
	f.mu.Lock()
	defer f.mu.Unlock()
	return s.process
}

// end sends a seat's process SIGKILL or SIGTERM, and waits until it has been replaced.
func (f *fleet) end(s *seat, sig syscall.Signal) {
	s.Lock()
	defer s.Unlock()
	f.mu.Lock()
	p := s.process
	p.ending, p.signaled = sig, time.Now()
	f.mu.Unlock()

	p.Signal(sig)
	hung := time.AfterFunc(exitTimeout, func() { p.Signal(syscall.SIGQUIT) }) // its log then shows where
	defer hung.Stop()
	<-p.replaced
}

// freeze stops the processes in some seats, until during returns.
func (f *fleet) freeze(during func() error, seats ...*seat) error {
	for _, s := range seats {
		s.Lock()
		defer s.Unlock()
		p, from := f.occupant(s), time.Now()
		p.Signal(syscall.SIGSTOP)
		defer func() {
			f.mu.Lock()
			defer f.mu.Unlock()
			p.freezes = append(p.freezes, span{from, time.Now()})
			p.Signal(syscall.SIGCONT)
		}()
	}
	return during()
}

// stop ends every process for good, and returns what went wrong with any so far.
func (f *fleet) stop(sig syscall.Signal) error {
	f.mu.Lock()
	f.stopping = true
	f.mu.Unlock()
	var ending sync.WaitGroup
	for _, s := range f.seats {
		ending.Go(func() { f.end(s, sig) })
	}
	ending.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	return errors.Join(f.problems...)
}

// processes returns a copy of every process there has been.
func (f *fleet) processes() []process {
	f.mu.Lock()
	defer f.mu.Unlock()
	var copies []process
	for _, p := range f.all {
		copies = append(copies, *p)
	}
	return copies
}

// awaitConsuming waits until every worker says that it is taking messages.
func (f *fleet) awaitConsuming() error {
	return eventually(time.Minute, func() error {
		for _, s := range f.seats {
			p := f.occupant(s)
			if log, _ := os.ReadFile(p.log); !strings.Contains(string(log), "msg=consuming") {
				return fmt.Errorf("%s does not say that it is consuming:\n%s", p.log, log)
			}
		}
		return nil
	})
}

// eventually repeats try until it succeeds, or returns its error after patience.
func eventually(patience time.Duration, try func() error) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		if err := try(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}
