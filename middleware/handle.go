package middleware

import (
	"context"
	"errors"
	"time"
)

// errNeighbour interrupts a batch because another of its messages was interrupted.
var errNeighbour = errors.New("another message in the batch was interrupted")

// handle ends the chain: it runs h on a copy of the message and reads its result.
func handle(h Handler) step {
	return func(ctx context.Context, job *Job) outcome {
		if !job.start(ctx, time.Now()) {
			return interrupted
		}
		err := h(ctx, job.message())
		cancelled := ctx.Err() != nil // read while it cannot yet be recalled
		job.enter(Finishing, Recalled)

		if err != nil && (cancelled || errors.Is(err, errNeighbour)) {
			return interrupted
		}
		return judge(err)
	}
}

// start reports whether the handler may begin. It checks the lease and claim
// itself, since a process that was frozen can get here before the ticker does.
func (j *Job) start(ctx context.Context, now time.Time) bool {
	j.Tend(now)
	return ctx.Err() == nil && j.enter(Running, Recalled)
}
