package rabbitmq

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

var (
	errUnroutable = errors.New("no such queue")
	errBlocked    = errors.New("RabbitMQ has a memory or disk alarm and takes no messages")
	errRejected   = errors.New("RabbitMQ refused the message; the queue may be full")
)

// parcel is one message on its way to one queue.
type parcel struct {
	queue   string
	message amqp.Publishing

	outbox   *outbox
	confirm  *amqp.DeferredConfirmation
	returned bool
	done     chan struct{}
	err      error
}

func newParcel(queue string, message amqp.Publishing) *parcel {
	return &parcel{queue: queue, message: message, done: make(chan struct{})}
}

// wait returns nil once the parcel is confirmed and routed. Unless resolved
// is true, the parcel may yet arrive.
func (p *parcel) wait(ctx context.Context) (resolved bool, err error) {
	select {
	case <-p.done:
		return true, p.err
	default:
	}
	select {
	case <-p.done:
		return true, p.err
	case <-p.outbox.alarm():
		return false, errBlocked
	case <-time.After(2 * replyTimeout):
		return false, errSilent
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

func (p *parcel) resolve(err error) {
	if refusal(err) == amqp.AccessRefused {
		err = fmt.Errorf("%w: the login needs the write right on amq.default: %w", errors.ErrUnsupported, err)
	}
	if err != nil {
		p.err = fmt.Errorf("publish to %q: %w", p.queue, err)
	}
	close(p.done)
}

// publisher sends parcels in order on a connection of its own, made on first use.
type publisher struct {
	link    link
	opening sync.Mutex
	outbox  atomic.Pointer[outbox]
}

// post starts a parcel on its way. After nil, the parcel will be resolved.
func (p *publisher) post(ctx context.Context, parcel *parcel) (err error) {
	o := p.outbox.Load()
	if o == nil || o.ch.IsClosed() {
		if o, err = use(ctx, &p.link, p.open); err != nil {
			return err
		}
	}
	if o.blocked() {
		return errBlocked
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	parcel.outbox = o
	select {
	case o.parcels <- parcel:
		return nil
	case <-o.alarm():
		return errBlocked
	case <-time.After(2 * replyTimeout):
		return errSilent
	case <-o.ended:
		return o.cause
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *publisher) open(c *conn) (*outbox, error) {
	p.opening.Lock()
	defer p.opening.Unlock()
	if o := p.outbox.Load(); o != nil && !o.ch.IsClosed() {
		return o, nil
	}
	o, err := openOutbox(c)
	if err == nil {
		p.outbox.Store(o)
	}
	return o, err
}

// probe learns whether the login may publish, by sending a message that no
// queue takes. It leaves no connection open.
func (p *publisher) probe() (allowed bool, err error) {
	trial := publisher{link: link{dial: p.link.dial, life: p.link.life}}
	ctx := p.link.life
	defer trial.close(ctx)
	parcel := newParcel("drover.probe."+rand.Text(), amqp.Publishing{})
	if err = trial.post(ctx, parcel); err == nil {
		_, err = parcel.wait(ctx)
	}
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		return false, nil
	case errors.Is(err, errUnroutable), errors.Is(err, errBlocked): // an alarm must not keep a worker from starting
		return true, nil
	}
	return true, err
}

func (p *publisher) close(ctx context.Context) {
	c := p.link.current()
	if o := p.outbox.Load(); o != nil && o.blocked() {
		c.abort()
	} else if c != nil {
		c.close(ctx)
	}
}
