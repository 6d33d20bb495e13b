package transport

import (
	"context"
	"time"
)

// Delivery is a message that this worker holds under a lease. Nobody changes
// its fields after Receive.
type Delivery struct {
	Receipt

	// ID is the ID that the message first had, whatever copies were made
	// since. It is empty if the producer gave none.
	ID string
	// Body is the exact payload.
	Body []byte
	// Unreadable, if set, says why the payload has no faithful form as bytes.
	// Such a message is dead-lettered whole.
	Unreadable error
	// Group is the FIFO group or session, on a Grouped queue.
	Group string
	// SentAt is when the message entered the queue, or zero if unknown.
	SentAt time.Time
	// Receives counts the broker's deliveries of this copy, from 1. A broker
	// that only flags redelivery reports 2 for all but the first.
	Receives int
	// History is what Drover last wrote on the message.
	History History

	// Expires is when the lease ends unless it is extended, by the local clock
	// and never later than the truth. Zero means that it needs no renewal.
	Expires time.Time
	// Ceiling is when the lease ends however it is extended. Zero means never.
	Ceiling time.Time
}

// Receipt reads and settles one delivery.
//
// The caller makes one call at a time among Extend, Ack, Release, Retry and
// DeadLetter. After nil from any of the last four, or ErrLeaseLost from any,
// it makes no more. After another error the delivery is still held, and any
// call may follow.
type Receipt interface {
	// Header returns a header or property of any type as text, or "". The
	// content type is under "content-type".
	Header(name string) string
	// Native returns a deep copy of the SDK's own message, which cannot settle it.
	Native() any
	// Lost reports, without blocking, that the lease went with its link,
	// whether that broke or was closed.
	Lost() bool

	// Extend renews the lease and returns its new end.
	Extend(ctx context.Context) (time.Time, error)
	// Ack removes the message. Where the broker sends no reply to an ack, it
	// may return once the ack is queued. Queued acks reach the broker promptly,
	// and none overtakes one that was queued before it for an earlier delivery.
	Ack(ctx context.Context) error
	// Release hands the message back now, with h if the broker can note it
	// without a copy. The broker counts it against its ReceiveLimit.
	Release(ctx context.Context, h History) error
	// Retry makes the message come back after delay, as Info.Retry describes,
	// to this queue alone. A delay may be rounded up, and is cut short only
	// where it is more than the broker can wait. The original is settled only
	// once a copy is confirmed and routed. It returns errors.ErrUnsupported
	// if the login may not.
	Retry(ctx context.Context, delay time.Duration, h History) error
	// DeadLetter moves the message to the dead-letter queue, with its body and
	// properties intact and as much of f as fits. It returns
	// errors.ErrUnsupported if there is none that the login may use.
	DeadLetter(ctx context.Context, f Failure) error
}
