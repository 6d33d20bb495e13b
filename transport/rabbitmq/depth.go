package rabbitmq

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/drover/drover/transport"
)

// absenceMemory is how long Depth trusts that a helper queue is missing. The
// broker logs an error for each look at one.
const absenceMemory = 30 * time.Second

// Depth implements [transport.Measurer]. AMQP does not count what workers hold.
// Only tools count the delayed, because that means a look for every retry queue.
func (q *queue) Depth(ctx context.Context) (transport.Depth, error) {
	depth, err := use(ctx, &q.consuming, func(c *conn) (transport.Depth, error) {
		depth := transport.UnknownDepth()
		state, err := c.inspect(q.name)
		if err != nil {
			return depth, q.explain(err)
		}
		depth.Ready = state.Messages + max(0, q.count(c, q.name+suspectSuffix))
		depth.Dead = q.count(c, q.deadLetter)
		if q.passive {
			depth.Delayed = q.countDelayed(c)
		}
		return depth, nil
	})
	if err != nil {
		return transport.UnknownDepth(), err
	}
	return depth, nil
}

// countDelayed looks at several rungs at once, since each takes round trips.
func (q *queue) countDelayed(c *conn) (total int) {
	counts := make([]int, len(ladder))
	var looks errgroup.Group
	looks.SetLimit(8)
	for i, rung := range ladder {
		looks.Go(func() error {
			counts[i] = q.count(c, retryName(q.name, rung))
			return nil
		})
	}
	_ = looks.Wait() // a failure is an unknown count
	for _, n := range counts {
		if n == transport.Unknown {
			return n
		}
		total += n
	}
	return total
}

// count returns how many messages wait in a helper queue.
func (q *queue) count(c *conn, name string) int {
	if at, ok := q.helpers.absent.Load(name); ok && time.Since(at.(time.Time)) < absenceMemory {
		return 0
	}
	state, err := c.inspect(name)
	if absent(err) {
		q.helpers.absent.Store(name, time.Now())
	} else if err != nil {
		return transport.Unknown
	}
	return state.Messages
}
