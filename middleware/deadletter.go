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
func (s *Settler) deadLetter(job *Job, outcome *Outcome) bool {
	failure := transport.Failure{
		Reason:   outcome.reason,
		Error:    describe(outcome.Err),
		Attempts: job.history.Failures,
		Queue:    s.Env.Info.Name,
		Time:     time.Now(),
	}
	log := s.Env.Log.With("id", printable(job.view.ID), "reason", failure.Reason,
		"attempts", failure.Attempts, "error", failure.Error)

	endSpan := s.Telemetry.traceDeadLetter(job, failure)
	err := s.move(job, failure)
	endSpan(err)
	if c := job.closing; c != nil {
		if job.closing = nil; err == nil {
			c.Tally = idempotency.Tally{} // a redrive starts afresh
		}
		c.release(c.Tally)
	}
	switch {
	case err == nil:
		s.Env.Stats.DeadLettered.Add(1)
		log.Error("dead-lettered")
		s.notify(job, failure)
	case errors.Is(err, errors.ErrUnsupported):
		s.Env.Stats.Stranded.Add(1)
		outcome.delay = max(s.Env.Policy.Load().MaxDelay, minStrandedDelay)
		log.Error("nowhere to dead-letter, so it stays on its queue", "retry_in", outcome.delay)
	}
	return err == nil
}

// exited settles a job whose handler ended its goroutine, as t.Fatal does. That
// skipped the rest of the chain, so nothing counted the attempt.
func (s *Settler) exited(job *Job) (finished bool) {
	if job.closing = job.claim.Swap(nil); job.closing != nil {
		job.closing.lease.suspend()
	}
	job.history.Failures++
	outcome := dead(ReasonPermanent, errors.New("the handler called runtime.Goexit"))
	if s.deadLetter(job, &outcome) {
		return true
	}
	job.hold(outcome.delay)
	s.handBack(job)
	return false
}

// move keeps trying, with the lease held, until it has an answer or the job is interrupted.
func (s *Settler) move(job *Job, failure transport.Failure) error {
	defer s.Env.Health.Report(partDeadLetter, nil)
	for tries := 1; ; tries++ {
		err := job.settle(func(ctx context.Context) error { return job.Delivery.DeadLetter(ctx, failure) })
		if err == nil || errors.Is(err, errors.ErrUnsupported) || errors.Is(err, transport.ErrLeaseLost) {
			return err
		}
		s.Env.Health.Report(partDeadLetter, err)
		if !job.hold(backoff.Outage(tries)) {
			return err
		}
	}
}

func (s *Settler) notify(job *Job, failure transport.Failure) {
	if s.OnDeadLetter == nil {
		return
	}
	var panicked error
	defer catch(s.Env.Log, &panicked)
	ctx, cancel := context.WithTimeout(s.Env.Patience, s.Env.Policy.Load().Timeout)
	defer cancel()
	m := job.message()
	m.Attempt = failure.Attempts
	s.OnDeadLetter(ctx, m, failure)
}
