package worker

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/drover/drover/internal/fleet"
	"github.com/drover/drover/internal/wait"
	"github.com/drover/drover/middleware"
)

const (
	// rateBurst is the most unused rate that carries over, which makes up for late timers.
	rateBurst = 20 * time.Millisecond
	// ratePoll is how soon a waiting job sees a new rate.
	ratePoll = 250 * time.Millisecond
)

// gate decides when a handler may start.
type gate struct {
	consuming context.Context
	messages  slots
	batches   slots

	rate  atomic.Pointer[rate.Limiter] // nil with no limit
	line  *semaphore.Weighted          // of jobs waiting on rate
	fleet *fleet.Limiter               // nil with no fleet store
	// fleetBatches keeps the fleet's concurrency where that counts batches.
	fleetBatches *fleet.Limiter
	// pacing counts the jobs that have a slot and wait on a rate or the fleet.
	pacing atomic.Int64
}

func newGate(consuming context.Context, l *links) *gate {
	return &gate{consuming: consuming, fleet: l.limiter, fleetBatches: l.batchLimiter, line: semaphore.NewWeighted(1)}
}

func (g *gate) setRates(settings *Consumer) {
	if g.fleetBatches != nil {
		g.fleet.Set(float64(settings.Fleet.Rate), 0)
		g.fleetBatches.Set(0, settings.Fleet.Concurrency)
	} else if g.fleet != nil {
		g.fleet.Set(float64(settings.Fleet.Rate), settings.Fleet.Concurrency)
	}
	limit := rate.Limit(settings.Rate)
	if current := g.rate.Load(); limit == 0 {
		g.rate.Store(nil)
	} else if current == nil || current.Limit() != limit {
		g.rate.Store(rate.NewLimiter(limit, 1+int(float64(limit)*rateBurst.Seconds())))
	}
}

// slot bounds concurrency. A job that runs alone passes the whole gate: those
// holding its slots and permits are waiting for it.
func (g *gate) slot(next middleware.Step) middleware.Step {
	return func(ctx context.Context, job *middleware.Job) middleware.Outcome {
		if !job.Alone {
			if !g.messages.acquire(ctx) {
				return middleware.Outcome{Kind: middleware.Interrupted}
			}
			defer g.messages.release()
		}
		return next(ctx, job)
	}
}

// pace applies the rates and the fleet's concurrency. It comes after the slot,
// so that permits are spent when they are granted and never in a burst.
func (g *gate) pace(next middleware.Step) middleware.Step {
	return func(ctx context.Context, job *middleware.Job) middleware.Outcome {
		if !job.Alone && (g.fleet != nil || g.rate.Load() != nil) {
			if !g.permit(ctx) {
				return middleware.Outcome{Kind: middleware.Interrupted}
			}
			if g.fleet != nil {
				defer g.fleet.Release()
			}
		}
		if g.consuming.Err() != nil {
			<-ctx.Done() // the drain recalls it once intake has stopped
			return middleware.Outcome{Kind: middleware.Interrupted}
		}
		return next(ctx, job)
	}
}

func (g *gate) permit(ctx context.Context) bool {
	g.pacing.Add(1)
	defer g.pacing.Add(-1)
	return g.awaitRate(ctx) && (g.fleet == nil || g.fleet.Acquire(ctx) == nil)
}

func (g *gate) acquireBatch(ctx context.Context) bool {
	if !g.batches.acquire(ctx) {
		return false
	}
	if g.fleetBatches != nil && g.fleetBatches.Acquire(ctx) != nil {
		g.batches.release()
		return false
	}
	if g.consuming.Err() != nil {
		g.releaseBatch()
		return false
	}
	return true
}

func (g *gate) releaseBatch() {
	if g.fleetBatches != nil {
		g.fleetBatches.Release()
	}
	g.batches.release()
}

// awaitRate reserves nothing ahead, so that a new rate applies to those already waiting.
func (g *gate) awaitRate(ctx context.Context) bool {
	if g.rate.Load() == nil {
		return true
	}
	if !g.line.TryAcquire(1) && g.line.Acquire(ctx, 1) != nil {
		return false
	}
	defer g.line.Release(1)
	for limiter := g.rate.Load(); limiter != nil && !limiter.Allow(); limiter = g.rate.Load() {
		seconds := min((1-limiter.Tokens())/float64(limiter.Limit()), ratePoll.Seconds())
		if !wait.Sleep(ctx, time.Duration(seconds*float64(time.Second))+1) {
			return false
		}
	}
	return true
}
