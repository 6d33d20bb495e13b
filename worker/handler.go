package worker

import (
	"context"
	"time"

	"github.com/drover/drover/internal/payload"
	"github.com/drover/drover/middleware"
	"github.com/drover/drover/transport"
)

type (
	// Handler processes one message. Its result is its only way to settle it:
	// nil means done, and an error, a panic or a timeout spends one attempt.
	Handler = middleware.Handler
	// Message is one attempt at a message.
	Message = middleware.Message
	// BatchHandler processes several messages, and returns a result for each.
	BatchHandler = middleware.BatchHandler
	// Batch says when a batch is ready to run.
	Batch = middleware.Batch
	// Failure explains a dead letter.
	Failure = transport.Failure
)

// Middleware wraps a handler. It runs inside Drover's own chain: under the
// claim, in the slot and within the timeout.
type Middleware func(next Handler) Handler

// The values of [Failure.Reason] that Drover gives.
const (
	ReasonExhausted     = middleware.ReasonExhausted
	ReasonPermanent     = middleware.ReasonPermanent
	ReasonMalformed     = middleware.ReasonMalformed
	ReasonMissingKey    = middleware.ReasonMissingKey
	ReasonConflict      = middleware.ReasonConflict
	ReasonUnknownType   = middleware.ReasonUnknownType
	ReasonCrashed       = middleware.ReasonCrashed
	ReasonDeliveryLimit = middleware.ReasonDeliveryLimit
)

// ErrLeaseLost is in the [context.Cause] of a handler that was cancelled
// because another worker may now have its message.
var ErrLeaseLost = transport.ErrLeaseLost

// Permanent dead-letters the message now, with no more attempts.
func Permanent(err error) error { return middleware.Permanent(err) }

// RetryAfter spends an attempt, and asks for the next one after d.
func RetryAfter(err error, d time.Duration) error { return middleware.RetryAfter(err, d) }

// Unavailable says that a dependency is down or throttling. The message is
// tried later and spends no attempt, for up to breaker.max_open.
func Unavailable(err error) error { return middleware.Unavailable(err) }

// UnavailableFor is [Unavailable], with the next try after d if that is above zero.
func UnavailableFor(err error, d time.Duration) error { return middleware.UnavailableFor(err, d) }

// JSON decodes each body into a T for h. A body that does not decode is
// dead-lettered with the reason.
func JSON[T any](h func(context.Context, *Message, T) error) Handler { return middleware.JSON(h) }

// Routes maps each type of message to its handler.
type Routes map[string]Handler

// Route picks a handler by a message's type, read from header.NAME, body.PATH
// or, in an envelope, type. Any other type goes to fallback, or is
// dead-lettered if that is nil. Route panics if by has none of those forms.
func Route(by string, routes Routes, fallback Handler) Handler {
	selector, err := payload.ParseSelector(by)
	if err != nil {
		panic("worker.Route: " + err.Error())
	}
	return middleware.Route(selector, routes, fallback)
}
