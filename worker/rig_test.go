package worker_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/memory"
	"github.com/drover/drover/worker"
)

var errBoom = errors.New("boom")

// rig runs workers on one memory queue in virtual time, and records every
// handler run. The bubble fails a test that leaks a goroutine.
type rig struct {
	*testing.T
	broker *memory.Broker
	store  idempotency.Store // nil with the guard off
	began  time.Time

	mu              sync.Mutex
	runs            []run
	running, peak   int
	log             strings.Builder
	nextID, workers int
}

type run struct {
	id      string
	attempt int
	at      time.Duration
	worker  int
}

func simulate(t *testing.T, spec memory.Spec, test func(r *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, broker: memory.New(), began: time.Now()}
		r.broker.Declare("q", spec)
		test(r)
	})
}

// eachRetryMode runs a test as on RabbitMQ, on SQS and on a subscription.
func eachRetryMode(t *testing.T, spec memory.Spec, test func(r *rig)) {
	t.Helper()
	for name, mode := range map[string]memory.RetryMode{
		"by copy": memory.RetryByCopy, "in place": memory.RetryInPlace, "held": memory.RetryUnsupported,
	} {
		spec.Retry = mode
		t.Run(name, func(t *testing.T) { simulate(t, spec, test) })
	}
}

func (r *rig) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(p)
}

// started is a running worker. stop drains it and checks that Run returned nil.
type started struct {
	*worker.Worker
	stop func()
}

func configOf(c worker.Consumer) worker.Config {
	c.Queue = "q"
	return worker.Config{Consumers: map[string]worker.Consumer{"c": c}}
}

func fixed(n int) worker.Concurrency { return worker.Concurrency{Max: n} }

func (r *rig) start(c worker.Consumer, h worker.Handler, opts ...worker.Option) started {
	r.Helper()
	return r.startWith(c, func(w *worker.Worker) { w.Handle("c", h) }, opts...)
}

func (r *rig) startWith(c worker.Consumer, bind func(*worker.Worker), opts ...worker.Option) started {
	r.Helper()
	r.workers++
	base := []worker.Option{
		worker.WithBroker("c", r.broker),
		worker.WithLogger(slog.New(slog.NewTextHandler(r, nil))),
		worker.WithMiddleware(r.record(r.workers)),
	}
	if r.store != nil {
		base = append(base, worker.WithStore("c", r.store))
	}
	w, err := worker.New(configOf(c), append(base, opts...)...)
	if err != nil {
		r.Fatal(err)
	}
	bind(w)

	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error, 1)
	go func() { result <- w.Run(ctx) }()
	stop := sync.OnceFunc(func() {
		cancel()
		if err := <-result; err != nil {
			r.Errorf("Run: %v", err)
		}
	})
	r.Cleanup(stop)
	return started{w, stop}
}

func (r *rig) record(number int) worker.Middleware {
	return func(next worker.Handler) worker.Handler {
		return func(ctx context.Context, m *worker.Message) error {
			r.mu.Lock()
			r.runs = append(r.runs, run{m.ID, m.Attempt, time.Since(r.began), number})
			r.running++
			r.peak = max(r.peak, r.running)
			r.mu.Unlock()
			defer func() {
				r.mu.Lock()
				defer r.mu.Unlock()
				r.running--
			}()
			return next(ctx, m)
		}
	}
}

// send queues n messages with this body, numbered on from the last.
func (r *rig) send(n int, body string) {
	for range n {
		r.nextID++
		r.broker.Send("q", transport.Message{ID: strconv.Itoa(r.nextID), Body: []byte(body)})
	}
}

func (r *rig) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// awaitIdle returns how long the queue took to empty.
func (r *rig) awaitIdle(limit time.Duration) time.Duration {
	r.Helper()
	for began := time.Now(); time.Since(began) <= limit; r.pass(10 * time.Millisecond) {
		if d := r.depth(); d.Ready+d.InFlight+d.Delayed == 0 {
			return time.Since(began)
		}
	}
	r.Fatalf("after %v the queue is %+v, with %d runs", limit, r.depth(), len(r.allRuns()))
	return 0
}

func (r *rig) depth() transport.Depth { return r.broker.Depth("q") }

func (r *rig) allRuns() []run {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.runs)
}

func (r *rig) runsOf(id string) []run {
	return slices.DeleteFunc(r.allRuns(), func(one run) bool { return one.id != id })
}

// takePeak returns the most handlers that ran at once since it was last called.
func (r *rig) takePeak() (peak int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	peak, r.peak = r.peak, r.running
	return peak
}

func (r *rig) logged(text string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Count(r.log.String(), text)
}

func (r *rig) wantRuns(n int) {
	r.Helper()
	if got := len(r.allRuns()); got != n {
		r.Errorf("the handler ran %d times, want %d", got, n)
	}
}

func (r *rig) wantAttempts(id string, want ...int) {
	r.Helper()
	var got []int
	for _, one := range r.runsOf(id) {
		got = append(got, one.attempt)
	}
	if !slices.Equal(got, want) {
		r.Errorf("message %s had attempts %v, want %v", id, got, want)
	}
}

// wantDead checks the dead letters, each given as "ID reason".
func (r *rig) wantDead(want ...string) {
	r.Helper()
	var got []string
	for _, letter := range r.broker.DeadLetters("q") {
		got = append(got, fmt.Sprint(letter.ID, " ", letter.Failure.Reason))
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		r.Errorf("dead letters are %q, want %q", got, want)
	}
}

func succeed(context.Context, *worker.Message) error { return nil }

func fail(context.Context, *worker.Message) error { return errBoom }

func failBad(_ context.Context, m *worker.Message) error {
	if string(m.Body) == "bad" {
		return errBoom
	}
	return nil
}

// workFor returns a handler that takes d, unless it is cancelled.
func workFor(d time.Duration) worker.Handler {
	return func(ctx context.Context, _ *worker.Message) error {
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
