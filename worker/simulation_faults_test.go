package worker_test

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/worker"
)

var errLinkDown = errors.New("link down")

// link is a process's network to one server.
type link struct {
	*simulation
	downUntil atomic.Int64
}

func (l *link) fail(d time.Duration) { l.downUntil.Store(time.Now().Add(d).UnixNano()) }

func (l *link) down() bool { return time.Now().UnixNano() < l.downUntil.Load() }

// call takes a round trip. An outage may lose the request, or only its reply.
func (l *link) call(request func() error) error {
	if time.Sleep(time.Duration(l.roll(10)) * time.Millisecond); l.down() {
		return errLinkDown
	}
	err := request()
	if time.Sleep(time.Duration(l.roll(10)) * time.Millisecond); l.down() {
		return errLinkDown
	}
	return err
}

// process is a worker that can be killed. It is its own broker, so as to come
// between the worker and the real one.
type process struct {
	*simulation
	worker                *worker.Worker
	brokerLink, storeLink *link
	alive                 context.Context
	die, drain            context.CancelFunc
	diedAt                time.Time
	queue                 atomic.Pointer[linkedQueue]
}

func (p *process) kill() {
	p.mu.Lock()
	p.diedAt = time.Now()
	p.die()
	p.mu.Unlock()
	p.brokerLink.fail(time.Hour)
	p.storeLink.fail(time.Hour)
	if q := p.queue.Load(); q != nil {
		_ = q.Close(context.Background()) // as the kernel closes its socket
	}
}

func (p *process) update(c worker.Consumer) {
	if err := p.worker.Update(configOf(c)); err != nil {
		p.Error(err)
	}
}

func (p *process) Open(ctx context.Context, opts transport.Options) (transport.Queue, error) {
	queue, err := p.broker.Open(ctx, opts)
	linked := &linkedQueue{queue, p.brokerLink}
	p.queue.Store(linked)
	return linked, err
}

type linkedQueue struct {
	transport.Queue
	link *link
}

func (q *linkedQueue) Receive(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	if q.link.down() {
		return nil, errLinkDown
	}
	deliveries, err := q.Queue.Receive(ctx, limit)
	time.Sleep(time.Duration(q.link.roll(10)) * time.Millisecond)
	for _, d := range deliveries {
		if q.link.ackEarly {
			_ = d.Ack(ctx)
		}
		d.Receipt = linkedReceipt{d.Receipt, q.link}
	}
	return deliveries, err
}

type linkedReceipt struct {
	transport.Receipt
	link *link
}

func (r linkedReceipt) Extend(ctx context.Context) (expires time.Time, err error) {
	err = r.link.call(func() (err error) {
		expires, err = r.Receipt.Extend(ctx)
		return err
	})
	return expires, err
}

func (r linkedReceipt) Ack(ctx context.Context) error {
	return r.link.call(func() error { return r.Receipt.Ack(ctx) })
}

func (r linkedReceipt) Release(ctx context.Context, h transport.History) error {
	return r.link.call(func() error { return r.Receipt.Release(ctx, h) })
}

func (r linkedReceipt) Retry(ctx context.Context, delay time.Duration, h transport.History) error {
	return r.link.call(func() error { return r.Receipt.Retry(ctx, delay, h) })
}

func (r linkedReceipt) DeadLetter(ctx context.Context, f transport.Failure) error {
	return r.link.call(func() error { return r.Receipt.DeadLetter(ctx, f) })
}

type linkedStore struct {
	idempotency.Store
	link *link
}

func (s linkedStore) Check(context.Context) ([]string, error) {
	return nil, s.link.call(func() error { return nil })
}

func (s linkedStore) Claim(ctx context.Context, claims []idempotency.Claim) (records []idempotency.Record, err error) {
	err = s.link.call(func() (err error) {
		records, err = s.Store.Claim(ctx, claims)
		return err
	})
	for i, record := range records {
		if s.link.unfenced && record.State == idempotency.Busy {
			records[i].State = idempotency.Claimed
		}
	}
	return records, err
}

func (s linkedStore) Renew(ctx context.Context, claims []idempotency.Claim) (held []bool, err error) {
	err = s.link.call(func() (err error) {
		held, err = s.Store.Renew(ctx, claims)
		return err
	})
	return held, err
}

func (s linkedStore) Complete(ctx context.Context, claims []idempotency.Claim) (done []bool, err error) {
	err = s.link.call(func() (err error) {
		done, err = s.Store.Complete(ctx, claims)
		s.link.mu.Lock()
		defer s.link.mu.Unlock()
		for i := range done {
			if _, known := s.link.ledger.Recorded[claims[i].Key]; done[i] && !known {
				s.link.ledger.Recorded[claims[i].Key] = time.Now()
			}
		}
		return err
	})
	return done, err
}

func (s linkedStore) Release(ctx context.Context, claims []idempotency.Claim) error {
	return s.link.call(func() error { return s.Store.Release(ctx, claims) })
}
