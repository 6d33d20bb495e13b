package middleware

import (
	"context"
	"errors"
	"time"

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
	// OnDeadLetter, if set, is told of each confirmed dead letter.
	OnDeadLetter func(context.Context, *Message, transport.Failure)

	released released
}

// Run takes a job down the chain until it leaves this worker. It reports
// whether the message is finished with, rather than due to come back.
func (s *Settler) Run(job *Job) (finished bool) {
	s.released.recall(job)
	outcome := Outcome{Kind: Deferred} // a message may arrive before it is due
	for {
		if s.await(job, outcome.Kind) {
			return false
		}
		if job.ctx.Err() != nil {
			s.HandBack(job)
			return false
		}

		outcome = s.Next(job.ctx, job)
		s.Env.Stats.Outcomes[outcome.Kind].Add(1)
		switch outcome.Kind {
		case Done, Duplicate:
			return s.ack(job)
		case Dead:
			if s.deadLetter(job, &outcome) {
				return true
			}
		case Suspected:
			if s.Quarantine.isolate(job) {
				return false
			}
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
	job.enter(Waiting, recalled)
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

func (s *Settler) ack(job *Job) bool {
	err := job.settle(job.Delivery.Ack)
	if err == nil || errors.Is(err, transport.ErrLeaseLost) {
		return err == nil
	}
	defer s.Env.Health.Report(partAck, nil)
	persist(s.Env.Patience, func() bool {
		s.Env.Health.Report(partAck, err)
		err = job.settle(job.Delivery.Ack)
		return err == nil || errors.Is(err, transport.ErrLeaseLost)
	})
	return err == nil
}

// HandBack returns a message that will not run here, with what is left of its
// delay where the broker can keep it.
func (s *Settler) HandBack(job *Job) {
	delay := time.Until(job.history.NotBefore)
	mode := s.Env.Info.Retry
	canWait := mode == transport.RetryInPlace || mode == transport.RetryByCopy && !s.Env.Ordered
	if delay > 0 && canWait && s.retry(job, delay) {
		return
	}
	if job.isolated && s.Quarantine.isolate(job) {
		return // a release would look like one more crash
	}

	s.released.remember(job)
	err := job.settle(func(ctx context.Context) error { return job.Delivery.Release(ctx, job.history) })
	if err != nil && !errors.Is(err, transport.ErrLeaseLost) {
		s.Env.Log.Warn("a message was not handed back, so it returns when its lease ends", "error", describe(err))
	}
}
