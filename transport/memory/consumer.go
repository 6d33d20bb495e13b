package memory

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/drover/drover/transport"
)

// maxBatch bounds how long one Receive keeps the queue locked.
const maxBatch = 1024

var errClosed = errors.New("memory: the queue is closed")

// consumer is one opening of a queue. The queue's lock guards it.
type consumer struct {
	q         *queue
	broker    string
	exclusive bool

	leases   []*lease
	answered bool // the last Receive succeeded, so the next may wait
	released bool // Exclusive, and waiting for its other leases to end
	closed   bool
}

func (c *consumer) Info() transport.Info {
	spec := c.q.spec
	return transport.Info{
		System:         "memory",
		Address:        c.broker,
		Name:           c.q.name,
		Identity:       "memory://" + c.broker + "/" + c.q.name,
		MaxBatch:       maxBatch,
		MaxReceivers:   1,
		Grouped:        spec.Grouped,
		Retry:          retryModes[spec.Retry],
		ReceiveLimit:   spec.ReceiveLimit,
		DeletesAtLimit: spec.ReceiveLimit > 0 && spec.NoDeadLetter,
	}
}

func (c *consumer) Receive(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	deliveries, err := c.await(ctx, min(limit, maxBatch))
	// Each delivery owns its body. Copying it needs no lock.
	for _, d := range deliveries {
		d.Body = bytes.Clone(d.Body)
	}
	return deliveries, err
}

func (c *consumer) await(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	q := c.q
	now := q.lock()
	defer q.mu.Unlock()
	for {
		if err := c.usable(ctx); err != nil {
			c.answered = false
			return nil, err
		}
		var deliveries []*transport.Delivery
		if limit > 0 && c.takeTurn() {
			deliveries = c.hold(q.take(limit), now)
		}
		if len(deliveries) > 0 || !c.answered || limit <= 0 {
			c.answered = true
			return deliveries, nil
		}
		now = q.sleep(ctx, now)
	}
}

func (c *consumer) usable(ctx context.Context) error {
	if c.closed {
		return errClosed
	}
	return ctx.Err()
}

// takeTurn reports whether c may be given messages now. An Exclusive consumer
// takes the place once it is free and nobody holds a message.
func (c *consumer) takeTurn() bool {
	q := c.q
	q.consumers[c] = struct{}{}
	if !c.exclusive {
		return q.active == nil
	}
	if q.active == nil && q.count.InFlight == 0 {
		q.active = c
	}
	return q.active == c && !c.released
}

func (c *consumer) hold(entries []*entry, now time.Time) []*transport.Delivery {
	deliveries := make([]*transport.Delivery, len(entries))
	for i, e := range entries {
		deliveries[i] = c.newLease(e, now)
	}
	return deliveries
}

// disconnect gives up c's leases and its place.
func (c *consumer) disconnect(now time.Time) {
	for len(c.leases) > 0 {
		l := c.leases[len(c.leases)-1]
		l.lost.Store(true)
		c.q.takeBack(l.entry, now)
	}
	if c.q.active == c {
		c.q.active = nil
	}
	c.q.wake()
}

func (c *consumer) Close(context.Context) error {
	now := c.q.lock()
	defer c.q.mu.Unlock()
	c.closed = true
	c.disconnect(now)
	delete(c.q.consumers, c)
	return nil
}

// check is usable for callers that do not hold the lock.
func (c *consumer) check(ctx context.Context) error {
	c.q.mu.Lock()
	defer c.q.mu.Unlock()
	return c.usable(ctx)
}

func (c *consumer) Depth(ctx context.Context) (transport.Depth, error) {
	if err := c.check(ctx); err != nil {
		return transport.Depth{}, err
	}
	return c.q.depth(), nil
}

func (c *consumer) Send(ctx context.Context, messages ...transport.Message) error {
	if err := c.check(ctx); err != nil {
		return err
	}
	c.q.send(messages)
	return nil
}
