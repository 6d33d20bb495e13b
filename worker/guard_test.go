package worker_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/idempotency/memstore"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/memory"
	"github.com/drover/drover/worker"
)

// remoteStore is a store behind a network that takes time and can go down.
type remoteStore struct {
	idempotency.Store
	latency time.Duration
	down    atomic.Bool
	renewed atomic.Int64
}

func (s *remoteStore) reach() error {
	time.Sleep(s.latency)
	if s.down.Load() {
		return errors.New("connection refused")
	}
	return nil
}

func (s *remoteStore) Check(context.Context) ([]string, error) { return nil, s.reach() }

func (s *remoteStore) Claim(ctx context.Context, c []idempotency.Claim) ([]idempotency.Record, error) {
	if err := s.reach(); err != nil {
		return nil, err
	}
	return s.Store.Claim(ctx, c)
}

func (s *remoteStore) Renew(ctx context.Context, c []idempotency.Claim) ([]bool, error) {
	if err := s.reach(); err != nil {
		return nil, err
	}
	s.renewed.Add(1)
	return s.Store.Renew(ctx, c)
}

func (s *remoteStore) Complete(ctx context.Context, c []idempotency.Claim) ([]bool, error) {
	if err := s.reach(); err != nil {
		return nil, err
	}
	return s.Store.Complete(ctx, c)
}

func (s *remoteStore) Release(ctx context.Context, c []idempotency.Claim) error {
	if err := s.reach(); err != nil {
		return err
	}
	return s.Store.Release(ctx, c)
}

// sendFirst sends a message with the first one's ID.
func (r *rig) sendFirst(body string) {
	r.broker.Send("q", transport.Message{ID: "1", Body: []byte(body)})
}

func TestOnlyFinishedWorkIsSkipped(t *testing.T) {
	eachRetryMode(t, memory.Spec{}, func(r *rig) {
		r.store = memstore.New()
		r.send(1, "a")
		r.start(worker.Consumer{}, func(_ context.Context, m *worker.Message) error {
			if m.IdempotencyKey != "1" {
				r.Errorf("the key is %q", m.IdempotencyKey)
			}
			return []error{worker.RetryAfter(errBoom, time.Second), errBoom, nil}[m.Attempt-1]
		})
		r.awaitIdle(time.Minute)
		r.sendFirst("a")
		r.sendFirst("another body")
		r.awaitIdle(time.Minute)
		r.wantAttempts("1", 1, 2, 3)
		r.wantDead("1 conflict")
	})
}

func TestADuplicateWaitsForTheRunningCopy(t *testing.T) {
	eachRetryMode(t, memory.Spec{ReceiveLimit: 2}, func(r *rig) {
		r.store = memstore.New()
		r.sendFirst("")
		r.start(worker.Consumer{Timeout: time.Minute}, func(context.Context, *worker.Message) error {
			time.Sleep(5 * time.Minute) // past its timeout and many claim TTLs
			return nil
		})
		r.pass(time.Second)
		r.sendFirst("")
		r.start(worker.Consumer{}, succeed)
		r.pass(4 * time.Minute)
		if d := r.depth(); d.InFlight+d.Delayed != 2 {
			r.Errorf("while it runs, the queue is %+v", d)
		}
		r.awaitIdle(2 * time.Minute)
		r.wantRuns(1)
		r.wantDead()
	})
}

func TestAnOrphanedClaimLapses(t *testing.T) {
	eachRetryMode(t, memory.Spec{}, func(r *rig) {
		r.store = memstore.New()
		orphan := idempotency.Claim{Scope: "s", Key: "1", Owner: "gone", TTL: 15 * time.Second, Retention: time.Hour}
		if _, err := r.store.Claim(r.Context(), []idempotency.Claim{orphan}); err != nil {
			r.Fatal(err)
		}
		r.send(1, "")
		r.start(worker.Consumer{Retry: worker.Retry{MaxAttempts: 2}, Idempotency: worker.Idempotency{Scope: "s"}}, succeed)
		if took := r.awaitIdle(17 * time.Second); took < 15*time.Second {
			r.Errorf("ran after %v, under a live claim", took)
		}
		r.wantAttempts("1", 1)
	})
}

func TestNothingRunsWhileTheStoreIsDown(t *testing.T) {
	eachRetryMode(t, memory.Spec{ReceiveLimit: 2}, func(r *rig) {
		store := &remoteStore{Store: memstore.New()}
		r.store = store
		r.start(worker.Consumer{}, succeed)
		r.pass(time.Second)
		store.down.Store(true)
		r.send(100, "")
		r.pass(10 * time.Minute)
		r.wantRuns(0)

		store.down.Store(false)
		r.awaitIdle(7 * time.Second)
		r.wantRuns(100)
		r.wantAttempts("1", 1)
	})
}

func TestALostClaimCancelsTheHandler(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		store := &remoteStore{Store: memstore.New()}
		r.store = store
		r.send(1, "")
		causes := make(chan error, 2)
		r.start(worker.Consumer{}, func(ctx context.Context, m *worker.Message) error {
			err := workFor(time.Minute)(ctx, m)
			causes <- err
			return err
		})
		r.pass(time.Second)
		store.down.Store(true)
		r.pass(15 * time.Second)
		if len(causes) != 1 || !errors.Is(<-causes, worker.ErrLeaseLost) {
			r.Error("the handler was not cancelled with ErrLeaseLost")
		}
		store.down.Store(false)
		r.awaitIdle(2 * time.Minute)
		r.wantAttempts("1", 1, 1)
	})
}

func TestDoneIsRecordedBeforeTheAck(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		store := &remoteStore{Store: memstore.New()}
		r.store = store
		r.send(1, "")
		r.start(worker.Consumer{}, func(context.Context, *worker.Message) error {
			store.down.Store(true)
			return nil
		})
		r.pass(time.Minute)
		if d := r.depth(); d.InFlight != 1 {
			r.Errorf("with the store down, the queue is %+v", d)
		}
		store.down.Store(false)
		r.sendFirst("")
		r.awaitIdle(time.Minute)
		r.wantRuns(1)
	})
}

func TestSlotsStayBusyThroughStoreLatency(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		store := &remoteStore{Store: memstore.New(), latency: 2 * time.Millisecond}
		r.store = store
		r.send(32_000, "")
		r.start(worker.Consumer{}, workFor(time.Millisecond))
		if took := r.awaitIdle(time.Minute); took > 2150*time.Millisecond {
			r.Errorf("2s of work took %v", took)
		}
		if n := store.renewed.Load(); n != 0 {
			r.Errorf("%d renewals of claims that were nowhere near their end", n)
		}
	})
}

func TestAMissingKeyIsDeadLettered(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		r.store = memstore.New()
		r.send(20, `{}`)
		r.start(worker.Consumer{Idempotency: worker.Idempotency{Key: "body.n"}}, succeed)
		r.pass(time.Hour)
		if r.depth().Dead != 0 || r.logged("no message has had its key") != 1 {
			r.Errorf("when no message has the key, the queue is %+v", r.depth())
		}

		r.send(1, `{"n":12345678901234567890}`)
		r.send(1, `{"n":12345678901234567891}`)
		r.send(1, `{"n":12345678901234567891,"resent":true}`)
		r.awaitIdle(time.Second)
		r.wantRuns(2)
		if dead := r.broker.DeadLetters("q"); len(dead) != 20 || dead[0].Failure.Reason != "missing_key" {
			r.Errorf("dead letters: %+v", dead)
		}
	})
}

func TestAKeyFuncThatFailsDeadLetters(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		r.store = memstore.New()
		for _, body := range []string{"a", "a", "", "panic"} {
			r.send(1, body)
		}
		r.startWith(worker.Consumer{}, func(w *worker.Worker) {
			w.Handle("c", succeed, worker.IdempotencyKey(func(m *worker.Message) (string, error) {
				if string(m.Body) == "panic" {
					panic("bad key")
				}
				return string(m.Body), nil
			}))
		})
		r.awaitIdle(2 * time.Second)
		r.wantRuns(1)
		r.wantDead("3 missing_key", "4 malformed")
	})
}

func TestAHandlerIsCancelledBeforeItsClaimCanBeTaken(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		store := &remoteStore{Store: memstore.New()}
		r.store = store
		const ttl = 3050 * time.Millisecond // it ends between two ticks
		r.send(1, "")
		r.start(worker.Consumer{Idempotency: worker.Idempotency{ClaimTTL: ttl}}, func(ctx context.Context, m *worker.Message) error {
			store.down.Store(true)
			defer store.down.Store(false)
			if err := workFor(ttl)(ctx, m); err == nil {
				r.Error("the handler was still running when its claim lapsed")
			}
			return nil
		})
		r.awaitIdle(time.Minute)
	})
}
