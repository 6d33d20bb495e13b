package worker_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/idempotency/memstore"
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
