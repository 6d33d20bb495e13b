package middleware

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/drover/drover/internal/breaker"
	"github.com/drover/drover/internal/wait"
)

const (
	// breakerPoll is how soon a waiting job sees the breaker close.
	breakerPoll = 250 * time.Millisecond
	// orderedProbeRest replaces breaker.ProbeRest where a resting probe holds up its key.
	orderedProbeRest = 5 * time.Second
)

// circuit enforces the breaker. It lets only probes through while everything
// fails, and keeps their failures from spending attempts.
type circuit struct {
	env     *Env
	runs    atomic.Uint64 // numbers first runs, from 1
	tripped atomic.Bool   // spares the lock while it is closed
	// waiting counts the jobs that hold a slot and wait to be a probe.
	waiting atomic.Int64
	bench   *semaphore.Weighted // the line of jobs that have failed before

	mu      sync.Mutex
	breaker breaker.Breaker
}

func newCircuit(env *Env) *circuit { return &circuit{env: env, bench: semaphore.NewWeighted(1)} }

// benchFailed keeps messages that have failed before off their slots while the
// breaker is open, and behind any that have not. Otherwise a few bad ones
// would take every probe, and hide the good one that would close it.
func (b *circuit) benchFailed(next step) step {
	return func(ctx context.Context, job *Job) outcome {
		job.probing = false
		if b.tripped.Load() && !job.untried() && !job.suspicion.alone {
			job.Park(func(context.Context) {
				if b.bench.Acquire(ctx, 1) == nil {
					defer b.bench.Release(1)
					job.probing = b.admit(ctx, true)
				}
			})
			if ctx.Err() != nil {
				return interrupted
			}
		}
		return next(ctx, job)
	}
}

// step admits a job that has its slot, and reads its outcome.
func (b *circuit) step(next step) step {
	return func(ctx context.Context, job *Job) outcome {
		if b.tripped.Load() && !job.probing {
			b.waiting.Add(1)
			job.probing = b.admit(ctx, false)
			if b.waiting.Add(-1); ctx.Err() != nil {
				return interrupted
			}
		}
		var run uint64
		if job.untried() {
			run = b.runs.Add(1)
		}

		out := next(ctx, job)
		switch {
		case out.kind == Done:
			b.succeed(run)
		case out.kind == Deferred, out.kind == Failed && !out.chosen:
			// Permanent and RetryAfter are verdicts on one message, so they say nothing of an outage.
			if b.fail(run, out) {
				return b.excuse(out, job.probing)
			}
		}
		return out
	}
}

// admit waits until a job may run or ctx ends, and says whether it is a probe.
func (b *circuit) admit(ctx context.Context, yield bool) (probe bool) {
	for b.tripped.Load() {
		delay := breakerPoll
		if !yield || b.waiting.Load() == 0 {
			probe = b.update(func(policy *Policy) { delay = b.breaker.Admit(time.Now(), policy.MaxOpen) })
		}
		if delay == 0 {
			return probe
		}
		if !wait.Sleep(ctx, min(delay, breakerPoll)) {
			break
		}
	}
	return false
}

func (b *circuit) succeed(run uint64) {
	if run == 0 {
		b.runs.Add(1) // a retry that succeeds also breaks a run of failures
	}
	if b.tripped.Load() {
		b.update(func(*Policy) { b.breaker.Close() })
	}
}

func (b *circuit) fail(run uint64, out outcome) (open bool) {
	return b.update(func(*Policy) {
		now := time.Now()
		if run != 0 {
			b.breaker.Fail(run, now)
		}
		b.breaker.Delay(now.Add(out.delay))
	})
}

func (b *circuit) excuse(out outcome, probe bool) outcome {
	out.kind = Deferred
	if probe && !out.chosen {
		out.delay, out.chosen = breaker.ProbeRest, true
		if b.env.Ordered {
			out.delay = orderedProbeRest
		}
	}
	return out
}

// update applies change, reports any move, and says whether the breaker is open.
func (b *circuit) update(change func(*Policy)) (open bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	policy, before := b.env.Policy.Load(), b.breaker.State()
	change(policy)
	if policy.BreakerOff {
		b.breaker.Close()
	}

	state := b.breaker.State()
	if state != before {
		b.tripped.Store(state != breaker.Closed)
		b.env.Stats.BreakerOpen.Store(state == breaker.Open)
		switch state {
		case breaker.Open:
			b.env.Log.Warn("breaker open: every message is failing, so only probes run")
		case breaker.Expired:
			b.env.Log.Error("breaker open for breaker.max_open: failures spend attempts again")
		case breaker.Closed:
			b.env.Log.Info("breaker closed")
		}
	}
	return state == breaker.Open
}
