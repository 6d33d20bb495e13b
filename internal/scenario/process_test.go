package scenario

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/worker"
)

var errBad = errors.New("it went wrong")

func succeed(context.Context, *worker.Message) error { return nil }

func fail(context.Context, *worker.Message) error { return errBad }

// taking returns a handler that works for d, and respects its context.
func taking(d time.Duration) worker.Handler {
	return func(ctx context.Context, _ *worker.Message) error { return wait(ctx, time.After(d)) }
}

func wait[T any](ctx context.Context, c <-chan T) error {
	select {
	case <-c:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func slots(n int) worker.Concurrency { return worker.Concurrency{Max: n} }

func attempts(n int) worker.Retry {
	return worker.Retry{MaxAttempts: n, InitialDelay: 200 * time.Millisecond, MaxDelay: 200 * time.Millisecond}
}

// process is a running worker.
type process struct {
	site   *site
	worker *worker.Worker
	log    logLines
	cancel context.CancelFunc
	ended  chan struct{}
	err    error
}

func (s *site) config(c worker.Consumer) worker.Config {
	c.Broker, c.Queue = cmp.Or(c.Broker, s.url), cmp.Or(c.Queue, s.queue)
	return worker.Config{Consumers: map[string]worker.Consumer{"c": c}}
}

// start runs a worker until the test ends, and waits until it is ready.
func (s *site) start(c worker.Consumer, h worker.Handler) *process {
	s.Helper()
	p := s.launch(s.config(c), h)
	p.awaitReady(true)
	return p
}

func (s *site) launch(config worker.Config, h worker.Handler) *process {
	s.Helper()
	p := &process{site: s, ended: make(chan struct{})}
	var err error
	p.worker, err = worker.New(config,
		worker.WithLogger(slog.New(slog.NewTextHandler(&p.log, nil))),
		worker.OnDeadLetter(s.noteDeadLetter))
	testkit.Must(s, err)
	for name := range config.Consumers {
		p.worker.Handle(name, s.watch(p, h))
	}

	var ctx context.Context
	ctx, p.cancel = context.WithCancel(context.Background())
	go func() {
		defer close(p.ended)
		p.err = p.worker.Run(ctx)
	}()
	s.workers = append(s.workers, p)
	s.Cleanup(func() {
		p.cancel()
		<-p.ended
		if lines := p.log.with(""); s.Failed() {
			s.Logf("a worker's log ends:\n%s", strings.Join(lines[max(len(lines)-15, 0):], ""))
		}
	})
	return p
}

// result waits for Run to return.
func (p *process) result() error {
	p.site.Helper()
	select {
	case <-p.ended:
	case <-time.After(patience):
		p.site.Fatal("Run did not return")
	}
	return p.err
}

func (p *process) stop() {
	p.site.Helper()
	p.cancel()
	testkit.Must(p.site, p.result())
}

func (s *site) stopAll() {
	s.Helper()
	for _, p := range s.workers {
		p.cancel()
	}
	for _, p := range s.workers {
		p.stop()
	}
}

func (p *process) update(c worker.Consumer) {
	p.site.Helper()
	testkit.Must(p.site, p.worker.Update(p.site.config(c)))
}

func (p *process) status(path string) int {
	response := httptest.NewRecorder()
	p.worker.HTTPHandler().ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
	return response.Code
}

func (p *process) awaitReady(ready bool) {
	p.site.Helper()
	testkit.Eventually(p.site, map[bool]string{true: "it is ready", false: "it is not ready"}[ready], func() bool {
		select {
		case <-p.ended:
			p.site.Fatalf("Run returned %v", p.err)
		default:
		}
		return (p.status("/readyz") == http.StatusOK) == ready
	})
}

// wantQuiet fails the test if the worker has logged a warning or an error.
func (p *process) wantQuiet() {
	p.site.Helper()
	if alarms := slices.Concat(p.log.with("level=WARN"), p.log.with("level=ERROR")); len(alarms) > 0 {
		p.site.Errorf("false alarm: %s", alarms[0])
	}
}

// logLines keeps a log's lines.
type logLines struct {
	mu    sync.Mutex
	lines []string
}

func (l *logLines) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, string(line))
	return len(line), nil
}

func (l *logLines) with(text string) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.lines), func(line string) bool { return !strings.Contains(line, text) })
}
