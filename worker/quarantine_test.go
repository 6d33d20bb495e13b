package worker_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/idempotency/memstore"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/memory"
	"github.com/drover/drover/worker"
)

var scoped = worker.Consumer{Idempotency: worker.Idempotency{Scope: "s"}}

// orphan leaves a key as a worker does that dies holding it, with this tally.
func (r *rig) orphan(key string, tally idempotency.Tally) {
	r.Helper()
	claims := []idempotency.Claim{{Scope: "s", Key: key, Owner: "gone", TTL: time.Second, Retention: time.Hour, Tally: tally}}
	if _, err := r.store.Claim(r.Context(), claims); err != nil {
		r.Fatal(err)
	}
	if _, err := r.store.Renew(r.Context(), claims); err != nil {
		r.Fatal(err)
	}
	r.pass(2 * time.Second)
}

func TestOnlyMessagesThatHadStartedBecomeSuspects(t *testing.T) {
	for strikes, peak := range []int{16, 1} {
		simulate(t, memory.Spec{}, func(r *rig) {
			r.store = memstore.New()
			for i := range 32 {
				r.orphan(strconv.Itoa(i+1), idempotency.Tally{Lapses: 3, Strikes: strikes})
			}
			r.send(32, "")
			r.start(scoped, workFor(time.Second))
			r.awaitIdle(time.Minute)
			if got := r.takePeak(); got != peak {
				r.Errorf("with %d strikes, %d ran at once, want %d", strikes, got, peak)
			}
		})
	}
}

type slowAck struct{ transport.Receipt }

func (s slowAck) Ack(ctx context.Context) error {
	time.Sleep(time.Second)
	return s.Receipt.Ack(ctx)
}

func TestASuspectIsAckedBeforeTheNextCanCrashTheWorker(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		const n = 4
		r.store = memstore.New()
		for i := range n {
			r.orphan(strconv.Itoa(i+1), idempotency.Tally{Lapses: 1, Strikes: 1})
		}
		r.send(n, "")
		r.start(scoped, func(context.Context, *worker.Message) error {
			d := r.depth()
			if acked, earlier := n-d.Ready-d.InFlight, len(r.allRuns())-1; acked != earlier {
				r.Errorf("a suspect started with %d of the %d before it acked", acked, earlier)
			}
			return nil
		}, worker.WithBroker("c", altered{Broker: r.broker, delivery: func(d *transport.Delivery) { d.Receipt = slowAck{d.Receipt} }}))
		r.awaitIdle(time.Minute)
		r.wantRuns(n)
	})
}

type neverDead struct{ transport.Receipt }

func (neverDead) DeadLetter(context.Context, transport.Failure) error { return errBoom }

func TestAConvictionStandsUntilTheMessageIsDeadLettered(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		r.store = memstore.New()
		r.orphan("1", idempotency.Tally{Strikes: 5})
		r.send(1, "")
		first := r.start(scoped, succeed, worker.WithBroker("c", altered{Broker: r.broker, delivery: func(d *transport.Delivery) {
			d.Receipt = neverDead{d.Receipt}
		}}))
		r.pass(time.Second)
		first.stop()
		r.start(scoped, succeed)
		r.awaitIdle(time.Minute)
		r.wantRuns(0)
		r.wantDead("1 crashed")

		r.broker.Send("q", transport.Message{ID: "1"}) // as a redrive does
		r.awaitIdle(time.Second)
		r.wantRuns(1)
	})
}

func TestAFewRedeliveriesMakeNoSuspectUnderAHighLimit(t *testing.T) {
	for receives, peak := range map[int]int{9: 16, 10: 1} {
		eachRetryMode(t, memory.Spec{ReceiveLimit: 20}, func(r *rig) {
			r.send(32, "")
			r.start(worker.Consumer{}, workFor(time.Second), worker.WithBroker("c", altered{Broker: r.broker, delivery: func(d *transport.Delivery) {
				d.Receives = receives
			}}))
			r.awaitIdle(time.Minute)
			if got := r.takePeak(); got != peak {
				r.Errorf("at receive %d, %d ran at once, want %d", receives, got, peak)
			}
		})
	}
}
