package worker_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/drover/drover/idempotency/memstore"
	"github.com/drover/drover/transport/memory"
	"github.com/drover/drover/worker"
)

func TestStoreForAMisspeltConsumerIsRefused(t *testing.T) {
	_, err := worker.New(configOf(worker.Consumer{Broker: "memory://"}), worker.WithStore("cc", memstore.New()))
	if err == nil || !strings.Contains(err.Error(), `"cc"`) {
		t.Errorf("the guard would be off, and New returned %v", err)
	}
}

// A missing Retry-After header gives such a delay.
func TestUnavailableForNoTimeStillBacksOff(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		r.send(1, "")
		r.start(worker.Consumer{}, func(context.Context, *worker.Message) error {
			if len(r.allRuns()) == 100 {
				return nil
			}
			return worker.UnavailableFor(errBoom, 0)
		})
		r.pass(10 * time.Second)
		if n := len(r.allRuns()); n > 10 {
			r.Errorf("it ran %d times in 10 s", n)
		}
	})
}
