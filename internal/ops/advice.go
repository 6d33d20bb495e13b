package ops

import (
	"cmp"
	"time"

	"github.com/drover/drover/middleware"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/worker"
)

// crashRoom is the receives that a message needs beyond its attempts, for the
// worker to run it alone and so tell it from one that crashes the process.
const crashRoom = 3

// advise reports settings that are valid and unsafe.
func (c *Consumer) advise(r *Report, info transport.Info) {
	s := c.Settings.WithDefaults()
	guarded := c.Settings.Idempotency != worker.Idempotency{}
	// Where a retry is one more receive, the broker's limit counts attempts too.
	limit := 0
	if info.Retry == transport.RetryInPlace {
		limit = info.ReceiveLimit
	}
	attempts := cmp.Or(s.Retry.MaxAttempts, middleware.DefaultAttempts(info))

	if limit > 0 && limit < attempts+crashRoom && !guarded {
		r.add(Warning, "retry", "the queue's maxReceiveCount of %d leaves no room after %s to tell a message that crashes the worker from its neighbours, "+
			"so healthy ones may be dead-lettered with it; raise it to %d or more, or set idempotency.store",
			limit, Count(attempts).Of("attempt"), cmp.Or(s.Retry.MaxAttempts, middleware.DefaultAttempts(transport.Info{}))+crashRoom)
	} else if limit > 0 && limit < attempts {
		r.add(Warning, "retry", "the queue's maxReceiveCount of %d is under retry.max_attempts of %d, so the last attempts wait in a worker, "+
			"and a restart dead-letters them unexplained; raise it to %d or more", limit, attempts, attempts+crashRoom)
	}
	if span := retrySpan(s.Retry, attempts); guarded && s.Idempotency.Retention < span {
		r.add(Warning, "guard", "idempotency.retention of %s is shorter than the %s that a message's retries can take, "+
			"so a duplicate that waits for a retry may run finished work again; raise it well above that",
			Duration(s.Idempotency.Retention), Duration(span))
	}
	if info.MaxLease > 0 && s.Timeout > info.MaxLease {
		r.add(Warning, "timeout", "timeout of %s is over the %s for which the broker lets a message be held, so handlers are cancelled sooner; "+
			"lower it, or on RabbitMQ raise the broker's consumer_timeout and give that in the URL", Duration(s.Timeout), Duration(info.MaxLease))
	}
	if s.Paused {
		r.add(Warning, "paused", "the consumer takes no messages; remove `paused: true` to resume")
	}
}

// retrySpan is the most that a message waits between all its attempts, with jitter.
func retrySpan(retry worker.Retry, attempts int) (span time.Duration) {
	const enough = 100 * 365 * 24 * time.Hour // past any retention, and short of overflow
	delay := retry.InitialDelay
	for ; attempts > 1 && span < enough; attempts-- {
		span += min(delay+delay/4, retry.MaxDelay)
		delay = min(2*delay, retry.MaxDelay)
	}
	return span
}
