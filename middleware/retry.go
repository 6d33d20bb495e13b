package middleware

import (
	"context"
	"time"

	"github.com/drover/drover/internal/backoff"
	"github.com/drover/drover/transport"
)

// maxDeferral caps the backoff of Unavailable, so that work resumes soon after an outage.
const maxDeferral = 30 * time.Second

// DefaultAttempts is five, or fewer where each spends one of the broker's limited receives.
func DefaultAttempts(info transport.Info) int {
	const usual = 5
	if info.Retry == transport.RetryInPlace && info.ReceiveLimit > 0 {
		return min(usual, info.ReceiveLimit)
	}
	return usual
}

// retry spends the message's attempts and picks its delays. Only its own
// failure, just now, can exhaust it.
func retry(next step) step {
	return func(ctx context.Context, job *Job) outcome {
		out := next(ctx, job)
		policy := job.env.Policy.Load()
		switch out.kind {
		case Deferred:
			out = postpone(job, out, policy)
		case Failed:
			job.history.DeferredAt = time.Time{} // any outage is over
		}
		if out.kind == Failed || out.kind == Dead {
			job.history.Failures++
		}
		if out.kind != Failed {
			return out
		}

		if job.history.Failures >= policy.MaxAttempts {
			return dead(ReasonExhausted, out.err)
		}
		if !out.chosen {
			out.delay = backoff.Delay(job.history.Failures, policy.InitialDelay, policy.MaxDelay)
		}
		job.env.Log.Warn("attempt failed", "id", printable(job.view.ID), "attempt", job.history.Failures,
			"retry_in", out.delay, "error", Describe(out.err))
		return out
	}
}

// postpone picks a deferral's delay, or makes it a failure once the message
// has been deferred for longer than an outage may last.
func postpone(job *Job, out outcome, policy *Policy) outcome {
	now := time.Now()
	if job.history.DeferredAt.IsZero() {
		job.history.DeferredAt = now
	}
	waited := now.Sub(job.history.DeferredAt)
	switch {
	case waited >= policy.MaxOpen:
		out.kind = Failed
	case !out.chosen:
		// Waiting as long again as it has waited doubles the delay, with no counter to store.
		out.delay = backoff.Delay(1, max(waited, policy.InitialDelay), min(policy.MaxDelay, maxDeferral))
	}
	return out
}
