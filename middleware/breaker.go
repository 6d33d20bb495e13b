package middleware

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/drover/drover/internal/backoff"
	"github.com/drover/drover/internal/breaker"
)

const (
	// breakerPoll is how soon a waiting job sees the breaker close.
	breakerPoll = 250 * time.Millisecond
	// orderedProbeRest replaces breaker.ProbeRest where a resting probe holds up its key.
	orderedProbeRest = 5 * time.Second
)

// Breaker lets only probes through while everything fails, and keeps their
// failures from spending attempts.
func Breaker(env *Env, next Step) Step {
	c := &circuit{env: env}
	return func(ctx context.Context, job *Job) Outcome {
		probe, ok := c.admit(ctx)
		if !ok {
			return interrupted
		}
		var run uint64
		if job.history.Failures == 0 && job.history.DeferredAt.IsZero() {
			run = c.runs.Add(1)
		}

		outcome := next(ctx, job)
		switch {
		case outcome.Kind == Done:
			c.succeed(run)
		case outcome.Kind == Deferred, outcome.Kind == Failed && !outcome.chosen:
			// Permanent and RetryAfter are verdicts on one message, so they say nothing of an outage.
			if c.fail(run, outcome) {
				return c.excuse(outcome, probe)
			}
		}
		return outcome
	}
}

// circuit enforces what a breaker.Breaker decides.
type circuit struct {
	env     *Env
	runs    atomic.Uint64 // numbers first runs, from 1
	tripped atomic.Bool   // spares the lock while it is closed

	mu      sync.Mutex
	breaker breaker.Breaker
}

// admit waits for the job's turn, and says whether that makes it a probe.
func (c *circuit) admit(ctx context.Context) (probe, ok bool) {
	for c.tripped.Load() {
		var wait time.Duration
		open := c.update(func(policy *Policy) { wait = c.breaker.Admit(time.Now(), policy.MaxOpen) })
		if wait == 0 {
			return open, true
		}
		if !backoff.Sleep(ctx, min(wait, breakerPoll)) {
			return false, false
		}
	}
	return false, true
}

func (c *circuit) succeed(run uint64) {
	if run == 0 {
		c.runs.Add(1) // a retry that succeeds also breaks a run of failures
	}
	if c.tripped.Load() {
		c.update(func(*Policy) { c.breaker.Close() })
	}
}

func (c *circuit) fail(run uint64, outcome Outcome) (open bool) {
	return c.update(func(*Policy) {
		now := time.Now()
		if run != 0 {
			c.breaker.Fail(run, now)
		}
		c.breaker.Delay(now.Add(outcome.delay))
	})
}

func (c *circuit) excuse(outcome Outcome, probe bool) Outcome {
	outcome.Kind = Deferred
	if probe && !outcome.chosen {
		outcome.delay, outcome.chosen = breaker.ProbeRest, true
		if c.env.Ordered {
			outcome.delay = orderedProbeRest
		}
	}
	return outcome
}

// update applies change, reports any move, and says whether the breaker is open.
func (c *circuit) update(change func(*Policy)) (open bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	policy, before := c.env.Policy.Load(), c.breaker.State()
	change(policy)
	if policy.BreakerOff {
		c.breaker.Close()
	}

	state := c.breaker.State()
	if state != before {
		c.tripped.Store(state != breaker.Closed)
		c.env.Stats.BreakerOpen.Store(state == breaker.Open)
		switch state {
		case breaker.Open:
			c.env.Log.Warn("breaker open: every message is failing, so only probes run")
		case breaker.Expired:
			c.env.Log.Error("breaker open for breaker.max_open: failures spend attempts again")
		case breaker.Closed:
			c.env.Log.Info("breaker closed")
		}
	}
	return state == breaker.Open
}
