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

// Breaker lets only probes through while everything fails, and keeps their
// failures from spending attempts.
type Breaker struct {
	env     *Env
	runs    atomic.Uint64 // numbers first runs, from 1
	tripped atomic.Bool   // spares the lock while it is closed
	// waiting counts the jobs that hold a slot and wait to be a probe.
	waiting atomic.Int64
	bench   *semaphore.Weighted // the line of jobs that have failed before

	mu      sync.Mutex
	breaker breaker.Breaker
}

// NewBreaker returns a closed breaker.
func NewBreaker(env *Env) *Breaker { return &Breaker{env: env, bench: semaphore.NewWeighted(1)} }

// Bench keeps messages that have failed before off their slots while the
// breaker is open, and behind any that have not. Otherwise a few bad ones
// would take every probe, and hide the good one that would close it.
func (b *Breaker) Bench(next Step) Step {
	return func(ctx context.Context, job *Job) Outcome {
		job.probing = false
		if b.tripped.Load() && !job.untried() && !job.Alone {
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

// Step admits a job that has its slot, and reads its outcome.
func (b *Breaker) Step(next Step) Step {
	return func(ctx context.Context, job *Job) Outcome {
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

		outcome := next(ctx, job)
		switch {
		case outcome.Kind == Done:
			b.succeed(run)
		case outcome.Kind == Deferred, outcome.Kind == Failed && !outcome.chosen:
			// Permanent and RetryAfter are verdicts on one message, so they say nothing of an outage.
			if b.fail(run, outcome) {
				return b.excuse(outcome, job.probing)
			}
		}
		return outcome
	}
}

// admit waits until a job may run or ctx ends, and says whether it is a probe.
func (b *Breaker) admit(ctx context.Context, yield bool) (probe bool) {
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

func (b *Breaker) succeed(run uint64) {
	if run == 0 {
		b.runs.Add(1) // a retry that succeeds also breaks a run of failures
	}
	if b.tripped.Load() {
		b.update(func(*Policy) { b.breaker.Close() })
	}
}

func (b *Breaker) fail(run uint64, outcome Outcome) (open bool) {
	return b.update(func(*Policy) {
		now := time.Now()
		if run != 0 {
			b.breaker.Fail(run, now)
		}
		b.breaker.Delay(now.Add(outcome.delay))
	})
}

func (b *Breaker) excuse(outcome Outcome, probe bool) Outcome {
	outcome.Kind = Deferred
	if probe && !outcome.chosen {
		outcome.delay, outcome.chosen = breaker.ProbeRest, true
		if b.env.Ordered {
			outcome.delay = orderedProbeRest
		}
	}
	return outcome
}

// update applies change, reports any move, and says whether the breaker is open.
func (b *Breaker) update(change func(*Policy)) (open bool) {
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
