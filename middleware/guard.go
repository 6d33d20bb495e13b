package middleware

import (
	"context"
	"errors"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/transport"
)

// A busy key is checked again after as long as it has waited, within these bounds.
const (
	minBusyDelay = 20 * time.Millisecond
	maxBusyDelay = time.Second
)

var errConflict = errors.New("a message with this ID and a different body was already handled")

// GuardConfig describes the records that a guard keeps.
type GuardConfig struct {
	Store     idempotency.Store
	Scope     string
	ClaimTTL  time.Duration
	Retention time.Duration
	// CompareBodies treats a finished key with another body as a conflict.
	CompareBodies bool
}

// Guard runs a message only under a claim on its key, and records it as done
// before it is acked.
//
// It claims before a slot is had and records after the slot is given back, so
// no slot idles through a round trip to the store.
func Guard(env *Env, config GuardConfig, next Step) Step {
	claims := newClaims(env, config)
	return func(ctx context.Context, job *Job) Outcome {
		var fingerprint uint64
		if config.CompareBodies {
			fingerprint = xxhash.Sum64(job.view.Body) | 1 // zero means none
		}

		c, record, ok := claims.take(ctx, job.key, fingerprint)
		switch {
		case !ok:
			return interrupted
		case record.State == idempotency.Busy:
			return busy(job)
		case record.State == idempotency.Claimed:
			return runClaimed(ctx, job, c, next)
		case fingerprint != 0 && record.Fingerprint != 0 && fingerprint != record.Fingerprint:
			return dead(ReasonConflict, errConflict)
		}
		return Outcome{Kind: Duplicate}
	}
}

func runClaimed(ctx context.Context, job *Job, c *claim, next Step) Outcome {
	// The store counts attempts for a message that cannot carry the count. One
	// on its first delivery is new or redriven, and starts afresh.
	storeCounts := job.env.Info.Retry != transport.RetryByCopy || job.env.Ordered
	if storeCounts && job.Delivery.Receives > 1 {
		job.history.Failures = max(job.history.Failures, c.tally.Failures)
	}

	c.ctx.parent = idempotency.NewContext(ctx, &c.Held)
	defer c.ctx.end()
	job.claim.Store(c)
	outcome := next(&c.ctx, job)
	job.claim.Store(nil)

	var tally idempotency.Tally
	if outcome.Kind == Interrupted || outcome.reason == ReasonCrashed {
		tally = c.tally // no handler has returned to clear it
	}
	if storeCounts {
		tally.Failures = job.history.Failures
	}
	switch outcome.Kind {
	case Done:
		c.complete()
	case Dead:
		c.lease.suspend()
		c.tally, job.dying = tally, c
	default:
		c.release(tally)
	}

	if outcome.Kind == Interrupted && ctx.Err() == nil {
		return busy(job) // the claim was lost, but the message is still ours
	}
	return outcome
}

func busy(job *Job) Outcome {
	return Outcome{Kind: Busy, delay: min(max(time.Since(job.Received), minBusyDelay), maxBusyDelay)}
}
