package fleet

import (
	"context"
	"fmt"
	"time"
)

const (
	// renewEvery is how often a member that holds or wants anything calls the
	// store, and so how soon it learns that its share has changed.
	renewEvery = 100 * time.Millisecond
	// retryEvery and callTimeout bring every member back well within [Recovery].
	retryEvery  = 250 * time.Millisecond
	callTimeout = time.Second
	// A batch of starts covers demandSpan of this member's demand, which is
	// used up within grace, but at most rateSpan of the whole fleet's rate.
	demandSpan = 40 * time.Millisecond
	rateSpan   = 20 * time.Millisecond
)

// lease is where a member stands with the store.
type lease struct {
	slots    int       // granted, and not yet let go
	recorded int       // what the store keeps for this member
	sent     time.Time // of the last request that was answered
	batch    int       // how many starts to book at a time
	announce bool      // the limits have changed

	last      Request
	ended     time.Time     // when the last call returned
	roundTrip time.Duration // smoothed
	err       error
}

func (s *lease) usable(now time.Time) int {
	if now.Sub(s.sent) >= Trust {
		return 0
	}
	return s.slots
}

// Run leases and renews until ctx ends, then gives back every slot that no
// handler is using. Call it once.
func (l *Limiter) Run(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for ctx.Err() == nil {
		r, wait, needed := l.plan()
		if needed && wait <= 0 {
			l.call(ctx, r)
			continue
		}
		timer.Stop()
		if needed {
			timer.Reset(wait)
		}
		select {
		case <-timer.C:
		case <-l.wake:
		case <-ctx.Done():
		}
	}
	l.leave(context.WithoutCancel(ctx))
}

// plan returns the next request and how long it can wait, if one is needed at all.
func (l *Limiter) plan() (r Request, wait time.Duration, needed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now, s := time.Now(), &l.lease
	l.demand.update(now, l.running+l.waiters.Len())
	l.schedule.expire(now)

	want := min(l.demand.slots(), l.concurrency)
	s.slots = min(s.usable(now), want)
	r = l.request(now)
	r.Want = want
	if r.Interval > 0 {
		ready := min(l.waiters.Len(), l.room(now))
		// The half that is left must last until the next batch has come.
		lead := 3 * s.roundTrip
		s.batch = min(ready+l.demand.starts(demandSpan+lead), max(1, int((rateSpan+lead)/r.Interval)))
		if 2*l.schedule.count < s.batch {
			r.Starts = s.batch
		}
	}

	since := now.Sub(s.ended)
	mayGetMore := want > s.last.Want && s.slots >= s.last.Want
	switch {
	case s.err != nil:
		return r, retryEvery - since, l.limited()
	case s.announce, r.Starts > 0, mayGetMore, r.Holding < s.recorded:
		return r, 0, true
	default:
		return r, renewEvery - since, want+s.last.Want+r.Holding+l.waiters.Len() > 0
	}
}

// request returns the next request, asking for nothing.
func (l *Limiter) request(now time.Time) Request {
	r := Request{
		Scope: l.scope, Member: l.member, Sequence: l.lease.last.Sequence + 1,
		Concurrency: l.concurrency, Interval: l.schedule.interval, Booked: max(0, l.schedule.end.Sub(now)),
	}
	if l.concurrency > 0 {
		r.Holding = max(l.lease.slots, l.running)
	}
	return r
}

func (l *Limiter) call(ctx context.Context, r Request) {
	sent := time.Now()
	grant, err := l.ask(ctx, r)
	if ctx.Err() != nil {
		err = ctx.Err()
	}
	switch wasDown := l.apply(r, sent, grant, err); {
	case err == nil && wasDown:
		l.log.Info("fleet store is back")
	case err != nil && !wasDown && ctx.Err() == nil:
		l.log.Warn("fleet store is down: handlers wait for it", "error", err)
	}
}

func (l *Limiter) ask(ctx context.Context, r Request) (Grant, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return l.store.LeaseFleet(ctx, r)
}

// apply takes in the outcome of a call.
func (l *Limiter) apply(r Request, sent time.Time, grant Grant, err error) (wasDown bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now, s := time.Now(), &l.lease
	wasDown = s.err != nil
	s.last, s.ended = r, now
	if err != nil {
		s.err = fmt.Errorf("fleet limits: %w", err)
		return wasDown
	}
	s.err, s.announce, s.sent = nil, false, sent
	s.slots, s.recorded = min(grant.Slots, l.concurrency), max(grant.Slots, r.Holding)

	took := now.Sub(sent)
	s.roundTrip += (took - s.roundTrip) / 8
	if r.Starts > 0 && r.Interval == l.schedule.interval {
		// A steady delay shifts every start alike. An unusual one would push
		// these into the time of later ones, so it comes out of their grace.
		l.schedule.add(r.Starts, sent.Add(min(took, s.roundTrip)+grant.Wait), now.Add(grant.Wait))
	}
	l.admit()
	return wasDown
}

func (l *Limiter) leave(ctx context.Context) {
	l.mu.Lock()
	s := &l.lease
	s.slots = 0
	r, owes := l.request(time.Now()), s.recorded+s.last.Want > 0
	if l.timer != nil {
		l.timer.Stop()
	}
	l.mu.Unlock()
	if !owes {
		return
	}
	if _, err := l.ask(ctx, r); err != nil {
		l.log.Warn("fleet slots were not given back, and will expire", "error", err)
	}
}
