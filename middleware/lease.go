package middleware

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/drover/drover/transport"
)

// Tend renews the job's lease and claim once they are half spent, and cancels
// the job when one is lost. The worker calls it for every job from one ticker,
// so a job that finishes early costs no timer and no renewal.
func (j *Job) Tend(now time.Time) {
	if j.Delivery.Lost() || !j.lease.tend(now, j) {
		j.loseLease()
	}
	if c := j.claim.Load(); c != nil && !c.lease.tend(now, c) {
		c.ctx.cancel(errClaimLost)
	}
}

func (j *Job) renew(expires time.Time) (time.Time, error) {
	ctx, cancel := context.WithDeadline(j.env.Life, expires)
	defer cancel()
	expires, err := j.Delivery.Extend(ctx)
	if err == nil {
		j.env.Stats.LeasesRenewed.Add(1)
	}
	if !errors.Is(err, transport.ErrLeaseLost) && j.env.Life.Err() == nil {
		// A worker with no room asks for no messages, so this is its only sign of an outage.
		j.env.Health.Report(PartLeases, err)
	}
	return expires, err
}

func (j *Job) loseLease() {
	if j.lease.end() {
		j.env.Stats.LeasesLost.Add(1)
		if j.Phase() == Running {
			j.env.Log.Warn("lease lost; cancelling the handler", "id", printable(j.view.ID))
		}
	}
	j.ctx.cancel(transport.ErrLeaseLost)
}

// settle makes one call that settles the delivery. No renewal overlaps it or
// follows its success, since a late one would overwrite a retry's delay.
func (j *Job) settle(call func(ctx context.Context) error) error {
	if !j.lease.suspend() {
		return transport.ErrLeaseLost
	}
	err := call(j.env.Life)
	if j.unanswered && errors.Is(err, transport.ErrLeaseLost) && j.Delivery.Expires.IsZero() && !j.Delivery.Lost() {
		// This lease ends only with its link, which is up. So the earlier call
		// settled it, and only the reply was lost.
		err = nil
	}
	switch {
	case err == nil:
		j.lease.end()
	case errors.Is(err, transport.ErrLeaseLost):
		j.loseLease()
	default:
		j.unanswered = j.unanswered || !errors.Is(err, errors.ErrUnsupported)
		j.lease.resume()
	}
	return err
}

var errClaimLost = fmt.Errorf("idempotency claim: %w", transport.ErrLeaseLost)

// renewer extends a lease that would end at expires.
type renewer interface {
	renew(expires time.Time) (time.Time, error)
}

// lease is a right that ends unless it is renewed: a delivery's, or a claim's.
type lease struct {
	mu        sync.Mutex
	expires   time.Time // zero if it needs no renewal
	renewAt   time.Time
	renewing  chan struct{} // closed when the renewal under way ends
	suspended bool
	refused   bool
	ended     bool
}

func (l *lease) grant(now, expires time.Time) {
	if !expires.IsZero() {
		l.expires, l.renewAt = expires, now.Add(expires.Sub(now)/2)
	}
}

// tend starts a renewal if one is due, and reports whether the lease may still hold.
func (l *lease) tend(now time.Time, r renewer) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.expires.IsZero() || l.suspended || l.ended {
		return true
	}
	if l.refused || !now.Before(l.expires) {
		return false
	}
	if l.renewing == nil && !now.Before(l.renewAt) {
		l.renewing = make(chan struct{})
		go l.renew(r, l.expires)
	}
	return true
}

func (l *lease) renew(r renewer, expires time.Time) {
	renewed, err := r.renew(expires)

	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if err == nil {
		l.grant(now, renewed)
	} else {
		l.refused = errors.Is(err, transport.ErrLeaseLost)
		l.renewAt = now.Add(expires.Sub(now) / 4)
	}
	close(l.renewing)
	l.renewing = nil
}

// suspend stops renewals and waits out the one under way. It reports whether
// the lease is still worth a call.
func (l *lease) suspend() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.suspended = true
	if renewing := l.renewing; renewing != nil {
		l.mu.Unlock()
		<-renewing
		l.mu.Lock()
	}
	l.suspended = !l.refused
	return !l.refused && !l.ended
}

func (l *lease) resume() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.suspended = false
}

// end stops renewals for good, and reports whether this call was the first to.
func (l *lease) end() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	first := !l.ended
	l.ended = true
	return first
}
