// Package memory is a message broker inside the process, for demos and tests.
// It has leases, redelivery, delays, groups and dead letters, and keeps nothing
// past the life of the process. It runs no goroutine, and follows the clock of
// a testing/synctest bubble.
//
// Importing it registers memory://NAME, which is the broker that [Named] returns.
package memory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/drover/drover/transport"
)

func init() {
	transport.Register("memory", func(url string) (transport.Broker, error) {
		_, name, _ := strings.Cut(url, "://")
		name = strings.TrimSuffix(name, "/")
		if strings.ContainsAny(name, "/?#@") {
			return nil, errors.New("a memory URL takes only a name; write memory:// or memory://NAME")
		}
		return Named(name), nil
	})
}

const (
	defaultLease = 30 * time.Second
	defaultGroup = "default"
)

// Spec says how a queue behaves. The zero Spec is an ordinary queue.
type Spec struct {
	// Lease is how long a delivery is held unless it is extended. Default 30s.
	// An Exclusive consumer's leases last until it closes or is revoked.
	Lease time.Duration
	// Grouped delivers each group in order, and no more of a group while any of
	// it is held or waits for a retry. A message sent without a group is in the
	// group "default".
	Grouped bool
	// Retry is how a message waits for its next attempt. Default [RetryByCopy].
	Retry RetryMode
	// ReceiveLimit dead-letters a message that comes back after this many
	// receives, with the reason "receive_limit". Default no limit.
	ReceiveLimit int
	// NoDeadLetter leaves the queue with nowhere to dead-letter. A message that
	// reaches ReceiveLimit is then deleted.
	NoDeadLetter bool
}

// RetryMode chooses which kind of broker a queue retries like.
type RetryMode int

const (
	// RetryByCopy is [transport.RetryByCopy], as on RabbitMQ.
	RetryByCopy RetryMode = iota
	// RetryInPlace is [transport.RetryInPlace], as on SQS. No History is kept,
	// not even by Release.
	RetryInPlace
	// RetryUnsupported is [transport.RetryUnsupported], as on a Service Bus
	// subscription.
	RetryUnsupported
)

var retryModes = map[RetryMode]transport.RetryMode{
	RetryByCopy:      transport.RetryByCopy,
	RetryInPlace:     transport.RetryInPlace,
	RetryUnsupported: transport.RetryUnsupported,
}

// Broker is a set of queues. Any method that names a queue makes it, with the
// zero [Spec], if it is missing. Each queue keeps its own dead letters, whatever
// [transport.Options] names for them.
type Broker struct {
	name string

	mu     sync.Mutex
	queues map[string]*queue
}

// New returns an empty broker that no URL names.
func New() *Broker { return new(Broker) }

var named sync.Map // of name to *Broker

// Named returns the broker at memory://name, which the whole process shares.
func Named(name string) *Broker {
	b, _ := named.LoadOrStore(name, &Broker{name: name})
	return b.(*Broker)
}

// Declare makes a queue. It panics if the queue exists with another Spec, so
// call it before anything else names the queue.
func (b *Broker) Declare(name string, spec Spec) {
	if _, known := retryModes[spec.Retry]; !known || spec.Lease < 0 || spec.ReceiveLimit < 0 {
		panic(fmt.Sprintf("memory: queue %q has a negative or unknown setting: %+v", name, spec))
	}
	spec.Lease = cmp.Or(spec.Lease, defaultLease)
	if b.declare(name, spec).spec != spec {
		panic(fmt.Sprintf("memory: queue %q exists with another Spec; call Declare before using it", name))
	}
}

func (b *Broker) declare(name string, spec Spec) *queue {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.queues == nil {
		b.queues = map[string]*queue{}
	}
	if b.queues[name] == nil {
		b.queues[name] = newQueue(name, spec)
	}
	return b.queues[name]
}

func (b *Broker) queue(name string) *queue { return b.declare(name, Spec{Lease: defaultLease}) }

// Open implements [transport.Broker]. The queue it returns is also a
// [transport.Measurer], a [transport.Sender] and a [transport.Sweeper].
func (b *Broker) Open(ctx context.Context, opts transport.Options) (transport.Queue, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if opts.Queue == "" {
		return nil, fmt.Errorf("%w: the queue has no name; give it one", transport.ErrSetup)
	}
	return &consumer{q: b.queue(opts.Queue), broker: b.name, exclusive: opts.Exclusive}, nil
}

// Send adds copies of messages to the back of a queue.
func (b *Broker) Send(queue string, messages ...transport.Message) { b.queue(queue).send(messages) }

// Depth counts a queue's messages.
func (b *Broker) Depth(queue string) transport.Depth { return b.queue(queue).depth() }

// DeadLetters returns copies of a queue's dead letters, oldest first.
func (b *Broker) DeadLetters(queue string) []transport.DeadLetter {
	var letters []transport.DeadLetter
	for _, dead := range b.queue(queue).deadLetters() {
		letters = append(letters, dead.clone())
	}
	return letters
}

// Revoke takes back every lease on a queue, and any Exclusive consumer's
// place, as a dropped link would.
func (b *Broker) Revoke(queue string) {
	q := b.queue(queue)
	now := q.lock()
	defer q.mu.Unlock()
	for c := range q.consumers {
		c.disconnect(now)
	}
}
