package rabbitmq

import (
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/transport"
)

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

// makeWay reports whether a new consumer may start, having stopped the old one if so.
func (q *queue) makeWay(f *feed, window int, stale bool) (bool, error) {
	if window == 0 {
		return false, nil
	}
	if f.consumer == nil {
		return q.takePlace(f.conn)
	}
	state, err := f.conn.inspect(q.name)
	switch {
	case err != nil:
		return false, err
	case f.hasCompany(q.place.Load().others(state.Consumers)):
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
func (f *feed) hasCompany(consumers int) bool {
	if consumers <= 1 || f.unsettledAfter(0) > f.unsettledAfter(f.consumer.after) {
		f.alone = time.Now()
	}
	return time.Since(f.alone) > vacateTimeout
}

// takePlace reports whether this worker has the place, and the queue is free.
func (q *queue) takePlace(c *conn) (_ bool, err error) {
	p := q.place.Load()
	if p == nil || p.conn != c {
		if p, err = q.bid(c); err != nil {
			return false, err
		}
		q.place.Store(p)
		select { // a lone worker need not wait for the next review
		case <-p.won:
		case <-time.After(reviewInterval / 2):
		}
	}
	if !p.held() {
		return false, nil
	}

	// The last holder's deliveries are back on the queue once its consumer is gone.
	var state amqp.Queue
	for start := time.Now(); time.Since(start) < vacateTimeout; time.Sleep(20 * time.Millisecond) {
		if state, err = c.inspect(q.name); err != nil || p.others(state.Consumers) == 0 {
			p.inherited = p.inherited && err != nil
			return err == nil, err
		}
	}
	if !p.inherited {
		return false, fmt.Errorf("%w: %w", transport.ErrSetup, q.intruder())
	}
	// A quorum queue lists the consumers of a node that is down until it returns.
	p.inherited = false
	p.ghosts.Store(int64(state.Consumers))
	q.log.Warn("taking over from a worker that vanished, though the queue lists a consumer; unless a broker node is down, stop that consumer",
		"queue", q.name, "consumers", state.Consumers)
	return true, nil
}

// others returns how many of the listed consumers are not ghosts.
func (p *place) others(listed int) int {
	return max(0, listed-int(p.ghosts.Load()))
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
		f.arrived.Raise()
	}
}

// rewound reports that released deliveries wait to be handed back, and no other is out.
func (f *feed) rewound() bool {
	f.inboxMu.Lock()
	defer f.inboxMu.Unlock()
	return f.rewinding && f.out == 0
}
