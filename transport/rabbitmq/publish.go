package rabbitmq

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// maxUnconfirmed bounds the messages on their way, and so the returns that can
// be waiting: the client discards a return that it cannot hand over.
const maxUnconfirmed = 1024

var (
	errUnroutable = errors.New("no such queue")
	errBlocked    = errors.New("RabbitMQ has a memory or disk alarm and takes no messages")
	errRejected   = errors.New("RabbitMQ refused the message; the queue may be full")
)

// parcel is one message on its way to one queue.
type parcel struct {
	queue   string
	message amqp.Publishing

	confirm  *amqp.DeferredConfirmation
	returned bool
	done     chan struct{}
	err      error
}

func newParcel(queue string, message amqp.Publishing) *parcel {
	return &parcel{queue: queue, message: message, done: make(chan struct{})}
}

// wait returns nil once the parcel is confirmed and routed.
func (p *parcel) wait(ctx context.Context) error {
	select {
	case <-p.done:
		return p.err
	case <-ctx.Done():
		return ctx.Err()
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
	if o.blocked.Load() {
		return errBlocked
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case o.parcels <- parcel:
		return nil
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
	if err := trial.post(ctx, parcel); err != nil {
		return true, err
	}
	select {
	case <-parcel.done:
	case <-trial.outbox.Load().alarmed: // the answer would wait for the alarm to clear
		return true, nil
	case <-ctx.Done():
		return false, errClosed
	}
	if errors.Is(parcel.err, errors.ErrUnsupported) {
		return false, nil
	}
	if errors.Is(parcel.err, errUnroutable) {
		return true, nil
	}
	return true, parcel.err
}

func (p *publisher) close(ctx context.Context) {
	c := p.link.current()
	if o := p.outbox.Load(); o != nil && o.blocked.Load() {
		c.abort()
	} else if c != nil {
		c.close(ctx)
	}
}

// outbox is a channel in confirm mode. One goroutine writes, so that callers
// never block on the socket, and another resolves parcels in the same order.
type outbox struct {
	conn    *conn
	ch      *amqp.Channel
	parcels chan *parcel
	sent    chan *parcel
	returns chan amqp.Return
	blocked atomic.Bool
	alarmed signal
	ended   chan struct{} // closed with cause set
	cause   error

	mu          sync.Mutex
	unconfirmed map[*parcel]struct{}
}

func openOutbox(c *conn) (*outbox, error) {
	o := &outbox{
		conn:        c,
		parcels:     make(chan *parcel),
		sent:        make(chan *parcel, maxUnconfirmed-2), // each goroutine holds one more
		alarmed:     newSignal(),
		ended:       make(chan struct{}),
		unconfirmed: map[*parcel]struct{}{},
	}
	err := c.bounded(func() (err error) {
		if o.ch, err = c.Channel(); err != nil {
			return err
		}
		return o.ch.Confirm(false)
	})
	if err != nil {
		return nil, err
	}
	o.returns = o.ch.NotifyReturn(make(chan amqp.Return, maxUnconfirmed))
	go o.watch(o.ch.NotifyClose(make(chan *amqp.Error, 1)), c.NotifyBlocked(make(chan amqp.Blocking, 4)))
	go o.write()
	go o.collect()
	return o, nil
}

func (o *outbox) watch(closed <-chan *amqp.Error, alarms <-chan amqp.Blocking) {
	for {
		select {
		case alarm := <-alarms:
			if o.blocked.Store(alarm.Active); alarm.Active {
				o.alarmed.raise()
			}
		case reason := <-closed:
			o.cause = amqp.ErrClosed
			if reason != nil {
				o.cause = reason
			}
			// A listener for alarms cannot be removed, so the connection goes with its channel.
			o.conn.close(context.Background())
			close(o.ended)
			return
		}
	}
}

func (o *outbox) write() {
	defer close(o.sent)
	for {
		select {
		case p := <-o.parcels:
			o.mu.Lock()
			o.unconfirmed[p] = struct{}{}
			o.mu.Unlock()
			// Parcels are checked beforehand, so a failure here is the link's.
			p.confirm, _ = o.ch.PublishWithDeferredConfirm("", p.queue, true, false, p.message)
			o.sent <- p
		case <-o.ended:
			return
		}
	}
}

func (o *outbox) collect() {
	patience := time.NewTimer(replyTimeout)
	defer patience.Stop()
	for p := range o.sent {
		confirmed := p.confirm != nil && o.awaitConfirm(p.confirm, patience)
		o.markReturned(p)
		switch {
		case p.returned:
			p.resolve(errUnroutable)
		case confirmed:
			p.resolve(nil)
		case p.confirm != nil && !o.ch.IsClosed():
			p.resolve(errRejected)
		default:
			if !o.ch.IsClosed() {
				o.conn.abort()
			}
			<-o.ended
			p.resolve(o.cause)
		}
	}
}

// awaitConfirm outwaits an alarm, because giving up would only send the message twice.
func (o *outbox) awaitConfirm(confirm *amqp.DeferredConfirmation, patience *time.Timer) bool {
	for {
		patience.Reset(replyTimeout)
		select {
		case <-confirm.Done():
			return confirm.Acked()
		case <-patience.C:
			if !o.blocked.Load() {
				o.conn.abort()
			}
		}
	}
}

// markReturned applies every return so far, which includes that of confirmed
// if it has one, and then forgets confirmed. A return has no sequence number,
// so it marks each parcel that it could be: at worst a twin is sent twice.
func (o *outbox) markReturned(confirmed *parcel) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for len(o.returns) > 0 {
		r := <-o.returns
		for p := range o.unconfirmed {
			if p.queue == r.RoutingKey && p.message.MessageId == r.MessageId && bytes.Equal(p.message.Body, r.Body) {
				p.returned = true
			}
		}
	}
	delete(o.unconfirmed, confirmed)
}
