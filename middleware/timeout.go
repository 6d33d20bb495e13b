package middleware

import (
	"context"
	"errors"
	"fmt"
	"time"
)

var errTimedOut = fmt.Errorf("handler timed out: %w", context.DeadlineExceeded)

// withTimeout ends the handler's context at the consumer's timeout. A handler that
// ignores that keeps its slot, lease and claim until it returns, and a late
// success is still a success.
func withTimeout(next Handler) Handler {
	return func(ctx context.Context, m *Message) error {
		limited := &lazyContext{parent: ctx, deadline: m.job.deadline()}
		defer limited.end()
		return blameTimeout(limited, next(limited, m))
	}
}

func blameTimeout(ctx context.Context, err error) error {
	if err != nil && errors.Is(context.Cause(ctx), errTimedOut) && !errors.Is(err, errTimedOut) {
		return fmt.Errorf("%w; it returned: %w", errTimedOut, err)
	}
	return err
}

// deadline stops short of the lease's ceiling, so that a handler too slow for
// the broker fails its attempt instead of losing its lease for ever.
func (j *Job) deadline() time.Time {
	now := time.Now()
	timeout := j.env.Policy.Load().Timeout
	if ceiling := j.Delivery.Ceiling; !ceiling.IsZero() {
		left := ceiling.Sub(now)
		timeout = min(timeout, left-min(left/10, 10*time.Second))
	}
	return now.Add(timeout)
}
