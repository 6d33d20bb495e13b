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

// Retry spends the message's attempts and picks its delays. Only its own
// failure, just now, can exhaust it.
func Retry(env *Env, next Step) Step {
	return func(ctx context.Context, job *Job) Outcome {
		outcome := next(ctx, job)
		policy := env.Policy.Load()
		switch outcome.Kind {
		case Deferred:
			outcome = postpone(job, outcome, policy)
		case Failed:
			job.history.DeferredAt = time.Time{} // any outage is over
		}
		if outcome.Kind == Failed || outcome.Kind == Dead {
			job.history.Failures++
		}
		if outcome.Kind != Failed {
			return outcome
		}

		if job.history.Failures >= policy.MaxAttempts {
			return dead(ReasonExhausted, outcome.Err)
		}
		if !outcome.chosen {
			outcome.delay = backoff.Delay(job.history.Failures, policy.InitialDelay, policy.MaxDelay)
		}
		env.Log.Warn("attempt failed", "id", printable(job.view.ID), "attempt", job.history.Failures,
			"retry_in", outcome.delay, "error", describe(outcome.Err))
		return outcome
	}
}

// postpone picks a deferral's delay, or makes it a failure once the message
// has been deferred for longer than an outage may last.
func postpone(job *Job, outcome Outcome, policy *Policy) Outcome {
	now := time.Now()
	if job.history.DeferredAt.IsZero() {
		job.history.DeferredAt = now
	}
	waited := now.Sub(job.history.DeferredAt)
	switch {
	case waited >= policy.MaxOpen:
		outcome.Kind = Failed
	case !outcome.chosen:
		// Waiting as long again as it has waited doubles the delay, with no counter to store.
		outcome.delay = backoff.Delay(1, max(waited, policy.InitialDelay), min(policy.MaxDelay, maxDeferral))
	}
	return outcome
}
