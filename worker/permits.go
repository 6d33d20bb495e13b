package worker

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/drover/drover/internal/fleet"
	"github.com/drover/drover/internal/wait"
)

const (
	// rateBurst is the most unused rate that carries over, which makes up for late timers.
	rateBurst = 20 * time.Millisecond
	// ratePoll is how soon a waiting job sees a new rate.
	ratePoll = 250 * time.Millisecond
)

// permits applies the rates, and the fleet's concurrency, to jobs that have a slot.
type permits struct {
	rate  atomic.Pointer[rate.Limiter] // nil with no limit
	line  *semaphore.Weighted          // of jobs waiting on rate
	fleet *fleet.Limiter               // nil with no fleet store
	// waiting counts the jobs that are held back.
	waiting atomic.Int64
}

func newPermits(fleet *fleet.Limiter) *permits {
	return &permits{fleet: fleet, line: semaphore.NewWeighted(1)}
}

func (p *permits) setRate(perSecond Rate) {
	limit := rate.Limit(perSecond)
	if current := p.rate.Load(); limit == 0 {
		p.rate.Store(nil)
	} else if current == nil || current.Limit() != limit {
		p.rate.Store(rate.NewLimiter(limit, 1+int(float64(limit)*rateBurst.Seconds())))
	}
}

func (p *permits) Acquire(ctx context.Context) bool {
	if p.fleet == nil && p.rate.Load() == nil {
		return true
	}
	p.waiting.Add(1)
	defer p.waiting.Add(-1)
	return p.awaitRate(ctx) && (p.fleet == nil || p.fleet.Acquire(ctx) == nil)
}

func (p *permits) Release() {
	if p.fleet != nil {
		p.fleet.Release()
	}
}

// awaitRate reserves nothing ahead, so that a new rate applies to those already waiting.
func (p *permits) awaitRate(ctx context.Context) bool {
	if p.rate.Load() == nil {
		return true
	}
	if !p.line.TryAcquire(1) && p.line.Acquire(ctx, 1) != nil {
		return false
	}
	defer p.line.Release(1)
	for limiter := p.rate.Load(); limiter != nil && !limiter.Allow(); limiter = p.rate.Load() {
		seconds := min((1-limiter.Tokens())/float64(limiter.Limit()), ratePoll.Seconds())
		if !wait.Sleep(ctx, time.Duration(seconds*float64(time.Second))+1) {
			return false
		}
	}
	return true
}
