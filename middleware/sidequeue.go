package middleware

import (
	"context"
	"time"

	"github.com/drover/drover/transport"
)

const (
	// sidePoll is how often the side queue is checked for what other workers left there.
	sidePoll = 5 * time.Second
	// sideSearch is the longest that the floor stays clear with nothing to run.
	sideSearch = 2 * time.Second
)

// Admitter is how messages from the side queue enter the worker.
type Admitter interface {
	// AwaitRoom blocks until the worker would start one more message soon.
	AwaitRoom(ctx context.Context) bool
	// Admit makes a job of d, lets prepare mark it, and starts it. The channel
	// is closed when the job has left the worker.
	Admit(d *transport.Delivery, prepare func(*Job)) <-chan struct{}
}

// ServeSuspects runs what is in the quarantine's side queue until ctx ends. It
// closes caughtUp when it first finds the queue empty.
func (c *Chain) ServeSuspects(ctx context.Context, worker Admitter, caughtUp chan<- struct{}) {
	q := c.quarantine
	if q.side != nil {
		q.empty(ctx, worker)
	}
	close(caughtUp)
	if q.side == nil {
		return
	}

	poll := time.NewTicker(sidePoll)
	defer poll.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-poll.C:
		case <-q.arrivals:
		}
		q.empty(ctx, worker)
	}
}

// empty takes messages until there are none. A suspect is held only while it
// runs, so that its redelivery is evidence against it and no other.
func (q *quarantine) empty(ctx context.Context, worker Admitter) {
	for worker.AwaitRoom(ctx) {
		d := q.next(ctx)
		switch {
		case d == nil:
			return
		case needsFloor(d):
			awaitClosed(ctx, worker.Admit(d, putBack)) // it may not be held while the floor clears
			q.runAlone(ctx, worker)
		case d.History.Losses >= suspectAt:
			awaitClosed(ctx, worker.Admit(d, fromSide))
		default:
			worker.Admit(d, fromSide)
		}
	}
}

// runAlone clears the floor for the first message that needs it. Another
// worker may have taken that one, so the search is bounded.
func (q *quarantine) runAlone(ctx context.Context, worker Admitter) {
	if !q.floor.clear(ctx, q.env) {
		return
	}
	defer q.floor.vacate()
	for began := time.Now(); time.Since(began) < sideSearch; {
		d := q.next(ctx)
		if d == nil {
			return
		}
		if needsFloor(d) {
			awaitClosed(ctx, worker.Admit(d, func(job *Job) { job.suspicion.isolated, job.suspicion.alone = true, true }))
			return
		}
		awaitClosed(ctx, worker.Admit(d, putBack))
	}
}

func needsFloor(d *transport.Delivery) bool {
	return d.Receives == 1 && d.History.Losses >= aloneAt && d.History.Losses < convictAt
}

func fromSide(job *Job) { job.suspicion.isolated = true }

// putBack sends a job to the back of the side queue, without running it.
func putBack(job *Job) {
	job.suspicion.isolated = true
	job.Recall()
}

// next leaves outages to be reported by the main queue's intake.
func (q *quarantine) next(ctx context.Context) *transport.Delivery {
	if ctx.Err() != nil {
		return nil
	}
	d, _ := q.side.NextIsolated(q.env.Life)
	return d
}

func awaitClosed(ctx context.Context, c <-chan struct{}) {
	select {
	case <-c:
	case <-ctx.Done():
	}
}
