package chaos

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/idempotency/pgstore"
	_ "github.com/drover/drover/idempotency/redisstore" // redis://
	"github.com/drover/drover/worker"
)

// What a supervisor tells its workers.
const (
	configVariable   = "CHAOS_CONFIG"
	journalVariable  = "CHAOS_JOURNAL"
	sabotageVariable = "CHAOS_SABOTAGE"
)

// crashStatus is the exit status of a worker that a message killed.
const crashStatus = 77

var errAsked = errors.New("the message asked to fail")

// BecomeWorker runs a worker and exits, if a supervisor started this process.
// Otherwise it returns. Call it first in main or TestMain.
func BecomeWorker() {
	if path := os.Getenv(configVariable); path != "" {
		if err := work(path); err != nil {
			fatal(err)
		}
		os.Exit(0)
	}
}

func fatal(err error) {
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

func work(path string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	file, err := os.OpenFile(os.Getenv(journalVariable), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	go reportFootprints(file.Name() + footprintSuffix)
	config, err := worker.ReadConfig(path)
	if err != nil {
		return err
	}

	opts := []worker.Option{worker.WithLogger(slog.New(slog.NewTextHandler(os.Stderr, nil)))}
	witnesses := map[string]*witness{}
	harm := sabotage(os.Getenv(sabotageVariable))
	for name, consumer := range config.Consumers {
		w := &witness{consumer: name, journal: journal{file}}
		witnesses[name] = w
		if url := consumer.Idempotency.Store; url != "" {
			if w.Store, err = idempotency.FromURL(url); err != nil {
				return err
			}
			opts = append(opts, worker.WithStore(name, harm.store(w)))
		}
		if harm == ackEarly {
			opts = append(opts, worker.WithBroker(name, hastyBroker(consumer.Broker)))
		}
	}
	w, err := worker.Load(path, opts...)
	if err != nil {
		return err
	}
	for name, witness := range witnesses {
		w.Handle(name, worker.JSON(witness.handle))
	}
	return w.Run(ctx)
}

// witness is one consumer's handler and store. It notes what passes through both.
type witness struct {
	idempotency.Store // nil with the guard off
	consumer          string
	journal           journal
	runs              atomic.Int64
}

func (w *witness) handle(ctx context.Context, m *worker.Message, t task) error {
	e := event{kind: started, consumer: w.consumer, id: m.ID, run: int(w.runs.Add(1)), attempt: m.Attempt}
	w.journal.note(e)
	err := w.perform(ctx, m, t)
	switch {
	case err == nil:
		e.kind = succeeded
	case errors.Is(err, context.Canceled):
		e.kind = cancelled
	default:
		e.kind = failed
	}
	w.journal.note(e)
	return err
}

func (w *witness) perform(ctx context.Context, m *worker.Message, t task) error {
	select {
	case <-time.After(t.Work):
	case <-ctx.Done():
		return ctx.Err()
	}
	switch {
	case t.Doom == crashes:
		os.Exit(crashStatus)
	case t.Doom == refused:
		return worker.Permanent(errAsked)
	case t.Doom == fails, m.Attempt <= t.Flakes:
		return errAsked
	}
	inbox, ok := w.Store.(*pgstore.Store)
	if !ok {
		return nil
	}

	// InTx needs the store itself, not the witness around it.
	ctx = idempotency.NewContext(ctx, &idempotency.Held{Store: inbox, Claim: idempotency.FromContext(ctx).Claim})
	err := pgstore.InTx(ctx, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "INSERT INTO effects VALUES ($1, $2)", w.consumer, m.ID)
		return err
	})
	if err != nil {
		return worker.Unavailable(err)
	}
	w.journal.note(event{kind: recorded, consumer: w.consumer, id: m.ID})
	return nil
}

// Complete notes each record that the store confirms.
func (w *witness) Complete(ctx context.Context, claims []idempotency.Claim) ([]bool, error) {
	done, err := w.Store.Complete(ctx, claims)
	if err != nil {
		return done, err
	}
	var events []event
	for i, c := range claims {
		if done[i] {
			events = append(events, event{kind: recorded, consumer: w.consumer, id: c.Key})
		}
	}
	w.journal.note(events...)
	return done, nil
}
