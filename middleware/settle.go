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

// fate is where a job's passes down the chain have left it.
type fate int

const (
	toAck     fate = iota // its work is done, and the broker has yet to be told
	gone                  // it is dead-lettered, or left to the broker's own redrive
	returning             // the broker will deliver it again
)

// Run takes a job down the chain until it is settled, and then calls leave,
// perhaps after it has returned. It tells leave whether the message is finished
// with, rather than due to come back.
func (c *Chain) Run(job *Job, leave func(finished bool)) {
	returned := false
	defer func() {
		if !returned {
			leave(c.exited(job))
		}
	}()
	fate := c.decide(job)
	returned = true

	switch {
	case fate != toAck:
		leave(fate == gone)
	case job.closing != nil:
		job.closing.complete(func() { leave(c.ack(job)) })
	default:
		leave(c.ack(job))
	}
}

// decide repeats the chain until the job is done, or has been settled some other way.
func (c *Chain) decide(job *Job) fate {
	c.released.recall(job)
	out := outcome{kind: Deferred} // a message may arrive before it is due
	for {
		if c.await(job, out.kind) {
			if out.kind == Dead {
				return gone // or those behind it would use up their receives with it
			}
			return returning
		}
		if job.ctx.Err() != nil && job.bid == nil { // only the guard can undo a bid
			c.handBack(job)
			return returning
		}

		out = c.first(&job.ctx, job)
		c.env.Stats.Outcomes[out.kind].Add(1)
		switch {
		case out.kind == Done, out.kind == Duplicate:
			return toAck
		case out.kind == Dead && c.deadLetter(job, &out):
			return gone
		case out.kind == Suspected && c.quarantine.isolate(job):
			return returning
		}
		job.history.NotBefore = time.Now().Add(out.delay)
	}
}

func (c *Chain) ack(job *Job) bool {
	defer c.quarantine.endTurn(job)
	return c.insist(job, job.Delivery.Ack)
}

// await lets a job's delay pass: in the broker where it can, and otherwise
// here, off the slot. It reports whether the broker took the message.
func (c *Chain) await(job *Job, after Kind) bool {
	if job.history.NotBefore.IsZero() {
		return false
	}
	delay := time.Until(job.history.NotBefore)
	if delay > 0 && c.brokerWaits(job, after, delay) && c.retry(job, delay) {
		return true
	}
	job.hold(time.Until(job.history.NotBefore))
	job.enter(Waiting, Recalled)
	return false
}

func (c *Chain) brokerWaits(job *Job, after Kind, delay time.Duration) bool {
	info := c.env.Info
	switch info.Retry {
	case transport.RetryByCopy:
		// A copy would lose its place in line.
		return !c.env.Ordered && (after == Failed || delay > briefWait || c.env.Crowded.Load())
	case transport.RetryInPlace:
		// Each return spends a receive, which only a failure may do. The last is
		// kept, unless the broker's own limit is the only way to a dead-letter queue.
		lastReceive := info.ReceiveLimit > 0 && job.Delivery.Receives >= info.ReceiveLimit
		return after == Dead || after == Failed && !c.env.Ordered && !lastReceive
	default:
		return false
	}
}

func (c *Chain) retry(job *Job, delay time.Duration) bool {
	err := job.settle(func(ctx context.Context) error { return job.Delivery.Retry(ctx, delay, job.history) })
	switch {
	case err == nil && c.env.Info.Retry == transport.RetryByCopy:
		c.env.Stats.Copies.Add(1)
	case err != nil && !errors.Is(err, transport.ErrLeaseLost):
		c.env.Log.Warn("the broker did not take a retry, so it waits here", "id", printable(job.view.ID), "error", Describe(err))
	}
	return err == nil
}

// insist repeats a settlement until the broker answers, with the lease kept
// meanwhile. Giving up would strand a message whose lease never ends.
func (c *Chain) insist(job *Job, call func(context.Context) error) bool {
	err := job.settle(call)
	for tries := 1; err != nil && !errors.Is(err, transport.ErrLeaseLost); tries++ {
		c.env.Health.Report(partSettling, err)
		if !wait.Sleep(c.env.Patience, backoff.Outage(tries)) {
			break
		}
		if err = job.settle(call); err == nil || errors.Is(err, transport.ErrLeaseLost) {
			c.env.Health.Report(partSettling, nil)
		}
	}
	return err == nil
}

// handBack returns a message that will not run here, with what is left of its
// delay where the broker can keep it.
func (c *Chain) handBack(job *Job) {
	delay, info := time.Until(job.history.NotBefore), c.env.Info
	// Only a group waits for a message that is hidden in place.
	keepsOrder := !c.env.Ordered || info.Grouped && info.Retry == transport.RetryInPlace
	if delay > 0 && info.Retry != transport.RetryUnsupported && keepsOrder && c.retry(job, delay) {
		return
	}
	if job.suspicion.isolated && c.quarantine.isolate(job) {
		return // a release would look like one more crash
	}

	c.released.remember(job)
	c.insist(job, func(ctx context.Context) error { return job.Delivery.Release(ctx, job.history) })
}
