package worker_test

import (
	"context"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/drover/drover/idempotency/memstore"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/memory"
	"github.com/drover/drover/worker"
)

func TestASecondWorkerGetsItsShareAtOnce(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		r.send(200, "")
		r.start(worker.Consumer{}, workFor(500*time.Millisecond))
		r.pass(2100 * time.Millisecond)
		if held := r.depth().InFlight; held > 24 {
			r.Errorf("16 slots hold %d", held)
		}
		r.start(worker.Consumer{}, workFor(500*time.Millisecond))
		r.pass(time.Millisecond)
		if peak := r.takePeak(); peak != 32 {
			r.Errorf("%d are running", peak)
		}
	})
}

// distant is a queue that takes a round trip to answer, and then sends its
// messages one after another. It serves several calls at once.
type distant struct {
	transport.Queue
	roundTrip, each time.Duration
}

func (d distant) Info() transport.Info {
	info := d.Queue.Info()
	info.MaxReceivers = 8
	return info
}

func (d distant) Receive(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	deliveries, err := d.Queue.Receive(ctx, limit)
	time.Sleep(d.roundTrip + d.each*time.Duration(len(deliveries)))
	return deliveries, err
}

func (r *rig) across(roundTrip, each time.Duration) worker.Option {
	return worker.WithBroker("c", opensBy(func(ctx context.Context, o transport.Options) (transport.Queue, error) {
		queue, err := r.broker.Open(ctx, o)
		return distant{queue, roundTrip, each}, err
	}))
}

func TestABurstFillsTheSlotsWithinAFewRoundTrips(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		const slots, work = 64, 5 * time.Millisecond
		r.send(5000, "")
		r.start(worker.Consumer{Concurrency: fixed(slots)}, workFor(work), r.across(24*time.Millisecond, 0))
		r.pass(100 * time.Millisecond)
		before := len(r.allRuns())
		r.pass(100 * time.Millisecond)
		if ran, most := len(r.allRuns())-before, int(slots*100*time.Millisecond/work); ran < most*9/10 {
			r.Errorf("%d ran in the second 100 ms, of %d that could", ran, most)
		}
	})
}

func TestLargeBodiesTravelWhileOthersRun(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		r.send(400, strings.Repeat("x", 256<<10))
		r.start(worker.Consumer{Concurrency: fixed(4)}, workFor(4*time.Millisecond), r.across(10*time.Millisecond, time.Millisecond))
		if took := r.awaitIdle(time.Minute); took > 500*time.Millisecond {
			r.Errorf("400 ms of work took %v", took)
		}
	})
}

func TestSlowHandlersThatEndTogetherFetchNoMore(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		r.send(500, "")
		r.start(worker.Consumer{}, workFor(7*time.Second+time.Millisecond)) // just past a tick
		r.pass(7050 * time.Millisecond)
		if held := r.depth().InFlight; held > 16+1 {
			r.Errorf("16 slots hold %d", held)
		}
	})
}

func TestHeldBytesAreBounded(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		r.send(300, strings.Repeat("x", 1<<20))
		r.start(worker.Consumer{}, workFor(20*time.Millisecond))
		for r.depth().Ready > 0 {
			if held := r.depth().InFlight; held > 16+16 {
				r.Fatalf("%d MiB are held", held)
			}
			r.pass(5 * time.Millisecond)
		}
	})
}

func TestWhatWillNotStartSoonIsHandedBack(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		r.send(10_000, "quick")
		r.send(2000, "slow")
		r.start(worker.Consumer{}, func(ctx context.Context, m *worker.Message) error {
			if string(m.Body) == "slow" {
				return workFor(time.Minute)(ctx, m)
			}
			return workFor(time.Millisecond)(ctx, m)
		})
		r.pass(5 * time.Second)
		if held := r.depth().InFlight; held > 34 {
			r.Errorf("16 slots of slow work hold %d", held)
		}
	})
}

func TestAStuckHandlerCostsOneSlot(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		unstick := make(chan struct{})
		defer close(unstick)
		r.send(101, "")
		r.start(worker.Consumer{Concurrency: fixed(2), Timeout: 2 * time.Second}, func(ctx context.Context, m *worker.Message) error {
			if m.ID == "1" {
				<-unstick
			}
			return workFor(time.Second)(ctx, m)
		})
		r.pass(101 * time.Second)
		if d := r.depth(); d.Ready != 0 || d.InFlight != 1 || r.takePeak() != 2 {
			r.Errorf("the queue is %+v", d)
		}
	})
}

func TestAHandlerThatExitsItsGoroutineIsDeadLettered(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		r.store = memstore.New()
		r.send(2, "")
		r.start(worker.Consumer{Concurrency: fixed(1)}, func(_ context.Context, m *worker.Message) error {
			if m.ID == "1" {
				runtime.Goexit()
			}
			return nil
		})
		r.awaitIdle(time.Second)
		r.wantRuns(2)
		r.wantDead("1 permanent")
	})
}

func TestDrainFinishesWhatRunsAndStartsNothing(t *testing.T) {
	simulate(t, memory.Spec{Lease: time.Second}, func(r *rig) {
		r.send(100, "")
		w := r.start(worker.Consumer{}, workFor(2*time.Second))
		r.pass(2100 * time.Millisecond)
		w.stop()
		r.wantRuns(32)
		if d, took := r.depth(), time.Since(r.began); d.Ready != 68 || d.InFlight != 0 || took > 4100*time.Millisecond {
			r.Errorf("after %v the queue is %+v", took, d)
		}
	})
}

func TestDrainEndsWhateverHangs(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		unstick := make(chan struct{})
		defer close(unstick)
		var cancelledAt atomic.Int64
		r.send(2, "")
		w := r.start(worker.Consumer{}, func(ctx context.Context, m *worker.Message) error {
			if m.ID == "1" {
				<-unstick
				return nil
			}
			<-ctx.Done()
			cancelledAt.Store(int64(time.Since(r.began)))
			return ctx.Err()
		})
		r.pass(time.Second)
		w.stop()
		if at, took := time.Duration(cancelledAt.Load()), time.Since(r.began); at != 26*time.Second || took > 28*time.Second {
			r.Errorf("cancelled at %v and returned at %v", at, took)
		}
		r.start(worker.Consumer{}, succeed)
		r.awaitIdle(time.Minute)
		r.wantAttempts("2", 1, 1)
	})
}
