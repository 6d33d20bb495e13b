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

// GuardConfig describes the records that a guard keeps.
type GuardConfig struct {
	Store     idempotency.Store
	Scope     string
	ClaimTTL  time.Duration
	Retention time.Duration
	// CompareBodies treats a finished key with another body as a conflict.
	CompareBodies bool
}

// Guard runs a message only under a claim on its key, and has it recorded as
// done before it is acked.
//
// It claims before a slot is had and records after the slot is given back, so
// no slot idles through a round trip to the store. Usually no goroutine does either.
type Guard struct{ claims *claims }

// NewGuard returns the guard of one consumer.
func NewGuard(env *Env, config GuardConfig) *Guard { return &Guard{newClaims(env, config)} }

// Begin has start run, after bidding for the job's key if nothing will come
// between the start of the chain and the guard.
func (g *Guard) Begin(job *Job, start func()) {
	env := g.claims.env
	if job.flaw != nil || job.Delivery.Receives > 1 || job.history.NotBefore.After(job.Received) {
		env.Go(start)
		return
	}
	job.bid = g.claims.newClaim(job)
	job.bid.ask(func() { env.Go(start) })
}

// Step acts on the store's answer.
func (g *Guard) Step(next Step) Step {
	return func(ctx context.Context, job *Job) Outcome {
		c := job.bid
		if job.bid = nil; c == nil {
			c = g.claims.newClaim(job)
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
		return Outcome{Kind: Duplicate}
	}
}

func runClaimed(ctx context.Context, job *Job, c *claim, next Step) Outcome {
	// The store counts attempts for a message that cannot carry the count. One
	// on its first delivery is new or redriven, and starts afresh.
	storeCounts := job.env.Info.Retry != transport.RetryByCopy || job.env.Ordered
	if storeCounts && job.Delivery.Receives > 1 {
		job.history.Failures = max(job.history.Failures, c.Tally.Failures)
	}

	c.ctx.parent = idempotency.NewContext(ctx, &c.Held)
	defer c.ctx.end()
	job.claim.Store(c)
	outcome := interrupted
	if ctx.Err() == nil {
		outcome = next(&c.ctx, job)
	}
	job.claim.Store(nil)

	var tally idempotency.Tally
	if outcome.Kind == Interrupted || outcome.reason == ReasonCrashed {
		tally = c.Tally // no handler has returned to clear it
	}
	if storeCounts {
		tally.Failures = job.history.Failures
	}
	switch outcome.Kind {
	case Done, Dead:
		c.lease.suspend()
		c.Tally, job.closing = tally, c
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
