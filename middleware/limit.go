package middleware

import (
	"context"
	"time"
)

// Limit is something that only so many may have at once.
type Limit interface {
	// Acquire waits for a share, and reports false if ctx ends first.
	Acquire(ctx context.Context) bool
	// Release gives a share back.
	Release()
}

// Meter is told of each handler run.
type Meter interface {
	// Begin is called as a run starts.
	Begin(at time.Time)
	// End is called as it ends, with the error if it failed.
	End(at time.Time, took time.Duration, kind Kind, err error)
}

// within holds a share of limit while the rest of the chain runs. A job that
// runs alone needs none: those that hold the shares are waiting for it.
func within(limit Limit) link {
	return func(next step) step {
		return func(ctx context.Context, job *Job) outcome {
			if !job.suspicion.alone {
				if !limit.Acquire(ctx) {
					return interrupted
				}
				defer limit.Release()
			}
			return next(ctx, job)
		}
	}
}

func unlessDraining(next step) step {
	return func(ctx context.Context, job *Job) outcome {
		if job.env.Consuming.Err() != nil {
			<-ctx.Done() // the drain recalls it once intake has stopped
			return interrupted
		}
		return next(ctx, job)
	}
}

func measure(meter Meter) link {
	return func(next step) step {
		return func(ctx context.Context, job *Job) (out outcome) {
			began := time.Now()
			meter.Begin(began)
			defer func() {
				took := time.Since(began)
				meter.End(began.Add(took), took, out.kind, out.err)
			}()
			return next(ctx, job)
		}
	}
}
