package rabbitmq

import (
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/transport"
)

// The active consumer of an exclusive queue is the one whose consuming
// connection owns QUEUE.lock. The broker deletes that queue when it ends the
// connection, which is also when it takes back the connection's deliveries.

const (
	// reviewInterval is how often a standby looks for a vacancy, and the
	// active consumer for an intruder.
	reviewInterval = 500 * time.Millisecond
	// vacateTimeout is how long the broker may go on counting a consumer that is gone.
	vacateTimeout = 3 * time.Second
	// fillTimeout is how long acks are held back for the window to fill.
	fillTimeout = 250 * time.Millisecond

	orderRemedy = "or set `order.scope: process` to keep order within each worker only"
)

// lock tries to take the place for c's lifetime.
func (q *queue) lock(c *conn) (won bool, err error) {
	err = c.scratch(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(q.name+lockSuffix, false, false, true, false, amqp.Table{"x-queue-type": "classic"})
		return err
	})
	switch refusal(err) {
	case amqp.ResourceLocked:
		return false, nil
	case amqp.AccessRefused:
		return false, fmt.Errorf("%w: to be the only consumer of %q the login needs the configure right on %q; grant it, %s",
			transport.ErrSetup, q.name, q.name+lockSuffix, orderRemedy)
	}
	return err == nil, err
}

// checkLock finds out whether the login may lock, without keeping the place.
func (q *queue) checkLock(c *conn) error {
	if won, err := q.lock(c); !won {
		return err
	}
	return c.scratch(func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(q.name+lockSuffix, false, false, false)
		return err
	})
}

// makeWay reports whether a new consumer may start, having stopped the old one if so.
func (q *queue) makeWay(f *feed, window int, stale bool) (bool, error) {
	if window == 0 {
		return false, nil
	}
	state, err := f.conn.inspect(q.name)
	switch {
	case err != nil:
		return false, err
	case f.consumer == nil:
		return q.takePlace(f.conn, state)
	case f.hasCompany(state):
		return false, q.intruder()
	case !stale || state.Messages == 0: // with no backlog, the window holds nothing back
		return false, nil
	}

	// A quorum queue requeues what is on its way to a consumer that stops,
	// perhaps at the back. Nothing is on its way while the window is full.
	f.writing.Lock()
	defer f.writing.Unlock()
	for start := time.Now(); f.unsettledAfter(f.consumer.after) < f.consumer.window; time.Sleep(time.Millisecond) {
		if time.Since(start) > fillTimeout {
			return false, nil
		}
	}
	return true, f.stop()
}

// hasCompany reports another consumer. A quorum queue still counts this feed's
// earlier consumers, until a moment after their last delivery is settled.
func (f *feed) hasCompany(state amqp.Queue) bool {
	if state.Consumers <= 1 || f.unsettledAfter(0) > f.unsettledAfter(f.consumer.after) {
		f.alone = time.Now()
	}
	return time.Since(f.alone) > vacateTimeout
}

func (q *queue) takePlace(c *conn, state amqp.Queue) (bool, error) {
	// The broker logs each refused lock, so a standby asks again only when the queue has no consumer.
	if state.Consumers > 0 && q.refused == c {
		return false, nil
	}
	won, err := q.lock(c)
	if !won {
		q.refused = c
		return false, err
	}
	q.refused = nil
	for start := time.Now(); time.Since(start) < vacateTimeout; time.Sleep(20 * time.Millisecond) {
		if state, err = c.inspect(q.name); err != nil || state.Consumers == 0 {
			return err == nil, err
		}
	}
	return false, fmt.Errorf("%w: %w", transport.ErrSetup, q.intruder())
}

func (q *queue) intruder() error {
	return fmt.Errorf("%q has a consumer that does not keep order; stop it, %s", q.name, orderRemedy)
}

// settled notes that a delivery of an exclusive queue is no longer out.
func (f *feed) settled(released bool) {
	f.inboxMu.Lock()
	defer f.inboxMu.Unlock()
	f.out--
	if f.rewinding = f.rewinding || released; f.rewinding && f.out == 0 {
		f.arrived.raise()
	}
}

// rewound reports that released deliveries wait to be handed back, and no other is out.
func (f *feed) rewound() bool {
	f.inboxMu.Lock()
	defer f.inboxMu.Unlock()
	return f.rewinding && f.out == 0
}
