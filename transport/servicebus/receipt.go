package servicebus

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/drover/drover/transport"
)

const (
	// replyTimeout bounds a settlement or renewal. It must stay under 3.2 s,
	// the soonest that the SDK repeats a refused settlement, because the repeat
	// sends nothing and reports success.
	replyTimeout = 3 * time.Second
	// maxLock is the longest lock that Azure grants.
	maxLock = 5 * time.Minute
	// assumedLock is what a new lock is taken to last when the local clock is
	// so far ahead that it seems over. Azure's shortest is five seconds.
	assumedLock = 2 * time.Second
)

// expiry puts the broker's lock time on the local clock. A tenth is given up,
// in case that clock is behind.
func expiry(lockedUntil *time.Time) time.Time {
	now := time.Now()
	if lockedUntil == nil {
		return now
	}
	return now.Add(min(lockedUntil.Sub(now), maxLock) / 10 * 9)
}

// renewedExpiry is expiry for a lock that has only just been granted.
func renewedExpiry(lockedUntil time.Time) time.Time {
	if time.Until(lockedUntil) <= 0 {
		return time.Now().Add(assumedLock)
	}
	return expiry(&lockedUntil)
}

// outcome is how a delivery ended.
type outcome int

const (
	settled outcome = iota
	released
	lost
)

// holder is the link or session that a message is locked to.
type holder interface {
	CompleteMessage(context.Context, *azservicebus.ReceivedMessage, *azservicebus.CompleteMessageOptions) error
	AbandonMessage(context.Context, *azservicebus.ReceivedMessage, *azservicebus.AbandonMessageOptions) error
	DeadLetterMessage(context.Context, *azservicebus.ReceivedMessage, *azservicebus.DeadLetterOptions) error
	renew(context.Context, *azservicebus.ReceivedMessage) (time.Time, error)
	// letGo is called once for each delivery that ends.
	letGo(outcome)
}

type receipt struct {
	delivery transport.Delivery
	q        *queue
	holder   holder
	life     lifetime
	message  *azservicebus.ReceivedMessage

	expires time.Time
	// tried says that a settlement went out on the link, where it cannot be repeated.
	tried bool
	// copiedTo is the queue that has a confirmed copy.
	copiedTo string
	finished bool
}

func (q *queue) newReceipt(h holder, life lifetime, m *azservicebus.ReceivedMessage, expires time.Time) *receipt {
	r := &receipt{q: q, holder: h, life: life, message: m, expires: expires}
	d := &r.delivery
	d.Receipt, d.Expires = r, expires
	d.ID = firstID(m)
	d.Body, d.Unreadable = body(m)
	d.Receives = max(int(m.DeliveryCount), 1)
	d.History = transport.ParseHistory(r.Header(transport.HeaderHistory))
	if m.EnqueuedTime != nil {
		d.SentAt = *m.EnqueuedTime
	}
	if q.info.Grouped && m.SessionID != nil {
		d.Group = *m.SessionID
	}
	return r
}

func (r *receipt) Header(name string) string { return header(r.message, name) }

// Native returns an *azservicebus.ReceivedMessage.
func (r *receipt) Native() any { return detached(r.message) }

func (r *receipt) Lost() bool { return r.life.ended() }

func (r *receipt) Extend(ctx context.Context) (time.Time, error) {
	request, cancel := r.life.bound(ctx, replyTimeout)
	defer cancel()
	if r.Lost() {
		return time.Time{}, r.failed(errConnectionLost)
	}
	expires, err := r.holder.renew(request, r.message)
	if err != nil {
		return time.Time{}, r.failed(err)
	}
	r.expires = expires
	return expires, nil
}

// confirmLease asks the broker about a lease that seems to be over.
func (r *receipt) confirmLease(ctx context.Context) error {
	if time.Now().Before(r.expires) && !r.Lost() {
		return nil
	}
	_, err := r.Extend(ctx)
	return err
}

func (r *receipt) Ack(ctx context.Context) error {
	return r.settle(ctx, settled, func(ctx context.Context, m *azservicebus.ReceivedMessage) error {
		return r.holder.CompleteMessage(ctx, m, nil)
	})
}

func (r *receipt) Release(ctx context.Context, h transport.History) error {
	options := &azservicebus.AbandonMessageOptions{}
	if note := h.String(); note != r.delivery.History.String() {
		options.PropertiesToModify = fitting(r.message, map[string]string{transport.HeaderHistory: note})
	}
	return r.settle(ctx, released, func(ctx context.Context, m *azservicebus.ReceivedMessage) error {
		return r.holder.AbandonMessage(ctx, m, options)
	})
}

func (r *receipt) Retry(ctx context.Context, delay time.Duration, h transport.History) error {
	if r.q.info.Retry == transport.RetryUnsupported {
		return errors.ErrUnsupported
	}
	out := duplicate(r.message)
	out.ApplicationProperties[transport.HeaderHistory] = h.String()
	if delay > 0 {
		// The wire keeps whole milliseconds, and a retry is never early.
		out.MessageAnnotations[annotationSchedule] = time.Now().Add(delay).Add(time.Millisecond)
	}
	return r.move(ctx, r.q.entity.name, out)
}

func (r *receipt) DeadLetter(ctx context.Context, f transport.Failure) error {
	if r.q.deadLetter != "" {
		out := duplicate(r.message)
		for name, value := range f.Headers() {
			out.ApplicationProperties[name] = value
		}
		// A copy that is refused until someone steps in leaves the sub-queue, which is always there.
		err := r.move(ctx, r.q.deadLetter, out)
		refused := errors.Is(err, errors.ErrUnsupported) || isFull(err) || isDisabled(err)
		if !refused || r.copiedTo == r.q.deadLetter {
			return err
		}
	}
	options := deadLetterOptions(r.message, f)
	return r.settle(ctx, settled, func(ctx context.Context, m *azservicebus.ReceivedMessage) error {
		return r.holder.DeadLetterMessage(ctx, m, options)
	})
}

// move completes the message once a queue has confirmed its copy.
func (r *receipt) move(ctx context.Context, to string, out *azservicebus.AMQPAnnotatedMessage) error {
	if r.copiedTo != to {
		if err := r.confirmLease(ctx); err != nil {
			return err
		}
		if err := r.q.send(ctx, to, out); err != nil {
			return err
		}
		r.copiedTo = to
	}
	return r.Ack(ctx)
}

type settlement func(context.Context, *azservicebus.ReceivedMessage) error

// settle returns nil only on the broker's word. A settlement that fails on
// the link leaves no trace of why, and any repeat there would report success.
// So a renewal finds out whether the lock still holds, and all repeats go by
// lock token over the management link, which always asks the broker.
func (r *receipt) settle(ctx context.Context, o outcome, call settlement) error {
	if r.Lost() {
		return r.failed(errConnectionLost)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if !r.tried {
		if err := r.confirmLease(ctx); errors.Is(err, transport.ErrLeaseLost) {
			return err
		}
		r.tried = true
		err := r.ask(ctx, call, r.message)
		if err == nil {
			r.finish(o)
			return nil
		}
		if err = r.failed(err); r.finished || ctx.Err() != nil {
			return err
		}
	}
	if _, err := r.Extend(ctx); err != nil {
		return err
	}
	if err := r.ask(ctx, call, &azservicebus.ReceivedMessage{LockToken: r.message.LockToken}); err != nil {
		return r.failed(err)
	}
	r.finish(o)
	return nil
}

func (r *receipt) ask(ctx context.Context, call settlement, m *azservicebus.ReceivedMessage) error {
	start := time.Now()
	ctx, cancel := r.life.bound(ctx, replyTimeout)
	defer cancel()
	err := call(ctx, m)
	if err == nil && time.Since(start) > replyTimeout {
		return context.DeadlineExceeded // the process was paused, so the SDK may have repeated it
	}
	return err
}

// failed says whether an error means that the lease is lost.
func (r *receipt) failed(err error) error {
	if hasCode(err, azservicebus.CodeConnectionLost) {
		r.life.end()
	} else if errors.Is(err, context.DeadlineExceeded) {
		r.q.doubt(r.life.conn)
	}
	if !r.Lost() && !hasCode(err, azservicebus.CodeLockLost) {
		return err
	}
	r.finish(lost)
	return fmt.Errorf("%w: %w", transport.ErrLeaseLost, err)
}

func (r *receipt) finish(o outcome) {
	if !r.finished {
		r.finished = true
		r.holder.letGo(o)
	}
}
