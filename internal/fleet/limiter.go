// Package fleet limits the rate and concurrency of handlers across all the
// processes that share a [Store].
package fleet

import (
	"container/list"
	"context"
	"crypto/rand"
	"log/slog"
	"math"
	"sync"
	"time"
)

// longestInterval keeps sums of intervals far from overflow.
const longestInterval = 365 * 24 * time.Hour

// Limiter is one process's part in a fleet's limits. It admits handlers from
// what it has leased, and [Limiter.Run] keeps that topped up. It is safe for
// concurrent use.
type Limiter struct {
	store         Store
	scope, member string
	log           *slog.Logger
	wake          chan struct{} // tells Run to look again

	mu          sync.Mutex
	concurrency int
	running     int
	waiters     list.List   // of chan struct{}, closed on admission
	timer       *time.Timer // admits a waiter when the next start is due
	demand      demand
	schedule    schedule
	lease       lease
}

// New returns a limiter with no limits set.
func New(store Store, scope string, log *slog.Logger) *Limiter {
	return &Limiter{store: store, scope: scope, member: rand.Text(), log: log, wake: make(chan struct{}, 1)}
}

// Set changes the fleet's starts a second and handlers at once. Zero is no limit.
func (l *Limiter) Set(rate float64, concurrency int) {
	var interval time.Duration
	if rate > 0 {
		interval = time.Duration(math.Ceil(min(float64(time.Second)/rate, float64(longestInterval))))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if interval != l.schedule.interval {
		l.schedule = schedule{interval: interval}
	}
	l.concurrency = max(0, concurrency)
	l.lease.slots = min(l.lease.slots, l.concurrency)
	l.lease.announce = l.limited()
	l.admit()
	l.nudge()
}

// Acquire waits until a handler may start. Callers are admitted in order. The
// only error is ctx's; after nil the caller must call [Limiter.Release].
func (l *Limiter) Acquire(ctx context.Context) error {
	l.mu.Lock()
	l.demand.peak = max(l.demand.peak, l.running+l.waiters.Len()+1)
	if l.waiters.Len() == 0 && l.start() {
		l.mu.Unlock()
		return nil
	}
	admitted := make(chan struct{})
	place := l.waiters.PushBack(admitted)
	l.admit()
	l.nudge()
	l.mu.Unlock()

	select {
	case <-admitted:
		return nil
	case <-ctx.Done():
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	select {
	case <-admitted:
		l.finish()
	default:
		l.waiters.Remove(place)
	}
	return ctx.Err()
}

// Release says that an admitted handler has returned.
func (l *Limiter) Release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.finish()
}

// Err returns the store's current outage, or nil. With no limit set it is nil.
func (l *Limiter) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.limited() {
		return nil
	}
	return l.lease.err
}

func (l *Limiter) limited() bool { return l.concurrency > 0 || l.schedule.interval > 0 }

// start counts one more handler as running, if both limits allow it now.
func (l *Limiter) start() bool {
	if l.limited() {
		now := time.Now()
		if l.room(now) == 0 {
			return false
		}
		if l.schedule.interval > 0 {
			taken := l.schedule.take(now)
			if 2*l.schedule.count < l.lease.batch {
				l.nudge()
			}
			if !taken {
				return false
			}
			l.demand.started++
		}
	}
	l.running++
	return true
}

func (l *Limiter) finish() {
	l.running--
	l.admit()
	// A slot is owed to another member, or a waiter now lacks only a start.
	if l.concurrency > 0 && (l.running >= l.lease.slots || l.waiters.Len() > 0 && l.running < l.lease.slots) {
		l.nudge()
	}
}

// room is how many more handlers the concurrency limit allows.
func (l *Limiter) room(now time.Time) int {
	if l.concurrency == 0 {
		return math.MaxInt
	}
	return max(0, l.lease.usable(now)-l.running)
}

// admit starts as many waiters as the limits allow.
func (l *Limiter) admit() {
	for l.waiters.Len() > 0 && l.start() {
		close(l.waiters.Remove(l.waiters.Front()).(chan struct{}))
	}
	if l.waiters.Len() == 0 || l.schedule.count == 0 {
		return
	}
	now := time.Now()
	if l.room(now) == 0 {
		return
	}
	wait := l.schedule.batches[0].due.Sub(now)
	if l.timer != nil {
		l.timer.Reset(wait)
		return
	}
	l.timer = time.AfterFunc(wait, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.admit()
	})
}

func (l *Limiter) nudge() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}
