package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/transport"
)

// receipt is a delivery with all it needs to be settled, in one allocation.
type receipt struct {
	delivery transport.Delivery
	message  amqp.Delivery
	entry    entry
	q        *queue
	ch       *channel
	ordered  *feed // set on an exclusive queue

	// unanswered is a copy that a call stopped waiting for. The next call for
	// the same purpose waits for it again instead of sending a second.
	unanswered *parcel
	purpose    string
}

func (q *queue) newReceipt(ch *channel, m *amqp.Delivery) *receipt {
	r := &receipt{message: *m, q: q, ch: ch}
	r.delivery = transport.Delivery{
		Receipt:  r,
		ID:       m.MessageId,
		Body:     m.Body,
		SentAt:   m.Timestamp,
		Receives: receives(m),
		Ceiling:  time.Now().Add(q.consumerTimeout),
	}
	if history, ok := m.Headers[transport.HeaderHistory].(string); ok {
		r.delivery.History = transport.ParseHistory(history)
		r.delivery.SentAt = r.delivery.History.NotBefore // a copy's timestamp is the original's
	}
	if dropped, ok := m.Headers[headerDropped].(string); ok {
		r.delivery.Unreadable = fmt.Errorf("its headers are too many or too large for AMQP 0-9-1, so %.20s were left out", dropped)
	}
	return r
}

// Header implements [transport.Receipt].
func (r *receipt) Header(name string) string { return header(&r.message, name) }

// Native implements [transport.Receipt] with an [amqp.Delivery].
func (r *receipt) Native() any { return detach(r.message) }

// Lost implements [transport.Receipt].
func (r *receipt) Lost() bool { return r.ch.IsClosed() }

// Extend implements [transport.Receipt]. A lease lasts as long as its channel.
func (r *receipt) Extend(context.Context) (time.Time, error) {
	if r.Lost() {
		return time.Time{}, transport.ErrLeaseLost
	}
	return time.Time{}, nil
}

// Ack implements [transport.Receipt].
func (r *receipt) Ack(context.Context) error {
	err := r.ch.settle(&r.entry, acked)
	if err == nil && r.ordered != nil {
		r.ordered.settled(false)
	}
	return err
}

// Release implements [transport.Receipt].
func (r *receipt) Release(context.Context, transport.History) error {
	if r.ordered == nil || r.Lost() {
		return r.ch.settle(&r.entry, requeued)
	}
	r.ordered.settled(true)
	return nil
}

// Retry implements [transport.Receipt].
func (r *receipt) Retry(ctx context.Context, delay time.Duration, h transport.History) error {
	to := target{name: r.q.name}
	if delay > 0 {
		if len(r.q.helpers.rungs) == 0 {
			return fmt.Errorf("%w: the login can use no retry queue", errors.ErrUnsupported)
		}
		to = r.q.retryTarget(roundUp(r.q.helpers.rungs, delay))
	}
	return r.requeue(ctx, "retry", to, h)
}

func (r *receipt) requeue(ctx context.Context, purpose string, to target, h transport.History) error {
	out := copyOf(&r.message, r.q.name)
	out.Headers[transport.HeaderHistory] = h.String()
	if err := r.q.checkFit(&out, deathRoom); err != nil {
		return fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
	}
	return r.move(ctx, purpose, to, out)
}

// DeadLetter implements [transport.Receipt].
func (r *receipt) DeadLetter(ctx context.Context, f transport.Failure) error {
	out, err := r.q.letterOf(&r.message, f)
	if err != nil {
		return fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
	}
	return r.move(ctx, "dead letter", r.q.deadLetterTarget(), out)
}

// move acks the delivery once its copy is confirmed and routed.
func (r *receipt) move(ctx context.Context, purpose string, to target, out amqp.Publishing) error {
	if !r.q.helpers.mayPublish {
		return fmt.Errorf("%w: the login lacks the write right on amq.default", errors.ErrUnsupported)
	}
	if r.purpose != purpose {
		r.unanswered, r.purpose = nil, purpose
	}
	err := r.send(ctx, to, out)
	if errors.Is(err, errUnroutable) && to.args != nil {
		if _, known := r.q.helpers.ready.LoadAndDelete(to.name); known {
			r.q.log.Warn("a helper queue was deleted, with any messages in it", "queue", to.name)
		}
		err = r.send(ctx, to, out)
	}
	if err == nil {
		return r.Ack(ctx)
	}
	if r.Lost() {
		return transport.ErrLeaseLost
	}
	return err
}

func (r *receipt) send(ctx context.Context, to target, out amqp.Publishing) error {
	if r.Lost() {
		return transport.ErrLeaseLost
	}
	if r.unanswered == nil {
		if err := r.q.prepare(ctx, to); err != nil {
			return err
		}
		p := newParcel(to.name, out)
		if err := r.q.publishing.post(ctx, p); err != nil {
			return err
		}
		r.unanswered = p
	}
	resolved, err := r.unanswered.wait(ctx)
	if resolved {
		r.unanswered = nil
	}
	return err
}
