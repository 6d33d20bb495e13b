// Package transport is the contract between Drover and a message broker.
//
// An adapter only translates. When to receive, retry, renew or give up is
// decided above this package, once for every broker. What only some brokers
// can do is a small optional interface on [Queue]. Package transporttest checks
// an adapter against the contract.
//
// Every method is safe for concurrent use, returns soon after its context
// ends unless it says otherwise, and keeps credentials out of its errors. A
// context may have no deadline, so every request to the broker has its own.
package transport

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"
)

var (
	// ErrSetup marks a mistake that waiting cannot mend, such as a refused
	// login or a missing queue. The wrapping error names the cause and the
	// remedy. Any other error from Open or Receive counts as an outage.
	ErrSetup = errors.New("broker set-up")

	// ErrNoQueue is the [ErrSetup] of a queue that does not exist.
	ErrNoQueue = fmt.Errorf("%w", ErrSetup)

	// ErrLeaseLost means that the broker took a delivery back, and may have
	// given it to another worker.
	ErrLeaseLost = errors.New("lease lost")
)

// Broker is one virtual host, account or namespace. It holds nothing that
// needs closing: connections belong to its open queues.
type Broker interface {
	// Open connects to a queue and learns what the login may do there. It
	// takes no message; the first Receive does. The queue outlives ctx.
	Open(ctx context.Context, opts Options) (Queue, error)
}

// Options say which queue to open, and how.
type Options struct {
	// Queue is the queue's name, in the broker's own form.
	Queue string
	// DeadLetter names the dead-letter queue. Empty means the broker's default.
	DeadLetter string
	// Create makes Queue if it is missing. An existing one is never redeclared.
	Create bool
	// Passive declares nothing, not even helper queues. Tools set it.
	Passive bool
	// Exclusive asks to be the queue's only active consumer, with messages in
	// queue order. While another has that place, Receive waits for it. The
	// place is kept while any delivery is unsettled, and all leases are lost
	// together. After a Release nothing more is received until every other
	// delivery is settled; the released ones then come first, in order. An
	// adapter that cannot make sure of this fails with ErrSetup.
	Exclusive bool
	// Logger reports what no call can return. Nil discards.
	Logger *slog.Logger
}

// Queue is an open queue.
type Queue interface {
	// Info describes the queue. It does not change after Open.
	Info() Info

	// Receive waits for messages and returns at most limit of them, in the
	// broker's order. It may return none.
	//
	// After an error the caller backs off and calls again, and that call
	// reconnects: an adapter has no retry loop of its own. The first call, and
	// the first after an error, returns as soon as the broker has answered,
	// even with nothing, because that is how a worker learns it is ready. A
	// silent broker is an error within a minute.
	//
	// Where abandoning a request would strand messages, Receive outlives ctx
	// until the request ends or the queue is closed. The caller settles
	// whatever is returned, even beside an error.
	Receive(ctx context.Context, limit int) ([]*Delivery, error)

	// Close flushes acks and disconnects. Unsettled deliveries return to the
	// queue, at the latest when their leases end, and Receive fails from then on.
	Close(ctx context.Context) error
}

// Info is what policy needs to know about a queue.
type Info struct {
	// System is the broker's name in the OpenTelemetry conventions.
	System string
	// Address is the broker's host, with its port if one was given.
	Address string
	// Name is the queue's short name.
	Name string
	// Identity names the queue the same way for every worker, whichever host
	// or URL form reached it. It is stored in idempotency records.
	Identity string

	// MaxBatch is the most that one Receive can return.
	MaxBatch int
	// MaxReceivers is how many Receive calls may be under way at once.
	MaxReceivers int
	// Grouped says that every delivery has a Group, and that the broker gives
	// a group to one worker at a time, in order.
	Grouped bool

	// MaxLease is how far a delivery's Ceiling lies from its receipt, or zero.
	MaxLease time.Duration
	// Retry says what Receipt.Retry does here.
	Retry RetryMode
	// ReceiveLimit is how many receives the broker allows a message before it
	// takes the message off the queue. Zero means none, or none that is known.
	ReceiveLimit int
	// DeletesAtLimit says that a message past ReceiveLimit may be deleted
	// instead of dead-lettered.
	DeletesAtLimit bool

	// Warnings name missing rights and unsafe set-ups, one a cause, each with
	// its remedy.
	Warnings []string
}

// RetryMode is how a queue makes a message wait.
type RetryMode int

const (
	// RetryUnsupported means that it cannot. The worker holds the message.
	RetryUnsupported RetryMode = iota
	// RetryInPlace hides the message itself. Its History is not kept, and its
	// return counts as one more receive.
	RetryInPlace
	// RetryByCopy replaces the message with a copy that carries its History
	// and has never been received.
	RetryByCopy
)

// Prefetcher is a [Queue] whose broker pushes messages. Its caller keeps a
// Receive waiting at all times, and sets the pace here instead.
type Prefetcher interface {
	// Prefetch lets the broker keep n deliveries unsettled, not counting those
	// it sent before this call. It costs round trips, so it is called rarely.
	// The value starts at zero and outlives reconnection; if the link is down,
	// it is noted and Receive reports the outage.
	//
	// Zero stops the flow: when Prefetch returns, all that was sent is ready
	// for Receive, which hands it out even under a context that has ended.
	//
	// An Exclusive queue that cannot resize without losing its place may keep
	// a fixed size, and hold back what arrives while the value is zero.
	Prefetch(ctx context.Context, n int) error
}

// Isolator is a [Queue] with a side queue for messages that may have crashed
// a worker. Nothing is prefetched from it, so a redelivery from there shows
// which one message a worker was holding.
type Isolator interface {
	// Isolate moves a delivery to the back of the side queue, as a confirmed
	// copy that carries h. It returns errors.ErrUnsupported if the login may not.
	Isolate(ctx context.Context, d *Delivery, h History) error
	// NextIsolated takes one message from the side queue, or returns nil if
	// there is none. It is settled like any other, and retried to the main queue.
	NextIsolated(ctx context.Context) (*Delivery, error)
}
