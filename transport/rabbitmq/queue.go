package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/transport"
)

// defaultDeliveryLimit is what RabbitMQ 4 gives a quorum queue.
const defaultDeliveryLimit = 20

type queue struct {
	name, deadLetter           string
	create, passive, exclusive bool
	consumerTimeout            time.Duration
	info                       transport.Info
	log                        *slog.Logger
	frameSize                  int
	end                        context.CancelFunc

	// An alarm stops the broker reading any connection that publishes, so acks have their own.
	consuming  link
	publishing publisher
	helpers    helpers
	suspects   suspects

	window  atomic.Int64
	resizes atomic.Uint64 // counts Prefetch calls

	steering sync.Mutex
	feed     atomic.Pointer[feed]
	place    atomic.Pointer[place] // of an exclusive queue

	// Only Receive uses these.
	flowing  bool
	reviewed time.Time
}

// Open implements [transport.Broker]. The queue is also a
// [transport.Prefetcher], [transport.Isolator], [transport.Measurer],
// [transport.Sender] and [transport.Sweeper].
func (b *broker) Open(ctx context.Context, opts transport.Options) (transport.Queue, error) {
	q := &queue{
		name:            opts.Queue,
		deadLetter:      cmp.Or(opts.DeadLetter, opts.Queue+deadLetterSuffix),
		create:          opts.Create && !opts.Passive,
		passive:         opts.Passive,
		exclusive:       opts.Exclusive,
		consumerTimeout: b.consumerTimeout,
		log:             cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)),
	}
	switch {
	case q.name == "" || len(q.name) > maxSourceName || len(q.deadLetter) > maxName:
		return nil, fmt.Errorf("%w: a queue's name must have 1 to %d bytes, and a dead-letter queue's at most %d",
			transport.ErrSetup, maxSourceName, maxName)
	case q.deadLetter == q.name:
		return nil, fmt.Errorf("%w: %q cannot be its own dead-letter queue; name another", transport.ErrSetup, q.name)
	}
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	q.end = end
	q.consuming = link{dial: b.dial, life: life, neverPublishes: true}
	q.publishing.link = link{dial: b.dial, life: life}

	info, err := use(ctx, &q.consuming, q.survey)
	if err != nil {
		_ = q.Close(ctx)
		return nil, err
	}
	info.Address = b.address
	q.info = info
	return q, nil
}

// survey finds the queue and learns what the login may do.
func (q *queue) survey(c *conn) (transport.Info, error) {
	q.frameSize = c.frameMax
	info := transport.Info{
		System:       "rabbitmq",
		Name:         q.name,
		Identity:     "rabbitmq/" + url.PathEscape(c.Config.Vhost) + "/" + q.name,
		MaxBatch:     maxWindow,
		MaxReceivers: 1,
		MaxLease:     q.consumerTimeout,
	}
	// AMQP does not tell a queue's type or policy, so assume the worst. A
	// classic queue never reports more than two receives, so it does no harm there.
	if limitsByDefault(c) {
		info.ReceiveLimit, info.DeletesAtLimit = defaultDeliveryLimit, true
	}
	if err := q.findSource(c); err != nil {
		return info, err
	}
	err := q.surveyHelpers(c, &info)
	if err == nil && q.exclusive && !q.passive {
		err = q.declareLock(c)
	}
	return info, err
}

func limitsByDefault(c *conn) bool {
	version, _ := c.Properties["version"].(string)
	text, _, _ := strings.Cut(version, ".")
	major, err := strconv.Atoi(text)
	return err != nil || major >= 4
}

// findSource checks that the queue exists, and creates it if asked to.
func (q *queue) findSource(c *conn) error {
	_, err := c.inspect(q.name)
	if absent(err) && q.create {
		if err = c.declare(q.name, workQueueArgs(q.deadLetter)); refusal(err) == amqp.PreconditionFailed {
			_, err = c.inspect(q.name) // someone else has just made it
		}
	}
	return q.explain(err)
}

// absent tells a missing queue from one whose node is down, which has the same code.
func absent(err error) bool {
	return refusal(err) == amqp.NotFound && strings.Contains(err.Error(), "no queue")
}

// explain marks the refusals that waiting cannot mend.
func (q *queue) explain(err error) error {
	var remedy string
	switch {
	case errors.Is(err, transport.ErrSetup):
		return err
	case absent(err):
		return fmt.Errorf("%w: queue %q: %w; declare it, or set `create: true`", transport.ErrNoQueue, q.name, err)
	case refusal(err) == amqp.AccessRefused && !strings.Contains(err.Error(), "exclusive"):
		remedy = "grant the login the read right on it; creating it also takes configure, and write on amq.default"
	case refusal(err) == amqp.ResourceLocked:
		remedy = "it belongs to one connection: use a queue that is not declared exclusive"
	default:
		return err
	}
	return fmt.Errorf("%w: queue %q: %w; %s", transport.ErrSetup, q.name, err, remedy)
}

// Info implements [transport.Queue].
func (q *queue) Info() transport.Info { return q.info }

// Close implements [transport.Queue].
func (q *queue) Close(ctx context.Context) (err error) {
	q.end()
	var closing sync.WaitGroup
	defer closing.Wait()
	closing.Go(func() { q.publishing.close(ctx) })

	c := q.consuming.current()
	if c == nil || c.IsClosed() {
		return nil
	}
	defer c.close(ctx)
	defer context.AfterFunc(ctx, c.abort)()
	if ch := q.suspects.channel.Load(); ch != nil {
		err = ch.finish()
	}
	if f := q.feed.Load(); f != nil {
		err = errors.Join(err, f.finish())
	}
	if p := q.place.Load(); p != nil {
		p.leave()
	}
	// Closing a channel succeeds if the deadline has already dropped its connection.
	if err != nil || ctx.Err() != nil {
		return fmt.Errorf("the last acks may not have reached RabbitMQ: %w", cmp.Or(ctx.Err(), err))
	}
	return nil
}

// Send implements [transport.Sender].
func (q *queue) Send(ctx context.Context, messages ...transport.Message) error {
	sent := make([]*parcel, len(messages))
	for i, m := range messages {
		out := amqp.Publishing{MessageId: m.ID, Body: m.Body, DeliveryMode: amqp.Persistent, Headers: amqp.Table{}}
		for name, value := range m.Headers {
			out.Headers[name] = value
		}
		if err := q.checkFit(&out, deathRoom); err != nil {
			return fmt.Errorf("message %d: %w", i+1, err)
		}
		sent[i] = newParcel(q.name, out)
	}
	for _, p := range sent {
		if err := q.publishing.post(ctx, p); err != nil {
			return err
		}
	}
	for _, p := range sent {
		if _, err := p.wait(ctx); err != nil {
			return err
		}
	}
	return nil
}
