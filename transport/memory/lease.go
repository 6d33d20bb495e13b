package memory

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/drover/drover/transport"
)

// lease is one delivery of an entry, and its receipt. It is live for as long
// as the entry points back at it.
type lease struct {
	delivery transport.Delivery
	holder   *consumer
	index    int // in holder.leases
	entry    *entry
	lost     atomic.Bool
}

func (c *consumer) newLease(e *entry, now time.Time) *transport.Delivery {
	l := &lease{holder: c, index: len(c.leases), entry: e}
	c.leases = append(c.leases, l)
	c.q.count.InFlight++
	e.lease = l
	e.receives++
	l.delivery = transport.Delivery{
		Receipt:  l,
		ID:       e.message.ID,
		Body:     e.message.Body,
		Group:    e.message.Group,
		SentAt:   e.sentAt,
		Receives: e.receives,
		History:  e.history,
		Expires:  l.startClock(now),
	}
	return &l.delivery
}

// startClock returns when the lease ends. An Exclusive consumer must lose all
// its leases together, so they do not end by the clock.
func (l *lease) startClock(now time.Time) time.Time {
	if l.holder.exclusive {
		return time.Time{}
	}
	q := l.holder.q
	l.entry.due = now.Add(q.spec.Lease)
	q.timed.add(l.entry)
	return l.entry.due
}

func (l *lease) stopClock() {
	if !l.holder.exclusive {
		l.holder.q.timed.remove(l.entry)
	}
}

// end ends the lease. The caller says where the entry goes.
func (l *lease) end() {
	c, q := l.holder, l.holder.q
	l.stopClock()
	l.entry.lease = nil

	last := len(c.leases) - 1
	c.leases[l.index] = c.leases[last]
	c.leases[l.index].index = l.index
	c.leases[last] = nil
	c.leases = c.leases[:last]

	// This is what an Exclusive consumer waits for, to start or to go on.
	if q.count.InFlight--; q.count.InFlight == 0 && q.count.Ready > 0 {
		q.wake()
	}
	c.released = c.released && len(c.leases) > 0
}

// use runs f under the queue's lock, if the lease is live.
func (l *lease) use(ctx context.Context, f func(q *queue, now time.Time)) error {
	q := l.holder.q
	now := q.lock()
	defer q.mu.Unlock()
	if l.entry.lease != l {
		return transport.ErrLeaseLost
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	f(q, now)
	return nil
}

func (l *lease) Header(name string) string { return l.entry.message.Headers[name] }

// Native returns a [transport.Message].
func (l *lease) Native() any { return clone(l.entry.message) }

func (l *lease) Lost() bool { return l.lost.Load() }

func (l *lease) Extend(ctx context.Context) (expires time.Time, err error) {
	err = l.use(ctx, func(_ *queue, now time.Time) {
		l.stopClock()
		expires = l.startClock(now)
	})
	return expires, err
}

func (l *lease) Ack(ctx context.Context) error {
	return l.use(ctx, func(q *queue, _ time.Time) {
		l.end()
		q.forget(l.entry)
	})
}

func (l *lease) Release(ctx context.Context, h transport.History) error {
	return l.use(ctx, func(q *queue, now time.Time) {
		if q.spec.Retry != RetryInPlace {
			l.entry.history = h
		}
		l.holder.released = l.holder.exclusive
		q.takeBack(l.entry, now)
	})
}

func (l *lease) Retry(ctx context.Context, delay time.Duration, h transport.History) error {
	if l.holder.q.spec.Retry == RetryUnsupported {
		return fmt.Errorf("memory: the queue was declared with RetryUnsupported: %w", errors.ErrUnsupported)
	}
	return l.use(ctx, func(q *queue, now time.Time) {
		l.end()
		e := l.entry
		if q.spec.Retry == RetryByCopy {
			e.history, e.receives = h, 0
		}
		e.due = now.Add(delay)
		q.timed.add(e)
		q.count.Delayed++
		if q.timed.first() == e {
			q.wake() // a waiting Receive may have set its timer for later
		}
	})
}

func (l *lease) DeadLetter(ctx context.Context, f transport.Failure) error {
	if l.holder.q.spec.NoDeadLetter {
		return errNoDeadLetter
	}
	return l.use(ctx, func(q *queue, _ time.Time) {
		l.end()
		q.bury(l.entry, f)
		q.forget(l.entry)
	})
}
