package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/internal/wait"
	"github.com/drover/drover/transport"
)

const maxWindow = math.MaxUint16

var errCancelled = errors.New("RabbitMQ cancelled the consumer: the queue was deleted, its node went down, or a delivery timed out")

// feed is the channel that the queue's messages are pushed on, with those that
// wait for Receive. It has at most one consumer at a time.
type feed struct {
	*channel
	arrived wait.Signal

	// The queue's steering lock guards these.
	consumer  *consumer
	consumers int
	resizes   uint64    // the Prefetch call that consumer answers
	alone     time.Time // when an exclusive queue last showed no other consumer

	cancelled atomic.Bool // by the broker

	inboxMu sync.Mutex
	inbox   []*transport.Delivery
	// These matter only to an exclusive queue.
	out       int  // deliveries that Receive handed out, less those settled
	rewinding bool // one was released
	gathering bool // the inbox is not yet in order
}

type consumer struct {
	tag      string
	window   int
	after    uint64 // its deliveries have higher tags
	stopping atomic.Bool
	drained  chan struct{}
}

// Receive implements [transport.Queue].
func (q *queue) Receive(ctx context.Context, limit int) (batch []*transport.Delivery, err error) {
	defer func() { q.flowing = err == nil }()
	for {
		f := q.feed.Load()
		if f != nil && f.IsClosed() {
			<-f.ended
			q.feed.CompareAndSwap(f, nil)
			return nil, q.explainLoss(f)
		}
		reviewDue := q.exclusive && ctx.Err() == nil && (time.Since(q.reviewed) >= reviewInterval || f != nil && f.rewound())
		if f != nil && !reviewDue {
			if batch = q.take(f, limit); len(batch) > 0 {
				return batch, nil
			}
		}
		if f == nil || !q.flowing || reviewDue {
			if err := q.steer(ctx, q.resume); err != nil {
				return nil, err
			}
			q.reviewed = time.Now()
			if !q.flowing {
				return nil, nil
			}
			continue
		}

		var review <-chan time.Time
		if q.exclusive {
			review = time.After(reviewInterval)
		}
		select {
		case <-f.arrived:
		case <-f.ended:
		case <-review:
		case <-ctx.Done():
			if batch = q.take(f, limit); len(batch) > 0 {
				return batch, nil
			}
			return nil, ctx.Err()
		}
	}
}

func (q *queue) explainLoss(f *feed) error {
	if f.cancelled.Load() {
		return errCancelled
	}
	return q.explain(f.cause)
}

// Prefetch implements [transport.Prefetcher].
func (q *queue) Prefetch(ctx context.Context, n int) error {
	q.window.Store(int64(min(max(n, 0), maxWindow)))
	q.resizes.Add(1)
	_ = q.steer(ctx, func() error {
		// A failure closes the feed, and Receive reports that.
		if f := q.feed.Load(); f != nil && !f.IsClosed() {
			_ = q.adjust(f)
		}
		return nil
	})
	return ctx.Err()
}

// steer runs one change to the feed at a time.
func (q *queue) steer(ctx context.Context, change func() error) error {
	return wait.Do(ctx, func() error {
		q.steering.Lock()
		defer q.steering.Unlock()
		return change()
	})
}

// resume makes sure of a feed, with the consumer that the window calls for.
func (q *queue) resume() error {
	f := q.feed.Load()
	if f != nil && f.rewound() {
		// Closing the channel is the one way to hand deliveries back that keeps
		// their order on every kind of queue.
		q.feed.Store(nil)
		if err := f.finish(); err != nil {
			return err
		}
		f = nil
	}
	if f == nil {
		c, err := q.consuming.connect()
		if err != nil {
			return err
		}
		if err := q.findSource(c); err != nil {
			return err
		}
		ch, err := openChannel(c)
		if err != nil {
			return err
		}
		f = &feed{channel: ch, arrived: wait.NewSignal()}
		q.feed.Store(f)
	}
	err := q.adjust(f)
	if err != nil {
		q.feed.Store(nil)
	}
	return q.explain(err)
}

// adjust brings the feed's consumer in line with the window, or closes the feed.
func (q *queue) adjust(f *feed) (err error) {
	defer func() {
		if err != nil {
			_ = f.finish()
		}
		f.arrived.Raise()
	}()
	resizes := q.resizes.Load()
	window := int(q.window.Load())
	stale := f.consumer == nil || f.resizes != resizes
	if q.exclusive {
		stale, err = q.makeWay(f, window, stale)
	} else if stale {
		err = f.stop()
	}
	if err != nil || !stale || window == 0 {
		return err
	}
	// The broker applies a new prefetch only to a new consumer.
	f.resizes = resizes
	if q.exclusive && f.consumers == 0 {
		return q.gather(f, window)
	}
	return q.start(f, window)
}

func (q *queue) start(f *feed, window int) error {
	f.consumers++
	c := &consumer{
		// A quorum queue takes back a lost channel's deliveries consumer by
		// consumer, so tags that sort by age keep them in order.
		tag:     fmt.Sprintf("drover-%010d", f.consumers),
		window:  window,
		after:   f.lastTag,
		drained: make(chan struct{}),
	}
	deliveries, err := f.subscribe(q.name, c.tag, window)
	if err != nil {
		return err
	}
	f.consumer, f.alone = c, time.Now()
	go q.pump(f, c, deliveries)
	return nil
}

// pump moves a consumer's deliveries to the inbox.
func (q *queue) pump(f *feed, c *consumer, deliveries <-chan amqp.Delivery) {
	defer close(c.drained)
	for message := range deliveries {
		r := q.newReceipt(f.channel, &message)
		if !f.track(&r.entry, message.DeliveryTag) {
			continue
		}
		if q.exclusive {
			r.ordered = f
		}
		f.inboxMu.Lock()
		f.inbox = append(f.inbox, &r.delivery)
		first := len(f.inbox) == 1
		f.inboxMu.Unlock()
		if first {
			f.arrived.Raise()
		}
	}
	if !c.stopping.Load() && !f.IsClosed() {
		// The broker may have taken back what this consumer held, so the whole channel goes.
		f.cancelled.Store(true)
		_ = f.finish()
	}
}

// stop ends the consumer, if any, and waits until all it was sent is in the inbox.
func (f *feed) stop() error {
	c := f.consumer
	if c == nil {
		return nil
	}
	f.consumer = nil
	c.stopping.Store(true)
	if err := f.unsubscribe(c.tag); err != nil {
		return err
	}
	<-c.drained
	return nil
}

// take returns what has arrived. An exclusive consumer cannot stop without
// risk to order, so it holds back what arrives while the window is zero.
func (q *queue) take(f *feed, limit int) []*transport.Delivery {
	f.inboxMu.Lock()
	defer f.inboxMu.Unlock()
	n := min(limit, len(f.inbox))
	if n <= 0 || f.rewinding || f.gathering || q.exclusive && q.window.Load() == 0 {
		return nil
	}
	batch := slices.Clone(f.inbox[:n])
	f.inbox = slices.Delete(f.inbox, 0, n)
	f.out += n
	return batch
}
