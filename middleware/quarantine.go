package middleware

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/semaphore"

	"github.com/drover/drover/internal/wait"
	"github.com/drover/drover/transport"
)

// A redelivery proves that a message was held when a worker died, not that it
// killed the worker. So the evidence is gathered in stages, by losses:
const (
	// From here it runs beside other messages, but beside no other suspect.
	suspectAt = 2
	// From here nothing else in the worker runs with it.
	aloneAt = 3
	// By here it has started alone three times and never returned.
	convictAt = 6
)

const (
	// aloneLull lets the acks and records of earlier work land before a run that may be fatal.
	aloneLull = 150 * time.Millisecond
	// staggerSpan spreads out suspects that arrive together.
	staggerSpan = time.Second
	// renewAt is the receive at which a guarded message is copied, well before
	// any limit at which the broker would delete it.
	renewAt = 3
	// With no other evidence, a message is a suspect from a receive in this range.
	leastSuspicious, mostSuspicious = 3, 10
)

var errCrashes = fmt.Errorf("the process died %d times while this message ran alone", convictAt-aloneAt)

// Floor is the right to run handlers. All of a worker's consumers share it, so
// that a suspect can have it to itself.
type Floor struct{ places *semaphore.Weighted }

const wholeFloor = math.MaxInt32

// NewFloor returns an empty floor.
func NewFloor() *Floor { return &Floor{semaphore.NewWeighted(wholeFloor)} }

// clear waits until no handler runs, and lets none start until vacate is
// called. It gives up on handlers that outlast the timeout.
func (f *Floor) clear(ctx context.Context, env *Env) bool {
	env.Log.Warn("a message may have crashed the process more than once; all handlers pause while it runs alone")
	patience, cancel := context.WithTimeout(ctx, env.Policy.Load().Timeout)
	defer cancel()
	if f.places.Acquire(patience, wholeFloor) != nil {
		return false
	}
	wait.Sleep(ctx, aloneLull)
	return true
}

func (f *Floor) vacate() { f.places.Release(wholeFloor) }

// Quarantine finds a message that kills the process, without blaming those
// that were held beside it. Its evidence comes from the guard's store or, with
// no store, from the broker's side queue. With neither it convicts nothing: it
// lets the innocent finish, and leaves the culprit to the broker's own limit.
type Quarantine struct {
	env   *Env
	floor *Floor
	turn  *semaphore.Weighted // one suspect at a time

	side     transport.Isolator // nil if there is none to use
	arrivals wait.Signal
}

// NewQuarantine returns the quarantine of one consumer.
func NewQuarantine(env *Env, floor *Floor) *Quarantine {
	q := &Quarantine{env: env, floor: floor, turn: semaphore.NewWeighted(1), arrivals: wait.NewSignal()}
	if !env.Ordered {
		q.side, _ = env.Queue.(transport.Isolator)
	}
	return q
}

// Screen sets redelivered messages aside, which both notes their loss and
// resets the broker's count. It goes above the guard.
func (q *Quarantine) Screen(next Step) Step {
	return func(ctx context.Context, job *Job) Outcome {
		receives, info := job.Delivery.Receives, q.env.Info
		if receives == 1 || job.screened {
			return next(ctx, job)
		}
		// If the copy fails, running the message beats holding it until copies work.
		if q.side != nil && !job.suspected && (!q.env.Guarded || receives >= renewAt) {
			job.suspected = true
			return Outcome{Kind: Suspected}
		}
		job.screened = true
		last := info.ReceiveLimit - 2
		if job.Queued {
			last = info.ReceiveLimit // it was only held up by the one ahead, which has just gone
		}
		if info.DeletesAtLimit && receives >= max(last, renewAt) {
			return dead(ReasonDeliveryLimit, fmt.Errorf(
				"it was delivered %d times and never settled, and the broker deletes it after %d", receives, info.ReceiveLimit))
		}
		return next(ctx, job)
	}
}

// Line convicts, or makes suspects wait their turn off their slots. It goes below the guard.
func (q *Quarantine) Line(next Step) Step {
	return func(ctx context.Context, job *Job) Outcome {
		losses, proven := q.losses(job)
		if losses < suspectAt {
			return next(ctx, job)
		}
		if proven && losses >= convictAt {
			return dead(ReasonCrashed, errCrashes)
		}

		if !proven {
			job.hold(time.Until(job.Received.Add(stagger(job.Delivery))))
		}
		var err error
		job.Park(func(context.Context) { err = q.turn.Acquire(ctx, 1) })
		if err != nil {
			return interrupted
		}
		defer q.turn.Release(1)
		job.onTrial = true
		defer func() { job.onTrial = false }()
		return next(ctx, job)
	}
}

// Watch gives each handler its place on the floor, and notes a strike just
// before a message starts whose claim has lapsed before. It goes below
// everything that makes a job wait.
func (q *Quarantine) Watch(next Step) Step {
	return func(ctx context.Context, job *Job) Outcome {
		evidence := true // that a crash now would be
		switch {
		case job.Alone:
		case job.onTrial && q.mustRunAlone(job):
			if evidence = q.floor.clear(ctx, q.env); evidence {
				defer q.floor.vacate()
			}
		default:
			if !q.floor.places.TryAcquire(1) && q.floor.places.Acquire(ctx, 1) != nil {
				return interrupted
			}
			defer q.floor.places.Release(1)
		}
		if c := job.claim.Load(); c != nil && c.Tally.Lapses > 0 && evidence && c.strike() != nil {
			return interrupted
		}

		outcome := next(ctx, job)
		if outcome.Kind != Interrupted {
			job.history.Losses, job.cleared = 0, true
		}
		return outcome
	}
}

// losses counts the workers that died holding the job, and says whether those
// past suspectAt are known to have died while it ran.
func (q *Quarantine) losses(job *Job) (n int, proven bool) {
	d := job.Delivery
	switch c := job.claim.Load(); {
	case job.cleared:
		return 0, false
	case c != nil:
		// A claim lapses whether or not its message had started, so only the first counts.
		return min(c.Tally.Lapses, 1) + c.Tally.Strikes, true
	case job.isolated:
		return job.history.Losses, true
	}
	// Every deploy and reconnect adds a receive to all that was held, so the
	// count means little until it has used up much of the broker's limit.
	suspicious := min(max(q.env.Info.ReceiveLimit/2, leastSuspicious), mostSuspicious)
	if q.env.Info.Retry == transport.RetryInPlace {
		// Failures count as receives too, but could not account for this many.
		suspicious = max(suspicious, q.env.Policy.Load().MaxAttempts+1)
	}
	return d.Receives - suspicious + suspectAt, false
}

func (q *Quarantine) mustRunAlone(job *Job) bool {
	losses, proven := q.losses(job)
	return losses >= aloneAt && (proven || q.env.Info.ReceiveLimit > 0)
}

// stagger gives each suspect a place in line by its content, and reverses the
// line at every redelivery. So within two crashes, each has run before the culprit.
func stagger(d *transport.Delivery) time.Duration {
	hash := xxhash.Sum64String(d.ID) ^ xxhash.Sum64(d.Body)
	offset := time.Duration(hash % uint64(staggerSpan))
	if d.Receives%2 == 0 {
		return staggerSpan - offset
	}
	return offset
}

// isolate reports whether the job moved to the side queue.
func (q *Quarantine) isolate(job *Job) bool {
	history := job.history
	if !q.env.Guarded && job.Delivery.Receives > 1 {
		history.Losses++
	}
	err := job.settle(func(ctx context.Context) error { return q.side.Isolate(ctx, job.Delivery, history) })
	switch {
	case err == nil:
		q.env.Stats.Copies.Add(1)
		q.arrivals.Raise()
	case !errors.Is(err, errors.ErrUnsupported) && !errors.Is(err, transport.ErrLeaseLost):
		q.env.Log.Warn("a redelivered message was not set aside", "id", printable(job.view.ID), "error", describe(err))
	}
	return err == nil
}
