package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/singleflight"

	"github.com/drover/drover/transport"
)

// The names and arguments of helper queues are a stored format: see docs/rabbitmq.md.
const (
	deadLetterSuffix = ".dlq"
	suspectSuffix    = ".suspect"
	lockSuffix       = ".lock"
	retryInfix       = ".retry."

	maxName       = 255
	maxSourceName = maxName - len(retryInfix+"1500ms")

	// noDeliveryLimit works on every version. RabbitMQ 3 reads -1 as a limit
	// already passed, and RabbitMQ 4 reads no limit as 20.
	noDeliveryLimit = int32(math.MaxInt32)
)

// ladder holds the delays that have a retry queue. A message expires only at
// the head of a queue, so each delay needs its own.
var ladder = slices.Concat(
	times(time.Millisecond, 100, 150, 200, 300, 400, 500, 750, 1000, 1500),
	times(time.Second, 2, 3, 4, 6, 8, 12, 15, 20, 30, 45, 60, 90),
	times(time.Minute, 2, 3, 4, 6, 8, 12, 15, 20, 30, 45, 60, 90),
	times(time.Hour, 2, 3, 4, 6, 8, 12),
)

func times(unit time.Duration, counts ...time.Duration) []time.Duration {
	for i := range counts {
		counts[i] *= unit
	}
	return counts
}

// roundUp returns the first rung that is at least delay, or else the last.
func roundUp(rungs []time.Duration, delay time.Duration) time.Duration {
	i, _ := slices.BinarySearch(rungs, delay)
	return rungs[min(i, len(rungs)-1)]
}

func retryName(source string, rung time.Duration) string {
	unit, symbol := time.Millisecond, "ms"
	switch {
	case rung%time.Hour == 0:
		unit, symbol = time.Hour, "h"
	case rung%time.Minute == 0:
		unit, symbol = time.Minute, "m"
	case rung%time.Second == 0:
		unit, symbol = time.Second, "s"
	}
	return source + retryInfix + strconv.Itoa(int(rung/unit)) + symbol
}

func deadLetterArgs() amqp.Table {
	return amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": noDeliveryLimit}
}

// workQueueArgs describe a queue that keeps whatever it gives up on until
// target has confirmed it.
func workQueueArgs(target string) amqp.Table {
	args := deadLetterArgs()
	args["x-dead-letter-exchange"] = ""
	args["x-dead-letter-routing-key"] = target
	args["x-dead-letter-strategy"] = "at-least-once"
	args["x-overflow"] = "reject-publish" // without it the strategy is silently ignored
	return args
}

// target is a queue that copies go to. One with no args is never declared.
type target struct {
	name string
	args func() amqp.Table
}

func (q *queue) deadLetterTarget() target { return target{q.deadLetter, deadLetterArgs} }

func (q *queue) suspectTarget() target {
	return target{q.name + suspectSuffix, func() amqp.Table { return workQueueArgs(q.deadLetter) }}
}

func (q *queue) retryTarget(rung time.Duration) target {
	return target{retryName(q.name, rung), func() amqp.Table {
		args := workQueueArgs(q.name)
		args["x-message-ttl"] = int32(rung.Milliseconds())
		return args
	}}
}

// helpers is what is known of the helper queues.
type helpers struct {
	mayPublish bool
	rungs      []time.Duration // those that the login can use

	ready     sync.Map // set of names
	absent    sync.Map // name to the time it was found missing
	declaring singleflight.Group
}

// surveyHelpers learns what the login may do, and words one warning if it falls short.
func (q *queue) surveyHelpers(c *conn, info *transport.Info) (err error) {
	if q.helpers.mayPublish, err = q.publishing.probe(); err != nil {
		return err
	}
	if !q.helpers.mayPublish {
		info.Warnings = []string{fmt.Sprintf("the login may not publish, so retries wait in the worker and nothing is dead-lettered; "+
			"grant it the write right on amq.default, and configure and read on %q", q.name+".*")}
		return nil
	}
	q.helpers.rungs = ladder
	info.Retry = transport.RetryByCopy
	if q.passive {
		return nil
	}

	var missing []string
	mayDeclare := true
	for _, t := range []target{q.deadLetterTarget(), q.suspectTarget()} {
		// The last of these, being named like the retry queues, speaks for them.
		if mayDeclare, err = q.ensure(c, t); errors.Is(err, errors.ErrUnsupported) {
			missing = append(missing, t.name)
		} else if err != nil {
			return err
		}
	}
	if !mayDeclare {
		q.helpers.rungs = nil
		for _, rung := range ladder {
			if _, err := c.inspect(retryName(q.name, rung)); err == nil {
				q.helpers.rungs = append(q.helpers.rungs, rung)
			} else if refusal(err) == 0 {
				return err
			}
		}
	}
	if len(q.helpers.rungs) == 0 {
		info.Retry = transport.RetryUnsupported
		missing = append(missing, q.name+retryInfix+"*")
	}
	if len(missing) > 0 {
		info.Warnings = []string{fmt.Sprintf("the login may not declare %s, so messages that belong there wait in the worker or on the queue; "+
			"grant it the configure and read rights on them, or declare them yourself", strings.Join(missing, ", "))}
	}
	return nil
}

// ensure declares a helper queue, or finds that it exists.
func (q *queue) ensure(c *conn, t target) (mayDeclare bool, err error) {
	if !q.passive {
		err = c.declare(t.name, t.args())
		mayDeclare = refusal(err) != amqp.AccessRefused
	}
	// A queue that exists with other arguments is the team's own, and is used as it is.
	if !mayDeclare || refusal(err) == amqp.PreconditionFailed {
		if _, err = c.inspect(t.name); absent(err) || refusal(err) == amqp.AccessRefused {
			return false, fmt.Errorf("%w: queue %q is missing or closed to this login, which may not declare it", errors.ErrUnsupported, t.name)
		}
	}
	if err != nil {
		return false, fmt.Errorf("declare %q: %w", t.name, err)
	}
	q.helpers.ready.Store(t.name, true)
	q.helpers.absent.Delete(t.name)
	return mayDeclare, nil
}

// prepare makes sure of a target, once for all the copies that wait on it.
func (q *queue) prepare(ctx context.Context, t target) error {
	if _, ready := q.helpers.ready.Load(t.name); ready || t.args == nil {
		return nil
	}
	_, err := use(ctx, &q.consuming, func(c *conn) (any, error) {
		_, err, _ := q.helpers.declaring.Do(t.name, func() (any, error) { return q.ensure(c, t) })
		return nil, err
	})
	return err
}
