package rabbitmq

import (
	"bytes"
	"context"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// maxUnconfirmed bounds the messages on their way, and so the returns that can
// be waiting: the client discards a return that it cannot hand over.
const maxUnconfirmed = 1024

// outbox is a channel in confirm mode. One goroutine writes, so that callers
// never block on the socket, and another resolves parcels in the same order.
type outbox struct {
	conn    *conn
	ch      *amqp.Channel
	parcels chan *parcel
	sent    chan *parcel
	returns chan amqp.Return
	alarmed atomic.Pointer[chan struct{}]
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
	o.alarmed.Store(new(make(chan struct{})))
	o.returns = o.ch.NotifyReturn(make(chan amqp.Return, maxUnconfirmed))
	go o.watch(o.ch.NotifyClose(make(chan *amqp.Error, 1)), c.NotifyBlocked(make(chan amqp.Blocking, 4)))
	go o.write()
	go o.collect()
	return o, nil
}

// alarm returns a channel that is closed while the broker blocks the connection.
func (o *outbox) alarm() <-chan struct{} { return *o.alarmed.Load() }

func (o *outbox) blocked() bool {
	select {
	case <-o.alarm():
		return true
	default:
		return false
	}
}

func (o *outbox) watch(closed <-chan *amqp.Error, alarms <-chan amqp.Blocking) {
	for {
		select {
		case alarm := <-alarms:
			if alarm.Active && !o.blocked() {
				close(*o.alarmed.Load())
			} else if !alarm.Active && o.blocked() {
				o.alarmed.Store(new(make(chan struct{})))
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
			if !o.blocked() {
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
