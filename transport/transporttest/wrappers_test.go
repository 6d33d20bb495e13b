package transporttest

import (
	"context"
	"sync"
	"time"

	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/memory"
)

// flaw changes one thing about the memory broker. Each hook is optional.
type flaw struct {
	spec       memory.Spec
	options    func(*transport.Options)
	info       func(*transport.Info)
	limit      int // replaces Receive's
	delivery   func(*transport.Delivery)
	ack        func(transport.Receipt) error
	release    func(transport.Receipt) error
	retry      func(*time.Duration, *transport.History)
	extend     func(transport.Receipt) (time.Time, error)
	deadLetter func(transport.Receipt, transport.Failure) error
	sweep      func(*transport.Sweep)
	depth      func(*transport.Depth)
	prefetch   func(n int) int               // makes the queue a Prefetcher
	isolate    func(transport.Receipt) error // settles the original, and makes the queue an Isolator
}

type flawedBroker struct {
	*memory.Broker
	flaw
}

type fullQueue interface {
	transport.Queue
	transport.Measurer
	transport.Sender
	transport.Sweeper
}

func (b flawedBroker) Open(ctx context.Context, opts transport.Options) (transport.Queue, error) {
	if b.options != nil {
		b.options(&opts)
	}
	inner, err := b.Broker.Open(ctx, opts)
	if err != nil {
		return nil, err
	}
	q := &flawedQueue{fullQueue: inner.(fullQueue), flaw: b.flaw}
	switch {
	case b.prefetch != nil:
		return &pushQueue{flawedQueue: q}, nil
	case b.isolate != nil:
		side, err := b.Broker.Open(ctx, transport.Options{Queue: opts.Queue + ".side"})
		return &sideQueue{q, side.(fullQueue)}, err
	}
	return q, nil
}

type flawedQueue struct {
	fullQueue
	flaw
}

func (q *flawedQueue) Info() transport.Info {
	info := q.fullQueue.Info()
	if q.info != nil {
		q.info(&info)
	}
	return info
}

func (q *flawedQueue) Receive(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	deliveries, err := q.fullQueue.Receive(ctx, max(limit, q.limit))
	for _, d := range deliveries {
		d.Receipt = flawedReceipt{d.Receipt, q.flaw}
		if q.delivery != nil {
			q.delivery(d)
		}
	}
	return deliveries, err
}

func (q *flawedQueue) Sweep(ctx context.Context, s transport.Sweep) error {
	if q.sweep != nil {
		q.sweep(&s)
	}
	return q.fullQueue.Sweep(ctx, s)
}

func (q *flawedQueue) Depth(ctx context.Context) (transport.Depth, error) {
	depth, err := q.fullQueue.Depth(ctx)
	if q.depth != nil {
		q.depth(&depth)
	}
	return depth, err
}

type flawedReceipt struct {
	transport.Receipt
	flaw
}

func (r flawedReceipt) Ack(ctx context.Context) error {
	if r.ack != nil {
		return r.ack(r.Receipt)
	}
	return r.Receipt.Ack(ctx)
}

func (r flawedReceipt) Release(ctx context.Context, h transport.History) error {
	if r.release != nil {
		return r.release(r.Receipt)
	}
	return r.Receipt.Release(ctx, h)
}

func (r flawedReceipt) Retry(ctx context.Context, delay time.Duration, h transport.History) error {
	if r.retry != nil {
		r.retry(&delay, &h)
	}
	return r.Receipt.Retry(ctx, delay, h)
}

func (r flawedReceipt) Extend(ctx context.Context) (time.Time, error) {
	if r.extend != nil {
		return r.extend(r.Receipt)
	}
	return r.Receipt.Extend(ctx)
}

func (r flawedReceipt) DeadLetter(ctx context.Context, f transport.Failure) error {
	if r.deadLetter != nil {
		return r.deadLetter(r.Receipt, f)
	}
	return r.Receipt.DeadLetter(ctx, f)
}

// pushQueue receives only as far as Prefetch allows. Only an ack frees a place.
type pushQueue struct {
	*flawedQueue
	mu            sync.Mutex
	allowed, held int
}

func (q *pushQueue) Prefetch(_ context.Context, n int) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.allowed = q.prefetch(n)
	return nil
}

func (q *pushQueue) room(taken int) int {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.held += taken
	return q.allowed - q.held
}

func (q *pushQueue) Receive(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	deliveries, err := q.fullQueue.Receive(ctx, min(limit, q.room(0)))
	q.room(len(deliveries))
	for _, d := range deliveries {
		d.Receipt = flawedReceipt{d.Receipt, flaw{ack: func(r transport.Receipt) error {
			q.room(-1)
			return r.Ack(context.Background())
		}}}
	}
	return deliveries, err
}

// sideQueue isolates to a second queue. Its broker must be RetryUnsupported.
type sideQueue struct {
	*flawedQueue
	side fullQueue
}

func (q *sideQueue) Isolate(ctx context.Context, d *transport.Delivery, h transport.History) error {
	m := d.Native().(transport.Message)
	m.Headers[transport.HeaderHistory] = h.String()
	if err := q.side.Send(ctx, m); err != nil {
		return err
	}
	return q.isolate(d.Receipt)
}

func (q *sideQueue) NextIsolated(ctx context.Context) (*transport.Delivery, error) {
	if depth, err := q.side.Depth(ctx); depth.Ready == 0 {
		return nil, err
	}
	deliveries, err := q.side.Receive(ctx, 1)
	if err != nil {
		return nil, err
	}
	d := deliveries[0]
	d.History = transport.ParseHistory(d.Header(transport.HeaderHistory))
	return d, nil
}
