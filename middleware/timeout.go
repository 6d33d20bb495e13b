package middleware

import (
	"context"
	"errors"
	"fmt"
	"time"
)

var errTimedOut = fmt.Errorf("handler timed out: %w", context.DeadlineExceeded)

// Timeout ends the handler's context at the consumer's timeout. A handler that
// ignores that keeps its slot, lease and claim until it returns, and a late
// success is still a success.
func Timeout(next Handler) Handler {
	return func(ctx context.Context, m *Message) error {
		ctx, cancel := context.WithTimeoutCause(ctx, m.job.timeout(), errTimedOut)
		defer cancel()
		return blameTimeout(ctx, next(ctx, m))
	}
}

func blameTimeout(ctx context.Context, err error) error {
	if err != nil && errors.Is(context.Cause(ctx), errTimedOut) && !errors.Is(err, errTimedOut) {
		return fmt.Errorf("%w; it returned: %w", errTimedOut, err)
	}
	return err
}

// timeout stops short of the lease's ceiling, so that a handler too slow for
// the broker fails its attempt instead of losing its lease for ever.
func (j *Job) timeout() time.Duration {
	timeout := j.env.Policy.Load().Timeout
	if ceiling := j.Delivery.Ceiling; !ceiling.IsZero() {
		left := time.Until(ceiling)
		timeout = min(timeout, left-min(left/10, 10*time.Second))
	}
	return timeout
}
