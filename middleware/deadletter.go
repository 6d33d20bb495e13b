package middleware

import (
	"context"
	"errors"
	"time"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/internal/backoff"
	"github.com/drover/drover/transport"
)

// minStrandedDelay is the least wait of a message with nowhere to be dead-lettered.
const minStrandedDelay = 5 * time.Minute

// deadLetter reports whether the message reached the dead-letter queue. If
// there is none, it gives the outcome a long delay: a message is never deleted.
func (c *Chain) deadLetter(job *Job, out *outcome) bool {
	failure := transport.Failure{
		Reason:   out.reason,
		Error:    Describe(out.err),
		Attempts: job.history.Failures,
		Queue:    c.env.Info.Name,
		Time:     time.Now(),
	}
	log := c.env.Log.With("id", printable(job.view.ID), "reason", failure.Reason,
		"attempts", failure.Attempts, "error", failure.Error)

	endSpan := c.telemetry.traceDeadLetter(job, failure)
	err := c.move(job, failure)
	endSpan(err)
	if claim := job.closing; claim != nil {
		if job.closing = nil; err == nil {
			claim.Tally = idempotency.Tally{} // a redrive starts afresh
		}
		claim.release(claim.Tally)
	}
	switch {
	case err == nil:
		c.env.Stats.DeadLettered.Add(1)
		log.Error("dead-lettered")
		c.notify(job, failure)
	case errors.Is(err, errors.ErrUnsupported):
		c.env.Stats.Stranded.Add(1)
		out.delay = max(c.env.Policy.Load().MaxDelay, minStrandedDelay)
		log.Error("nowhere to dead-letter, so it stays on its queue", "retry_in", out.delay)
	}
	return err == nil
}

// exited settles a job whose handler ended its goroutine, as t.Fatal does. That
// skipped the rest of the chain, so nothing counted the attempt.
func (c *Chain) exited(job *Job) (finished bool) {
	if job.closing = job.claim.Swap(nil); job.closing != nil {
		job.closing.lease.suspend()
	}
	job.history.Failures++
	out := dead(ReasonPermanent, errors.New("the handler called runtime.Goexit"))
	if c.deadLetter(job, &out) {
		return true
	}
	job.hold(out.delay)
	c.handBack(job)
	return false
}

// move keeps trying, with the lease held, until it has an answer or the job is interrupted.
func (c *Chain) move(job *Job, failure transport.Failure) error {
	defer c.env.Health.Report(partDeadLetter, nil)
	for tries := 1; ; tries++ {
		err := job.settle(func(ctx context.Context) error { return job.Delivery.DeadLetter(ctx, failure) })
		if err == nil || errors.Is(err, errors.ErrUnsupported) || errors.Is(err, transport.ErrLeaseLost) {
			return err
		}
		c.env.Health.Report(partDeadLetter, err)
		if !job.hold(backoff.Outage(tries)) {
			return err
		}
	}
}

func (c *Chain) notify(job *Job, failure transport.Failure) {
	if c.onDeadLetter == nil {
		return
	}
	var panicked error
	defer catch(c.env.Log, &panicked)
	ctx, cancel := context.WithTimeout(c.env.Patience, c.env.Policy.Load().Timeout)
	defer cancel()
	m := job.message()
	m.Attempt = failure.Attempts
	c.onDeadLetter(ctx, m, failure)
}
