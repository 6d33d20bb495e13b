package middleware

import (
	"context"
	"errors"
	"time"

	"github.com/drover/drover/internal/backoff"
	"github.com/drover/drover/internal/wait"
	"github.com/drover/drover/transport"
)

// briefWait is the longest uncharged wait that is cheaper to hold than to copy.
const briefWait = time.Second

// Settler starts the chain, and turns its outcomes into calls to the broker.
type Settler struct {
	Env  *Env
	Next Step
	// Quarantine sets suspects aside.
	Quarantine *Quarantine
	// Telemetry traces dead letters.
	Telemetry *Telemetry
	// OnDeadLetter, if set, is told of each confirmed dead letter.
	OnDeadLetter func(context.Context, *Message, transport.Failure)

	released released
}

// Run takes a job down the chain until it is settled, and then calls leave,
// perhaps after it has returned. It tells leave whether the message is finished
// with, rather than due to come back.
func (s *Settler) Run(job *Job, leave func(finished bool)) {
	returned := false
	defer func() {
		if !returned {
			leave(s.exited(job))
		}
	}()
	done, finished := s.pass(job)
	returned = true

	ack := func() { leave(s.insist(job, job.Delivery.Ack)) }
	switch {
	case !done:
		leave(finished)
	case job.closing != nil:
		job.closing.complete(ack)
	default:
		ack()
	}
}

// pass repeats the chain until the job is done, or has been settled some other way.
func (s *Settler) pass(job *Job) (done, finished bool) {
	s.released.recall(job)
	outcome := Outcome{Kind: Deferred} // a message may arrive before it is due
	for {
		if s.await(job, outcome.Kind) {
			// Its key goes on after a message that is left to the broker's own
			// redrive, or those behind it would use up their receives with it.
			return false, outcome.Kind == Dead
		}
		if job.ctx.Err() != nil && job.bid == nil { // only the guard can undo a bid
			s.handBack(job)
			return false, false
		}

		outcome = s.Next(&job.ctx, job)
		s.Env.Stats.Outcomes[outcome.Kind].Add(1)
		switch {
		case outcome.Kind == Done, outcome.Kind == Duplicate:
			return true, true
		case outcome.Kind == Dead && s.deadLetter(job, &outcome):
			return false, true
		case outcome.Kind == Suspected && s.Quarantine.isolate(job):
			return false, false
		}
		job.history.NotBefore = time.Now().Add(outcome.delay)
	}
}

// await lets a job's delay pass: in the broker where it can, and otherwise
// here, off the slot. It reports whether the broker took the message.
func (s *Settler) await(job *Job, after Kind) bool {
	if job.history.NotBefore.IsZero() {
		return false
	}
	delay := time.Until(job.history.NotBefore)
	if delay > 0 && s.brokerWaits(job, after, delay) && s.retry(job, delay) {
		return true
	}
	job.hold(time.Until(job.history.NotBefore))
	job.enter(Waiting, Recalled)
	return false
}

func (s *Settler) brokerWaits(job *Job, after Kind, delay time.Duration) bool {
	info := s.Env.Info
	switch info.Retry {
	case transport.RetryByCopy:
		// A copy would lose its place in line.
		return !s.Env.Ordered && (after == Failed || delay > briefWait || s.Env.Crowded.Load())
	case transport.RetryInPlace:
		// Each return spends a receive, which only a failure may do. The last is
		// kept, unless the broker's own limit is the only way to a dead-letter queue.
		lastReceive := info.ReceiveLimit > 0 && job.Delivery.Receives >= info.ReceiveLimit
		return after == Dead || after == Failed && !s.Env.Ordered && !lastReceive
	default:
		return false
	}
}

func (s *Settler) retry(job *Job, delay time.Duration) bool {
	err := job.settle(func(ctx context.Context) error { return job.Delivery.Retry(ctx, delay, job.history) })
	switch {
	case err == nil && s.Env.Info.Retry == transport.RetryByCopy:
		s.Env.Stats.Copies.Add(1)
	case err != nil && !errors.Is(err, transport.ErrLeaseLost):
		s.Env.Log.Warn("the broker did not take a retry, so it waits here", "id", printable(job.view.ID), "error", describe(err))
	}
	return err == nil
}

// insist repeats a settlement until the broker answers, with the lease kept
// meanwhile. Giving up would strand a message whose lease never ends.
func (s *Settler) insist(job *Job, call func(context.Context) error) bool {
	err := job.settle(call)
	for tries := 1; err != nil && !errors.Is(err, transport.ErrLeaseLost); tries++ {
		s.Env.Health.Report(partSettling, err)
		if !wait.Sleep(s.Env.Patience, backoff.Outage(tries)) {
			break
		}
		if err = job.settle(call); err == nil || errors.Is(err, transport.ErrLeaseLost) {
			s.Env.Health.Report(partSettling, nil)
		}
	}
	return err == nil
}

// handBack returns a message that will not run here, with what is left of its
// delay where the broker can keep it.
func (s *Settler) handBack(job *Job) {
	delay, info := time.Until(job.history.NotBefore), s.Env.Info
	// Only a group waits for a message that is hidden in place.
	keepsOrder := !s.Env.Ordered || info.Grouped && info.Retry == transport.RetryInPlace
	if delay > 0 && info.Retry != transport.RetryUnsupported && keepsOrder && s.retry(job, delay) {
		return
	}
	if job.isolated && s.Quarantine.isolate(job) {
		return // a release would look like one more crash
	}

	s.released.remember(job)
	s.insist(job, func(ctx context.Context) error { return job.Delivery.Release(ctx, job.history) })
}
