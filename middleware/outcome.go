package middleware

import "time"

// outcome is how one pass down the chain ended.
type outcome struct {
	kind   Kind
	err    error         // the cause, for every kind of failure
	reason string        // why it is Dead
	delay  time.Duration // how long until the next pass
	chosen bool          // delay is settled, and no backoff applies
}

// Kind is what should happen to a message next.
type Kind int

const (
	// Interrupted means that the worker let go of it. It is handed back.
	Interrupted Kind = iota
	// Done means that the handler succeeded. It is acked.
	Done
	// Duplicate means that its work was done before. It is acked.
	Duplicate
	// Failed spends an attempt. It runs again after a delay.
	Failed
	// Deferred is a failure that is not its own. It runs again after a delay.
	Deferred
	// Busy means that another worker has its key. It is checked again soon.
	Busy
	// Suspected means that a worker may have died of it. It is set aside.
	Suspected
	// Dead means that it is dead-lettered.
	Dead

	kindCount
)

// String returns the kind's name, as metrics show it.
func (k Kind) String() string {
	return [kindCount]string{
		"interrupted", "done", "duplicate", "failed", "deferred", "busy", "suspected", "dead",
	}[k]
}

// The reasons that a dead letter can give. They are a stored format.
const (
	ReasonExhausted     = "exhausted"      // its last attempt failed
	ReasonPermanent     = "permanent"      // the handler returned Permanent
	ReasonMalformed     = "malformed"      // its envelope, body or key cannot be read
	ReasonMissingKey    = "missing_key"    // it has no idempotency or order key
	ReasonConflict      = "conflict"       // its ID was finished with a different body
	ReasonUnknownType   = "unknown_type"   // no route takes it
	ReasonCrashed       = "crashed"        // it kills the process
	ReasonDeliveryLimit = "delivery_limit" // the broker was about to delete it
)

func dead(reason string, err error) outcome {
	return outcome{kind: Dead, err: err, reason: reason}
}

var interrupted = outcome{kind: Interrupted}
