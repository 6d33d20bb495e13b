package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/transport"
)

// suspects is the channel that QUEUE.suspect is read on.
type suspects struct {
	getting sync.Mutex
	channel atomic.Pointer[channel]
	denied  atomic.Bool
	// taken waits to be returned: by the next call, if its own has given up.
	taken atomic.Pointer[receipt]
}

// Isolate implements [transport.Isolator].
func (q *queue) Isolate(ctx context.Context, d *transport.Delivery, h transport.History) error {
	r, ok := d.Receipt.(*receipt)
	if !ok || q.suspects.denied.Load() {
		return fmt.Errorf("%w: the login may not read %q, or the delivery is another broker's", errors.ErrUnsupported, q.name+suspectSuffix)
	}
	return r.requeue(ctx, "suspect", q.suspectTarget(), h)
}

// NextIsolated implements [transport.Isolator].
func (q *queue) NextIsolated(ctx context.Context) (*transport.Delivery, error) {
	if _, err := use(ctx, &q.consuming, func(c *conn) (struct{}, error) { return struct{}{}, q.getSuspect(c) }); err != nil {
		return nil, err
	}
	if r := q.suspects.taken.Swap(nil); r != nil {
		return &r.delivery, nil
	}
	return nil, nil
}

func (q *queue) getSuspect(c *conn) (err error) {
	s, from := &q.suspects, q.suspectTarget()
	s.getting.Lock()
	defer s.getting.Unlock()
	if r := s.taken.Load(); s.denied.Load() || r != nil && !r.Lost() {
		return nil
	}
	s.taken.Store(nil)
	// Another worker may have declared the queue, even if this one may not.
	if _, ready := q.helpers.ready.Load(from.name); !ready && q.count(c, from.name) <= 0 {
		return nil
	}
	ch := s.channel.Load()
	if ch == nil || ch.IsClosed() {
		if ch, err = openChannel(c); err != nil {
			return err
		}
		s.channel.Store(ch)
	}
	err = ch.ask(func() error {
		ch.flush(everything) // a suspect that was just released is next
		message, found, err := ch.Get(from.name, false)
		if found {
			if r := q.newReceipt(ch, &message); ch.track(&r.entry, message.DeliveryTag) {
				s.taken.Store(r)
			}
		}
		return err
	})
	switch {
	case absent(err):
		q.helpers.ready.Delete(from.name)
	case refusal(err) == amqp.AccessRefused:
		s.denied.Store(true)
		q.log.Warn("messages that may have crashed a worker cannot be set apart; grant the login the read right", "queue", from.name)
	default:
		return err
	}
	return nil
}
