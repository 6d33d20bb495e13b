package workertest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/idempotency/memstore"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/memory"
	"github.com/drover/drover/worker"
)

const (
	name = "test"
	// indexHeader tells messages apart, since duplicates share an ID.
	indexHeader = "workertest-index"
	// maxRuns allows a run each second for the whole of the default breaker.max_open.
	maxRuns = 25_000
	// startWithin is ample virtual time for a first message to reach the handler.
	startWithin = time.Minute
)

var (
	errCrash   = worker.Unavailable(errors.New("workertest: crashed before recording success"))
	errStalled = errors.New("no message reached the handler; the worker's log says why")
)

// trial is one run of a worker over some messages.
type trial struct {
	Consumer
	messages []Message
	crashes  bool
	log      *slog.Logger
	outside  door

	began time.Time
	abort context.CancelCauseFunc

	mu      sync.Mutex
	results []Result
	started bool
}

// run must be called in the bubble.
func (tr *trial) run() error {
	config, broker := tr.offline(), memory.New()
	w, err := tr.build(config, broker)
	if err != nil {
		return err
	}
	tr.send(broker, config.Queue)

	ctx, abort := context.WithCancelCause(context.Background())
	tr.abort = abort
	var watching sync.WaitGroup
	watching.Go(func() { abort(tr.awaitEmpty(ctx, broker, config.Queue)) })
	err = w.Run(ctx)
	abort(err)
	watching.Wait()
	if err = cmp.Or(err, context.Cause(ctx)); !errors.Is(err, context.Canceled) {
		return err
	}

	for _, letter := range broker.DeadLetters(config.Queue) {
		result := tr.resultOf(letter.Headers[indexHeader])
		result.Outcome, result.Failure = Dead, letter.Failure
	}
	return nil
}

func (tr *trial) build(config worker.Consumer, broker *memory.Broker) (*worker.Worker, error) {
	if (tr.Handler == nil) == (tr.BatchHandler == nil) {
		return nil, errors.New("set one of Handler and BatchHandler")
	}
	options := []worker.Option{worker.WithBroker(name, broker), worker.WithLogger(tr.log), worker.WithMiddleware(tr.record)}
	if tr.Store != nil {
		options = append(options, worker.WithStore(name, &outsideStore{Store: tr.Store, door: tr.outside}))
	} else if tr.Config.Idempotency != (worker.Idempotency{}) {
		options = append(options, worker.WithStore(name, memstore.New()))
	}
	if tr.Handler != nil {
		options = append(options, worker.WithMiddleware(tr.stepOutside))
	}
	options = append(options, worker.WithMiddleware(tr.Middleware...))

	w, err := worker.New(worker.Config{Consumers: map[string]worker.Consumer{name: config}}, options...)
	if err != nil {
		return nil, err
	}
	if tr.Handler != nil {
		w.Handle(name, tr.Handler, tr.Options...)
	} else {
		w.HandleBatch(name, tr.Batch, tr.batchOutside, tr.Options...)
	}
	return w, nil
}

func (tr *trial) send(broker *memory.Broker, queue string) {
	tr.began = time.Now()
	broker.Declare(queue, memory.Spec{Grouped: slices.ContainsFunc(tr.messages, func(m Message) bool { return m.Group != "" })})
	for i, m := range tr.messages {
		id := cmp.Or(m.ID, strconv.Itoa(i+1))
		headers := map[string]string{indexHeader: strconv.Itoa(i)}
		maps.Copy(headers, m.Headers)
		broker.Send(queue, transport.Message{ID: id, Body: []byte(m.Body), Headers: headers, Group: m.Group})
		// A message is a duplicate unless its handler succeeds or it is dead-lettered.
		tr.results = append(tr.results, Result{ID: id, Outcome: Duplicate})
	}
}

func (tr *trial) resultOf(index string) *Result {
	i, _ := strconv.Atoi(index) // written by send
	return &tr.results[i]
}

func (tr *trial) awaitEmpty(ctx context.Context, broker *memory.Broker, queue string) error {
	for {
		// Longer and longer steps reach a month as easily as a second.
		select {
		case <-time.After(time.Second + time.Since(tr.began)/16):
		case <-ctx.Done():
			return nil
		}
		if d := broker.Depth(queue); d.Ready+d.InFlight+d.Delayed == 0 {
			return nil
		}
		tr.mu.Lock()
		started := tr.started
		tr.mu.Unlock()
		if !started && time.Since(tr.began) > startWithin {
			return errStalled
		}
	}
}

// record is the outermost middleware.
func (tr *trial) record(next worker.Handler) worker.Handler {
	return func(ctx context.Context, m *worker.Message) (err error) {
		tr.mu.Lock()
		tr.started = true
		tr.mu.Unlock()
		result := tr.resultOf(m.Header(indexHeader))
		run := Run{Attempt: m.Attempt, At: time.Since(tr.began)}
		defer func() {
			panicked := recover()
			if run.Err = err; panicked != nil {
				run.Err = fmt.Errorf("panic: %v", panicked)
				err = run.Err
			}
			if first := tr.note(result, run); first && tr.crashes {
				err = errCrash // which spends no attempt, and keeps the message's place in order
			}
		}()
		return next(ctx, m)
	}
}

// note reports whether run is the message's first success.
func (tr *trial) note(result *Result, run Run) (first bool) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if result.Runs = append(result.Runs, run); len(result.Runs) == maxRuns {
		tr.abort(fmt.Errorf("message %q has run %d times, the last with %q; lower Config.Breaker.MaxOpen or Config.Retry.MaxAttempts",
			result.ID, maxRuns, fmt.Sprint(run.Err)))
	}
	if first = run.Err == nil && result.Outcome != Done; first {
		result.Outcome = Done
	}
	return first
}

func (tr *trial) stepOutside(next worker.Handler) worker.Handler {
	return func(ctx context.Context, m *worker.Message) error {
		if tr.Store != nil {
			// A store must recognise itself to record "done" in the handler's transaction.
			ctx = idempotency.NewContext(ctx, &idempotency.Held{Store: tr.Store, Claim: idempotency.FromContext(ctx).Claim})
		}
		return tr.outside.call(ctx, func(ctx context.Context) error { return next(ctx, m) })
	}
}

func (tr *trial) batchOutside(ctx context.Context, batch []*worker.Message) (results []error) {
	err := tr.outside.call(ctx, func(ctx context.Context) error {
		results = tr.BatchHandler(ctx, batch)
		return nil
	})
	if err != nil {
		return slices.Repeat([]error{err}, len(batch))
	}
	return results
}
