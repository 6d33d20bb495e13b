package middleware

import (
	"context"
	"time"

	"github.com/drover/drover/transport"
)

// sidePoll is how often the side queue is checked for what other workers left there.
const sidePoll = 5 * time.Second

// Admitter is how a quarantine hands messages from its side queue to the worker.
type Admitter interface {
	// AwaitRoom blocks until the worker would start one more message soon.
	AwaitRoom(ctx context.Context) bool
	// Admit makes a job of d, lets prepare mark it, and starts it. The channel
	// is closed when the job has left the worker.
	Admit(d *transport.Delivery, prepare func(*Job)) <-chan struct{}
}

// Serve runs what is in the side queue until ctx ends. It closes caughtUp when
// it first finds the queue empty.
func (q *Quarantine) Serve(ctx context.Context, worker Admitter, caughtUp chan<- struct{}) {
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
func (q *Quarantine) empty(ctx context.Context, worker Admitter) {
	for worker.AwaitRoom(ctx) {
		d := q.next(ctx)
		if d == nil {
			return
		}
		losses := d.History.Losses
		needsFloor := d.Receives == 1 && losses >= aloneAt && losses < convictAt
		left := worker.Admit(d, func(job *Job) {
			job.isolated = true
			if needsFloor {
				job.Recall() // it may not be held while the floor clears
			}
		})
		if losses >= suspectAt {
			awaitClosed(ctx, left)
		}
		if needsFloor {
			q.runAlone(ctx, worker)
		}
	}
}

// runAlone clears the floor, then works through the side queue up to the first
// message that needs it.
func (q *Quarantine) runAlone(ctx context.Context, worker Admitter) {
	leave := q.floor.clear(ctx, q.env.Policy.Load().Timeout)
	defer leave()
	for d := q.next(ctx); d != nil; d = q.next(ctx) {
		awaitClosed(ctx, worker.Admit(d, func(job *Job) { job.isolated, job.Alone = true, true }))
		if d.History.Losses >= aloneAt {
			return
		}
	}
}

// next leaves outages to be reported by the main queue's intake.
func (q *Quarantine) next(ctx context.Context) *transport.Delivery {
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
