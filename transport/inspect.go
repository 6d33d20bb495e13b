package transport

import "context"

// Unknown stands for a count that the broker would not give.
const Unknown = -1

// Depth counts a queue's messages. Each count may be [Unknown].
type Depth struct {
	// Ready messages wait for a worker.
	Ready int
	// InFlight messages are held by workers.
	InFlight int
	// Delayed messages wait for a retry or a scheduled time.
	Delayed int
	// Dead messages are in the dead-letter queue.
	Dead int
}

// UnknownDepth returns a depth with no count known.
func UnknownDepth() Depth {
	return Depth{Ready: Unknown, InFlight: Unknown, Delayed: Unknown, Dead: Unknown}
}

// Measurer is a [Queue] that can count its messages.
type Measurer interface {
	// Depth asks the broker, whose counts may lag.
	Depth(ctx context.Context) (Depth, error)
}

// Message is a message apart from any delivery of it.
type Message struct {
	// ID is empty if the producer gave none.
	ID string
	// Body is the exact payload.
	Body []byte
	// Headers are the producer's, as text, without Drover's own.
	Headers map[string]string
	// Group is the FIFO group or session. Other queues ignore it.
	Group string
}

// Sender is a [Queue] that can be given messages, for tests and tools.
type Sender interface {
	// Send returns once the broker has confirmed every message, in order.
	// Each is then delivered with its ID, if it has one. Send returns
	// errors.ErrUnsupported where other queues would get the messages too.
	Send(ctx context.Context, messages ...Message) error
}

// DeadLetter is a message in a dead-letter queue.
type DeadLetter struct {
	Message
	// Failure is as much as the letter says of why it is here.
	Failure Failure
}

// Action is what to do with a dead letter.
type Action int

const (
	// Keep leaves it where it is.
	Keep Action = iota
	// Redrive sends it to the source queue with its ID, its properties and no
	// History, and removes it once that is confirmed.
	Redrive
	// Purge removes it.
	Purge
)

// Sweep is one pass over a dead-letter queue.
type Sweep struct {
	// Action is applied to the chosen letters. Keep only looks.
	Action Action
	// Choose sees each letter once, from one goroutine, and says whether to
	// apply Action. It may block. An error ends the sweep, after the letters
	// chosen so far have been dealt with, and is returned.
	Choose func(DeadLetter) (bool, error)
	// Done, if set, is told of each n more letters that Action was applied to.
	// Calls do not overlap.
	Done func(n int)
}

// Sweeper is a [Queue] whose dead letters can be read and moved.
type Sweeper interface {
	// Sweep passes over the letters that were dead when it began, including
	// those that the broker itself dead-lettered, so it ends even while more
	// arrive. However it ends, it loses none, and it holds a bounded number of
	// bodies at a time. It returns errors.ErrUnsupported, with the reason and
	// before it moves anything, if Action cannot be done safely here.
	Sweep(ctx context.Context, s Sweep) error
}
