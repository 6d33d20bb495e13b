package workertest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/worker"
)

var errExited = worker.Permanent(errors.New("the handler ended its goroutine, as t.Fatal does"))

// door runs the team's code outside the synctest bubble. Inside, one idle
// keep-alive connection would stop the virtual clock for good, and a channel
// that the code shares with its test would be fatal.
type door struct {
	calls chan func()
	log   *slog.Logger
}

// openDoor must be called outside the bubble.
func openDoor(log *slog.Logger) door {
	d := door{calls: make(chan func()), log: log}
	go func() {
		for call := range d.calls {
			go call()
		}
	}()
	return d
}

func (d door) close() { close(d.calls) }

// call runs f outside, while the virtual clock stands still. f has the values
// of ctx, and as long on the real clock as ctx has left. Its panic is the caller's.
func (d door) call(ctx context.Context, f func(context.Context) error) error {
	patience := time.Minute
	deadline, limited := ctx.Deadline()
	if limited {
		patience = time.Until(deadline)
	}

	var (
		err      = errExited
		panicked any
		late     bool
		running  sync.Mutex // unlike a channel, it belongs to no bubble
	)
	running.Lock()
	d.calls <- func() {
		defer running.Unlock()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
		defer cancel()
		defer func() {
			late = ctx.Err() != nil
			if panicked = recover(); panicked != nil {
				d.log.Error("recovered from a panic", "error", fmt.Sprint(panicked), "stack", string(debug.Stack()))
			}
		}()
		err = f(ctx)
	}
	running.Lock()

	if panicked != nil {
		panic(panicked)
	}
	if late && limited {
		<-ctx.Done() // so the worker sees the timeout too
	}
	return err
}

// outsideStore makes a store's calls through the door.
type outsideStore struct {
	idempotency.Store
	door    door
	checked atomic.Bool
}

// Check spares the store the thousands of checks that a virtual day would bring.
func (s *outsideStore) Check(ctx context.Context) (warnings []string, err error) {
	if s.checked.Load() {
		return nil, nil
	}
	err = s.door.call(ctx, func(ctx context.Context) (err error) {
		warnings, err = s.Store.Check(ctx)
		return err
	})
	s.checked.Store(err == nil)
	return warnings, err
}

func (s *outsideStore) Claim(ctx context.Context, claims []idempotency.Claim) ([]idempotency.Record, error) {
	return ask(ctx, s.door, s.Store.Claim, claims)
}

func (s *outsideStore) Renew(ctx context.Context, claims []idempotency.Claim) ([]bool, error) {
	return ask(ctx, s.door, s.Store.Renew, claims)
}

func (s *outsideStore) Complete(ctx context.Context, claims []idempotency.Claim) ([]bool, error) {
	return ask(ctx, s.door, s.Store.Complete, claims)
}

func (s *outsideStore) Release(ctx context.Context, claims []idempotency.Claim) error {
	return s.door.call(ctx, func(ctx context.Context) error { return s.Store.Release(ctx, claims) })
}

func ask[In, Out any](ctx context.Context, d door, f func(context.Context, In) (Out, error), in In) (out Out, err error) {
	err = d.call(ctx, func(ctx context.Context) (err error) {
		out, err = f(ctx, in)
		return err
	})
	return out, err
}
