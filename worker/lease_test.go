package worker_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/memory"
	"github.com/drover/drover/worker"
)

// altered is a broker whose deliveries and receives a test can change.
type altered struct {
	transport.Broker
	transport.Queue
	before   func() error
	delivery func(*transport.Delivery)
}

func (a altered) Open(ctx context.Context, opts transport.Options) (q transport.Queue, err error) {
	a.Queue, err = a.Broker.Open(ctx, opts)
	return a, err
}

func (a altered) Receive(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	if a.before != nil {
		if err := a.before(); err != nil {
			return nil, err
		}
	}
	deliveries, err := a.Queue.Receive(ctx, limit)
	for _, d := range deliveries {
		if a.delivery != nil {
			a.delivery(d)
		}
	}
	return deliveries, err
}

func TestLeasesHoldInTheBufferAndTheHandler(t *testing.T) {
	simulate(t, memory.Spec{Lease: 3 * time.Second}, func(r *rig) {
		r.send(20, "")
		r.start(worker.Consumer{Concurrency: fixed(2)}, workFor(7*time.Second))
		r.start(worker.Consumer{Concurrency: fixed(2)}, workFor(7*time.Second))
		r.awaitIdle(36 * time.Second)
		r.wantRuns(20)
	})
}

func TestALostLeaseCancelsTheHandlerAndSpendsNoAttempt(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		r.send(1, "")
		var lost atomic.Int64
		r.start(worker.Consumer{}, func(ctx context.Context, m *worker.Message) error {
			err := workFor(time.Minute)(ctx, m)
			if errors.Is(err, worker.ErrLeaseLost) {
				lost.Add(1)
			}
			return err
		})
		for range 7 {
			r.pass(5 * time.Second)
			r.broker.Revoke("q")
		}
		r.awaitIdle(2 * time.Minute)
		r.wantAttempts("1", 1, 1, 1, 1, 1, 1, 1, 1)
		if lost.Load() != 7 {
			r.Errorf("cancelled with ErrLeaseLost %d times", lost.Load())
		}
	})
}

type slowRenewal struct {
	transport.Receipt
	renewals *atomic.Int64
}

func (s slowRenewal) Extend(ctx context.Context) (time.Time, error) {
	s.renewals.Add(1)
	time.Sleep(time.Second)
	return s.Receipt.Extend(ctx)
}

func TestALateRenewalDoesNotOverwriteARetry(t *testing.T) {
	simulate(t, memory.Spec{Lease: 4 * time.Second, Retry: memory.RetryInPlace}, func(r *rig) {
		var renewals atomic.Int64
		r.send(2, "")
		r.start(worker.Consumer{}, func(_ context.Context, m *worker.Message) error {
			if m.Attempt == 1 {
				time.Sleep(2500 * time.Millisecond)
				if m.ID == "1" {
					return worker.RetryAfter(errBoom, time.Minute)
				}
			}
			return nil
		}, worker.WithBroker("c", altered{Broker: r.broker, delivery: func(d *transport.Delivery) {
			d.Receipt = slowRenewal{d.Receipt, &renewals}
		}}))
		if took := r.awaitIdle(2 * time.Minute); took < time.Minute {
			r.Errorf("the retry came after %v", took)
		}
		r.wantRuns(3)
		if renewals.Load() != 2 || r.logged("lease lost") != 0 {
			r.Errorf("%d renewals, %d false alarms", renewals.Load(), r.logged("lease lost"))
		}
	})
}

func TestTheLeaseCeilingBoundsWaitingAndRunning(t *testing.T) {
	simulate(t, memory.Spec{Retry: memory.RetryUnsupported}, func(r *rig) {
		var receives atomic.Int64
		r.send(1, "")
		consumer := worker.Consumer{Timeout: time.Hour, Retry: worker.Retry{MaxAttempts: 2, InitialDelay: 10 * time.Minute, MaxDelay: 10 * time.Minute}}
		var ceiling atomic.Pointer[time.Time]
		overlong := func(ctx context.Context, m *worker.Message) error {
			err := workFor(time.Hour)(ctx, m)
			if left := time.Until(*ceiling.Load()); left != 10*time.Second {
				r.Errorf("attempt %d left %v to settle in", m.Attempt, left)
			}
			return err
		}
		r.start(consumer, overlong, worker.WithBroker("c", altered{Broker: r.broker, delivery: func(d *transport.Delivery) {
			receives.Add(1)
			d.Ceiling = time.Now().Add(30 * time.Minute)
			ceiling.Store(&d.Ceiling)
		}}))
		r.awaitIdle(71 * time.Minute)
		r.wantAttempts("1", 1, 2)
		r.wantDead("1 exhausted")
		if n := receives.Load(); n < 2 || n > 6 {
			r.Errorf("it was received %d times", n)
		}
	})
}

func TestReceivingRecoversWithCappedBackoff(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		var calls atomic.Int64
		r.send(1, "")
		r.start(worker.Consumer{}, succeed, worker.WithBroker("c", altered{Broker: r.broker, before: func() error {
			if calls.Add(1) <= 100 {
				return errBoom
			}
			return nil
		}}))
		if took := r.awaitIdle(100 * 5 * time.Second); took < 5*time.Minute {
			r.Errorf("100 tries took only %v", took)
		}
		if r.logged("not ready") != 1 || r.logged("recovered") != 1 {
			r.Error("the outage and its end were not each logged once")
		}
	})
}
