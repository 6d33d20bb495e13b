package worker

import (
	"cmp"
	"context"
	"time"

	"github.com/drover/drover/internal/adaptive"
	"github.com/drover/drover/middleware"
)

const (
	// tick is the period of the one timer behind every lease, claim and limit.
	tick = 100 * time.Millisecond
	// shedAfter is how long a message may wait beyond the window before it is
	// offered to other workers.
	shedAfter = 2 * time.Second
)

// tender is the state of the tending loop.
type tender struct {
	*runner
	applied *Consumer
	limit   *adaptive.Limit
	window  window
}

// tend looks after every held message and sizes the limits, until ctx ends. It
// sleeps while nothing is held.
func (r *runner) tend(ctx context.Context) {
	t := &tender{runner: r}
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	defer r.crew.dismiss(true)
	for last := time.Now(); ; {
		now := time.Now()
		seen := t.observe(now.Sub(last))
		last = now
		t.apply(r.settings.Load())
		t.visit(now, t.replan(seen))

		if r.held.size() == 0 && seen.flow == (flow{}) {
			ticker.Stop()
			r.crew.dismiss(false)
			if !r.retune.Wait(ctx) {
				return
			}
			// The size of the first bodies is all that the first plan lacks.
			last = time.Now()
			t.replan(t.observe(0))
			ticker.Reset(tick)
		}
		select {
		case <-ticker.C:
		case <-r.held.rushed:
			ticker.Reset(tick)
		case <-ctx.Done():
			return
		}
	}
}

func (t *tender) observe(elapsed time.Duration) observation {
	return observation{
		elapsed:   elapsed,
		flow:      t.held.takeFlow(),
		runs:      t.meter.read(),
		throttled: t.permits.waiting.Load() > 0 || t.stats.BreakerOpen.Load(),
	}
}

func (t *tender) apply(settings *Consumer) {
	if settings == t.applied {
		return
	}
	if t.applied == nil || t.applied.Concurrency != settings.Concurrency {
		t.limit = adaptive.New(settings.Concurrency.Min, settings.Concurrency.Max)
	}
	t.applied = settings

	t.env.Policy.Store(&middleware.Policy{
		Timeout:      settings.Timeout,
		MaxAttempts:  cmp.Or(settings.Retry.MaxAttempts, middleware.DefaultAttempts(t.env.Info)),
		InitialDelay: settings.Retry.InitialDelay,
		MaxDelay:     settings.Retry.MaxDelay,
		BreakerOff:   settings.Breaker.Disabled,
		MaxOpen:      settings.Breaker.MaxOpen,
	})
	t.permits.setRate(settings.Rate)
	t.links.setFleetLimits(settings.Fleet)
}

func (t *tender) replan(seen observation) *plan {
	settings, perSlot := t.applied, max(t.binding.batch.Size, 1)
	if seen.elapsed > 0 {
		t.limit.Observe(adaptive.Sample{
			Elapsed:    seen.elapsed,
			Succeeded:  seen.runs.succeeded,
			Overloaded: seen.runs.overloaded,
			Latency:    seen.runs.latency(),
			Busiest:    (seen.runs.busiest + perSlot - 1) / perSlot,
		})
	}
	rate := cmp.Or(min(settings.Rate, settings.Fleet.Rate), settings.Rate, settings.Fleet.Rate)
	p := t.window.next(seen, limits{
		slots:    t.limit.Value(),
		batch:    t.binding.batch,
		rate:     float64(rate),
		fleetCap: settings.Fleet.Concurrency * perSlot,
	})
	t.plan.Store(p)
	// A window that gets through twice what it expected within a tick is too
	// small. It is planned again at once, so that a burst does not wait for the next.
	t.held.setRush(p.usable + 2*p.ahead)

	open := p.slots
	if settings.Paused || t.env.Consuming.Err() != nil {
		open = 0
	}
	t.batchSlots.resize(open)
	t.slots.resize(open * perSlot)
	t.intake.allow(!settings.Paused)
	t.env.Crowded.Store(int(t.stats.Parked.Load()) > p.parkable/2)
	t.makeRoom()
	return p
}

// visit renews what is due, and lets go of what should not be here.
func (t *tender) visit(now time.Time, p *plan) {
	generation := t.intake.generation.Load()
	var waiting, waitingBytes, stuck int
	t.held.each(func(held *task) {
		held.Tend(now)
		phase := held.Phase()
		if phase == middleware.Waiting {
			waiting++
			waitingBytes += len(held.Delivery.Body)
		} else if phase == middleware.Parked && held.generation == generation {
			stuck++
		}

		surplus := waiting > p.window()+p.ahead && (waitingBytes > maxParkedBytes || now.Sub(held.Received) > shedAfter)
		// An ordered message cannot be renewed by a copy, and each hand-back spends
		// one of its receives, so it stays for as long as it is only parked.
		overdue := phase <= middleware.Parked && held.Overdue(now, t.env.Ordered && phase == middleware.Parked)
		switch {
		case t.intake.stopped.Load(), overdue && !t.env.Ordered, surplus && t.canShed(held, p):
			held.Recall()
		case overdue && !held.Abandoned():
			// One message cannot go back alone and keep its place, so all do.
			t.intake.restart()
		}
	})
	t.intake.stuck.Store(int64(stuck))
	t.intake.ticked.Raise()
}

// canShed allows a message to be handed back once, where that will not bring
// it straight back or near the broker's limit.
func (t *tender) canShed(held *task, p *plan) bool {
	limit := t.env.Info.ReceiveLimit
	return !t.env.Ordered && held.Phase() == middleware.Waiting && held.Delivery.Receives == 1 &&
		(limit == 0 || limit > 2) && t.intake.prefetch.Load() <= int64(2*p.window())
}
