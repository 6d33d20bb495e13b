package middleware

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/drover/drover/internal/payload"
	"github.com/drover/drover/internal/wait"
	"github.com/drover/drover/transport"
)

var errRecalled = errors.New("handed back before it started")

// Phase is what a job is doing.
type Phase int32

const (
	// Waiting jobs are on their way to a slot.
	Waiting Phase = iota
	// Parked jobs wait for something else, and leave their place to another.
	Parked
	// Running jobs are in their handler.
	Running
	// Finishing jobs have run, and are being recorded and settled.
	Finishing
	// Recalled jobs will not run again here.
	Recalled
)

// Job is one delivery, from its receipt to its settlement. One goroutine takes
// it down the chain; others may only tend, recall or interrupt it.
type Job struct {
	// Delivery is the message and its receipt.
	Delivery *transport.Delivery
	// Received is when the worker took it.
	Received time.Time
	// OrderKey is what it may not overtake others with. Empty means nothing.
	OrderKey string
	// Queued says that it arrived behind another with its order key.
	Queued bool

	env   *Env
	ctx   lazyContext
	phase atomic.Int32
	lease lease

	// A job's claim is in one of these at a time.
	bid     *claim                // asked for, before the guard's step
	claim   atomic.Pointer[claim] // held and renewed
	closing *claim                // to be completed before the ack, or released after the dead letter

	view    payload.View
	key     string
	flaw    *outcome // why it cannot be run at all
	history transport.History
	span    trace.Span // of its latest run, if that was traced

	suspicion  suspicion
	probing    bool // it has the breaker's leave to run
	unanswered bool // a settlement failed, and may have taken effect
}

func (j *Job) init(ctx context.Context, env *Env, d *transport.Delivery, now time.Time) {
	j.Delivery, j.Received, j.env, j.history = d, now, env, d.History
	j.ctx.parent = ctx
	j.lease.grant(now, d.Expires)
	if env.Info.Retry == transport.RetryInPlace && !env.Guarded {
		// The receive count is the only counter there is.
		j.history.Failures = max(d.Receives-1, 0)
	}
	if h := &j.history; !h.DeferredAt.IsZero() && now.After(h.NotBefore) {
		// Time spent behind a backlog or a pause is no part of an outage.
		h.DeferredAt = h.DeferredAt.Add(now.Sub(h.NotBefore))
	}
}

// Phase returns what the job is doing.
func (j *Job) Phase() Phase { return Phase(j.phase.Load()) }

// Interrupt cancels the job, and its handler if that is running.
func (j *Job) Interrupt(cause error) { j.ctx.cancel(cause) }

// Recall has the job handed back, unless its handler is running.
func (j *Job) Recall() {
	if j.enter(Recalled, Running) {
		j.ctx.cancel(errRecalled)
	}
}

// Abandoned reports that the job will not run again in this worker.
func (j *Job) Abandoned() bool { return j.ctx.Err() != nil || j.Delivery.Lost() }

// Overdue reports that the job's handler would no longer fit under its lease's
// ceiling or, if patient, that the ceiling itself is near. Where the timeout
// could never fit, the job still gets some time, so that it is not handed back in a loop.
func (j *Job) Overdue(now time.Time, patient bool) bool {
	if j.Delivery.Ceiling.IsZero() {
		return false
	}
	span := j.Delivery.Ceiling.Sub(j.Received)
	allowed := max(span-j.env.Policy.Load().Timeout, span/10)
	if patient {
		allowed = max(allowed, span-span/10)
	}
	return now.Sub(j.Received) > allowed
}

// untried reports that the job has never failed, at its own cost or not.
func (j *Job) untried() bool { return j.history.Failures == 0 && j.history.DeferredAt.IsZero() }

// enter moves to a phase, unless the job is in the barred one.
func (j *Job) enter(next, barred Phase) bool {
	for {
		now := j.phase.Load()
		if Phase(now) == barred {
			return false
		}
		if j.phase.CompareAndSwap(now, int32(next)) {
			return true
		}
	}
}

// Park runs pause with the job counted as parked.
func (j *Job) Park(pause func(ctx context.Context)) {
	j.enter(Parked, Recalled)
	j.env.Stats.Parked.Add(1)
	j.env.OnPark()
	pause(&j.ctx)
	j.env.Stats.Parked.Add(-1)
	j.enter(Waiting, Recalled)
}

// hold parks the job for d, and reports whether it may go on.
func (j *Job) hold(d time.Duration) bool {
	if d > 0 {
		j.Park(func(ctx context.Context) { wait.Sleep(ctx, d) })
	}
	return j.ctx.Err() == nil
}
