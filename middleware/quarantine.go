package middleware

import (
	"context"
	"errors"
	"fmt"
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
	// staggerSpan spreads out suspects that arrive together.
	staggerSpan = time.Second
	// renewAt is the receive at which a guarded message is copied, well before
	// any limit at which the broker would delete it.
	renewAt = 3
	// With no other evidence, a message is a suspect from a receive in this range.
	leastSuspicious, mostSuspicious = 3, 10
)

var errCrashes = fmt.Errorf("the process died %d times while this message ran alone", convictAt-aloneAt)

// quarantine finds a message that kills the process, without blaming those
// that were held beside it. Its evidence comes from the guard's store or, with
// no store, from the broker's side queue. With neither it convicts nothing: it
// lets the innocent finish, and leaves the culprit to the broker's own limit.
type quarantine struct {
	env   *Env
	floor *Floor
	turn  *semaphore.Weighted // one suspect at a time

	side     transport.Isolator // nil if there is none to use
	arrivals wait.Signal
}

// suspicion is what the quarantine has noted of one job.
type suspicion struct {
	isolated bool // it came from the side queue
	alone    bool // nothing else in the worker runs until it is settled
	accused  bool // screen has tried to set it aside
	screened bool // screen has let it through once
	onTrial  bool // it has the suspects' turn
	cleared  bool // its handler has returned, so it crashes nothing
}

func newQuarantine(env *Env, floor *Floor) *quarantine {
	q := &quarantine{env: env, floor: floor, turn: semaphore.NewWeighted(1), arrivals: wait.NewSignal()}
	if !env.Ordered {
		q.side, _ = env.Queue.(transport.Isolator)
	}
	return q
}

// screen sets redelivered messages aside, which both notes their loss and
// resets the broker's count. It goes above the guard.
func (q *quarantine) screen(next step) step {
	return func(ctx context.Context, job *Job) outcome {
		receives, info := job.Delivery.Receives, q.env.Info
		if receives == 1 || job.suspicion.screened {
			return next(ctx, job)
		}
		// If the copy fails, running the message beats holding it until copies work.
		if q.side != nil && !job.suspicion.accused && (!q.env.Guarded || receives >= renewAt) {
			job.suspicion.accused = true
			return outcome{kind: Suspected}
		}
		job.suspicion.screened = true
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

// line convicts, or makes suspects wait their turn off their slots. It goes below the guard.
func (q *quarantine) line(next step) step {
	return func(ctx context.Context, job *Job) outcome {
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
		job.suspicion.onTrial = true
		out := interrupted
		defer func() {
			// One that is done keeps its turn until it is acked. If the next suspect
			// crashed the worker before then, that would count against both.
			if out.kind != Done {
				q.endTurn(job)
			}
		}()
		out = next(ctx, job)
		return out
	}
}

// endTurn lets the next suspect run, if the job has the turn.
func (q *quarantine) endTurn(job *Job) {
	if job.suspicion.onTrial {
		job.suspicion.onTrial = false
		q.turn.Release(1)
	}
}

// watch gives each handler its place on the floor, and notes a strike just
// before a message starts whose claim has lapsed before. It goes below
// everything that makes a job wait.
func (q *quarantine) watch(next step) step {
	return func(ctx context.Context, job *Job) outcome {
		evidence := true // that a crash now would be
		switch {
		case job.suspicion.alone:
		case job.suspicion.onTrial && q.mustRunAlone(job):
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

		out := next(ctx, job)
		if out.kind != Interrupted {
			job.history.Losses, job.suspicion.cleared = 0, true
		}
		return out
	}
}

// losses counts the workers that died holding the job, and says whether those
// past suspectAt are known to have died while it ran.
func (q *quarantine) losses(job *Job) (n int, proven bool) {
	d := job.Delivery
	switch c := job.claim.Load(); {
	case job.suspicion.cleared:
		return 0, false
	case c != nil:
		// A claim lapses whether or not its message had started, so only the first counts.
		return min(c.Tally.Lapses, 1) + c.Tally.Strikes, true
	case job.suspicion.isolated:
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

func (q *quarantine) mustRunAlone(job *Job) bool {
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
func (q *quarantine) isolate(job *Job) bool {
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
		q.env.Log.Warn("a redelivered message was not set aside", "id", printable(job.view.ID), "error", Describe(err))
	}
	return err == nil
}
