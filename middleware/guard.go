package middleware

import (
	"context"
	"errors"
	"time"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/transport"
)

// A busy key is checked again after as long as it has waited, within these bounds.
const (
	minBusyDelay = 20 * time.Millisecond
	maxBusyDelay = time.Second
)

var errConflict = errors.New("a message with this ID and a different body was already handled")

// GuardConfig describes the records that a guard keeps, as the config's
// idempotency section does.
type GuardConfig struct {
	Store     idempotency.Store
	Scope     string
	ClaimTTL  time.Duration
	Retention time.Duration
	// CompareBodies treats a finished key with another body as a conflict.
	CompareBodies bool
}

// guard runs a message only under a claim on its key, and has it recorded as
// done before it is acked.
//
// It claims before a slot is had and records after the slot is given back, so
// no slot idles through a round trip to the store. Usually no goroutine does either.
func (cs *claims) guard(next step) step {
	if cs == nil {
		return next
	}
	return func(ctx context.Context, job *Job) outcome {
		c := job.bid
		if job.bid = nil; c == nil {
			c = cs.newClaim(job)
		}
		switch ours := c.Claim.Fingerprint; {
		case !c.await(ctx):
			return interrupted
		case c.State == idempotency.Busy:
			return busy(job)
		case c.State == idempotency.Claimed:
			return runClaimed(ctx, job, c, next)
		case ours != 0 && c.Fingerprint != 0 && ours != c.Fingerprint:
			return dead(ReasonConflict, errConflict)
		}
		return outcome{kind: Duplicate}
	}
}

func runClaimed(ctx context.Context, job *Job, c *claim, next step) outcome {
	// The store counts attempts for a message that cannot carry the count. One
	// on its first delivery is new or redriven, and starts afresh.
	storeCounts := job.env.Info.Retry != transport.RetryByCopy || job.env.Ordered
	if storeCounts && job.Delivery.Receives > 1 {
		job.history.Failures = max(job.history.Failures, c.Tally.Failures)
	}

	c.ctx.parent = idempotency.NewContext(ctx, &c.Held)
	defer c.ctx.end()
	job.claim.Store(c)
	out := interrupted
	if ctx.Err() == nil {
		out = next(&c.ctx, job)
	}
	job.claim.Store(nil)

	var tally idempotency.Tally
	if out.kind == Interrupted || out.reason == ReasonCrashed {
		tally = c.Tally // no handler has returned to clear it
	}
	if storeCounts {
		tally.Failures = job.history.Failures
	}
	switch out.kind {
	case Done, Dead:
		c.lease.suspend()
		c.Tally, job.closing = tally, c
	default:
		c.release(tally)
	}

	if out.kind == Interrupted && ctx.Err() == nil {
		return busy(job) // the claim was lost, but the message is still ours
	}
	return out
}

func busy(job *Job) outcome {
	return outcome{kind: Busy, delay: min(max(time.Since(job.Received), minBusyDelay), maxBusyDelay)}
}
