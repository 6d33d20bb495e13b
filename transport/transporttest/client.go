package transporttest

import (
	"context"
	"slices"
	"time"

	"github.com/drover/drover/transport"
)

// prefetch is more than any check holds at once.
const prefetch = 8

// client is an open queue. A Receive may outlive its context, so one that a
// check stops waiting for is left running, and its result serves the next wait.
type client struct {
	transport.Queue
	r       *rig
	pending chan received // while a Receive is under way
	ctx     context.Context
	cancel  context.CancelFunc
	closed  bool
}

type received struct {
	deliveries []*transport.Delivery
	limit      int
	err        error
}

func (r *rig) tryOpen(opts transport.Options) (*client, error) {
	// The queue must outlive the context that opened it.
	ctx, cancel := context.WithCancel(r.ctx())
	defer cancel()
	queue, err := r.broker.Open(ctx, opts)
	if err != nil {
		return nil, err
	}
	c := &client{Queue: queue, r: r}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	r.Cleanup(c.close)
	return c, nil
}

func (r *rig) open(opts transport.Options) *client {
	r.Helper()
	c, err := r.tryOpen(opts)
	r.must("Open", err)
	return c
}

// worker opens the queue to consume from it.
func (r *rig) worker() *client {
	r.Helper()
	return r.open(r.opts).prefetch(prefetch)
}

// tool opens the queue as the command line does.
func (r *rig) tool() *client {
	r.Helper()
	opts := r.opts
	opts.Passive = true
	return r.open(opts)
}

func (c *client) prefetch(n int) *client {
	c.r.Helper()
	if p, ok := c.Queue.(transport.Prefetcher); ok {
		c.r.must("Prefetch", p.Prefetch(c.r.ctx(), n))
	}
	return c
}

func (c *client) close() {
	if c.closed {
		return
	}
	c.closed = true
	c.cancel()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if err := c.Close(ctx); err != nil {
		c.r.Errorf("Close: %v", err)
	}
	if c.pending == nil {
		return
	}
	select {
	case <-c.pending:
	case <-time.After(patience / 3): // less than a long poll
		c.r.Errorf("Receive outlived both its context and Close")
	}
}

// receive starts a Receive unless one is under way, and waits for a while.
func (c *client) receive(limit int, wait time.Duration) (result received, returned bool) {
	if c.pending == nil {
		pending := make(chan received, 1)
		c.pending = pending
		go func() {
			deliveries, err := c.Receive(c.ctx, limit)
			pending <- received{deliveries, limit, err}
		}()
	}
	select {
	case result = <-c.pending:
		c.pending = nil
		return result, true
	case <-time.After(wait):
		return received{}, false
	}
}

// next returns the next deliveries, or none once the deadline has passed.
func (c *client) next(limit int, deadline time.Time) []*transport.Delivery {
	c.r.Helper()
	for time.Now().Before(deadline) {
		result, _ := c.receive(limit, time.Until(deadline))
		c.r.must("Receive", result.err)
		if n := len(result.deliveries); n > min(result.limit, c.Info().MaxBatch) {
			c.r.Fatalf("Receive returned %d messages, with a limit of %d and a MaxBatch of %d", n, result.limit, c.Info().MaxBatch)
		}
		if len(result.deliveries) > 0 {
			return result.deliveries
		}
		time.Sleep(time.Millisecond)
	}
	return nil
}

// take receives n messages and holds them.
func (c *client) take(n int) []*transport.Delivery {
	c.r.Helper()
	var held []*transport.Delivery
	for deadline := time.Now().Add(patience); len(held) < n; {
		more := c.next(n-len(held), deadline)
		if len(more) == 0 {
			c.r.Fatalf("received %q in %v, want %d messages", ids(held), patience, n)
		}
		held = append(held, more...)
	}
	return held
}

// expect receives the messages with these IDs, in this order.
func (c *client) expect(want ...string) []*transport.Delivery {
	c.r.Helper()
	held := c.take(len(want))
	if got := ids(held); !slices.Equal(got, want) {
		c.r.Fatalf("received %q, want %q", got, want)
	}
	return held
}

// one receives a message that [rig.send] sent, and checks that it is intact.
func (c *client) one(id string) *transport.Delivery {
	c.r.Helper()
	d := c.expect(id)[0]
	c.r.intact(d, message(id))
	return d
}

// quiet checks that nothing arrives for a while.
func (c *client) quiet(wait time.Duration, when string) {
	c.r.Helper()
	if got := c.next(1, time.Now().Add(wait)); len(got) > 0 {
		c.r.Fatalf("received %q %s", ids(got), when)
	}
}

// answer makes a first Receive, which must not wait for messages.
func (c *client) answer() received {
	c.r.Helper()
	result, returned := c.receive(1, patience/3)
	if !returned {
		c.r.Fatalf("the first Receive waited for a message; it must return once the broker has answered")
	}
	return result
}

func ids(deliveries []*transport.Delivery) []string {
	ids := make([]string, len(deliveries))
	for i, d := range deliveries {
		ids[i] = d.ID
	}
	return ids
}

// as returns c as an optional interface, or skips the check.
func as[T any](c *client) T {
	c.r.Helper()
	optional, ok := c.Queue.(T)
	if !ok {
		c.r.Skip("the queue does not have this optional interface")
	}
	return optional
}
