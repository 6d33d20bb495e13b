package ops

import (
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/drover/drover/internal/ops/opstest"
	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/transport/memory"
	"github.com/drover/drover/worker"
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m)
}

// rig is a consumer of the queue "work" on a broker of its own.
type rig struct {
	*Consumer
	opstest.Queue
}

func newRig(t *testing.T, spec memory.Spec) rig {
	queue := opstest.NewQueue(t, spec)
	r := rig{&Consumer{Name: "jobs", Settings: worker.Consumer{Broker: queue.BrokerURL, Queue: "work"}}, queue}
	t.Cleanup(func() { testkit.Must(t, r.Close()) })
	return r
}

func (r rig) deadIDs() string {
	var ids []string
	for _, l := range r.Broker.DeadLetters("work") {
		ids = append(ids, l.ID)
	}
	return strings.Join(ids, " ")
}
