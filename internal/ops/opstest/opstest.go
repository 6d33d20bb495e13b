// Package opstest gives the tests of the command and its page a queue in
// memory. Its URLs start with test://, since the tools refuse memory://.
package opstest

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/drover/drover/internal/testserver"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/memory"
)

const scheme = "test"

func init() {
	transport.Register(scheme, func(url string) (transport.Broker, error) {
		return memory.Named(strings.TrimPrefix(url, scheme+"://")), nil
	})
}

// Queue is the queue "work" on a broker of its own.
type Queue struct {
	Broker    *memory.Broker
	BrokerURL string
	t         testing.TB
}

// NewQueue returns an empty queue.
func NewQueue(t testing.TB, spec memory.Spec) Queue {
	name := testserver.Name()
	q := Queue{memory.Named(name), scheme + "://" + name, t}
	q.Broker.Declare("work", spec)
	return q
}

// Bury makes m a dead letter. No other message may be waiting.
func (q Queue) Bury(m transport.Message, f transport.Failure) {
	q.t.Helper()
	ctx := context.Background()
	q.Broker.Send("work", m)
	queue, err := q.Broker.Open(ctx, transport.Options{Queue: "work"})
	var deliveries []*transport.Delivery
	for err == nil && len(deliveries) == 0 {
		deliveries, err = queue.Receive(ctx, 1)
	}
	if err == nil {
		err = errors.Join(deliveries[0].DeadLetter(ctx, f), queue.Close(ctx))
	}
	if err != nil {
		q.t.Fatal(err)
	}
}
