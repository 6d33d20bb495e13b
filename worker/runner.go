package worker

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/drover/drover/internal/wait"
	"github.com/drover/drover/middleware"
	"github.com/drover/drover/transport"
)

// lifetimes are the stages of a runner's end, in order.
type lifetimes struct {
	consuming context.Context // ends when the drain begins
	stop      context.CancelCauseFunc
	patience  context.Context // ends at the drain timeout
	life      context.Context // ends when the drain is over
}

// runner moves messages from an open queue through the chain.
type runner struct {
	*consumer
	lifetimes
	links *links
	env   *middleware.Env
	// values is the parent of every job's context. It never ends.
	values context.Context

	identifier *middleware.Identifier
	guard      *middleware.Guard // nil when it is off
	quarantine *middleware.Quarantine
	settler    *middleware.Settler
	telemetry  *middleware.Telemetry
	gate       *gate
	meter      meter
	held       held
	crew       crew

	// plan is how much to hold. The tending loop replaces it.
	plan atomic.Pointer[plan]
	// room wakes intake when it may be able to take more.
	room     wait.Signal
	sideRoom wait.Signal
	intake   intakeSwitch
	// receiving counts receives under way, which may outlast intake.
	receiving sync.WaitGroup
	// handedBack says that a message was, since intake last began.
	handedBack atomic.Bool
	// answered says that the broker has answered a receive.
	answered   atomic.Bool
	reconnects atomic.Int64
	consumed   atomic.Int64
	depthCache depthCache
}

func newRunner(c *consumer, l *links, times lifetimes) *runner {
	info := l.queue.Info()
	r := &runner{
		consumer:  c,
		lifetimes: times,
		links:     l,
		values:    context.WithoutCancel(times.life),
		gate:      newGate(times.consuming, l),
		room:      wait.NewSignal(),
		sideRoom:  wait.NewSignal(),
		intake:    intakeSwitch{resumed: wait.NewSignal(), ticked: wait.NewSignal()},
		held:      held{lanes: lanes{}, emptied: wait.NewSignal(), rushed: wait.NewSignal()},
	}
	r.env = &middleware.Env{
		Queue:    l.queue,
		Info:     info,
		Log:      c.log,
		Health:   c.health,
		Stats:    &c.stats,
		Guarded:  l.store != nil,
		Ordered:  info.Grouped || c.settings.Load().Order.Key != "" || c.binding.orderKey != nil,
		OnPark:   r.makeRoom,
		Go:       r.crew.assign,
		Life:     times.life,
		Patience: times.patience,
	}
	r.plan.Store(&plan{})
	r.assemble()
	return r
}

// consume takes messages until the drain begins, and returns when none is held.
func (r *runner) consume() {
	for ctx := r.intake.await(r.consuming); ctx != nil; ctx = r.intake.await(r.consuming) {
		if r.env.Ordered {
			r.awaitHandBacks(ctx)
		}
		r.takeIn(ctx)
		r.held.each(func(t *task) { t.Recall() })
	}
	r.held.each(func(t *task) { t.Recall() })
	r.receiving.Wait()
	r.held.awaitEmpty(r.life)
}

// awaitHandBacks waits until the broker has all that was recalled, so that it
// sends nothing that would overtake it. An exclusive queue that got any back
// sends nothing until it has the rest, so those go too, as their handlers return.
func (r *runner) awaitHandBacks(ctx context.Context) {
	for {
		pending, all := false, r.links.exclusive && r.handedBack.Load()
		r.held.each(func(t *task) {
			if all && !t.Delivery.Lost() {
				t.Recall()
				pending = true
			}
			pending = pending || t.Phase() == middleware.Recalled
		})
		if !pending && all == (r.links.exclusive && r.handedBack.Load()) {
			r.handedBack.Store(false)
			return
		}
		if pending && !r.room.Wait(ctx) {
			return
		}
	}
}

// admit starts each delivery on its way. What arrives after
// its intake has stopped goes straight back.
func (r *runner) admit(intake context.Context, deliveries []*transport.Delivery) {
	if len(deliveries) == 0 {
		return
	}
	now := time.Now()
	tasks := make([]*task, len(deliveries))
	for i, d := range deliveries {
		tasks[i] = r.newTask(d, now)
	}
	r.start(intake, tasks...)
}

func (r *runner) newTask(d *transport.Delivery, now time.Time) *task {
	t := &task{Job: middleware.NewJob(r.values, r.env, d, now), generation: r.intake.generation.Load()}
	r.identifier.Read(t.Job)
	return t
}

func (r *runner) start(intake context.Context, tasks ...*task) {
	r.consumed.Add(int64(len(tasks)))
	if first := r.held.add(tasks); first {
		r.retune.Raise()
	}
	// Until intake has stopped, another receive would only take them again.
	ended := intake.Err() != nil && r.intake.stopped.Load()
	for _, t := range tasks {
		if ended {
			t.Recall()
		}
		if work := func() { r.work(t) }; r.guard != nil && t.turn == nil && t.Phase() != middleware.Recalled {
			r.guard.Begin(t.Job, work)
		} else {
			r.crew.assign(work)
		}
	}
}

// work takes one message from its receipt to its settlement.
func (r *runner) work(t *task) {
	if t.Queued = t.awaitTurn(); t.Queued && t.Overdue(time.Now(), false) && !t.Abandoned() {
		r.intake.restart() // which hands it back with the rest
		t.Park(func(ctx context.Context) { <-ctx.Done() })
	}
	r.settler.Run(t.Job, func(finished bool) {
		if !finished && t.Phase() == middleware.Recalled {
			r.handedBack.Store(true)
		}
		r.held.remove(t, finished)
		r.makeRoom()
	})
}

func (r *runner) makeRoom() {
	r.room.Raise()
	r.sideRoom.Raise()
}

// active counts the held messages that take up room. Parked ones leave their
// place to others, up to their own bound.
func (r *runner) active(p *plan) int {
	return r.held.size() - min(int(r.stats.Parked.Load()), p.parkable)
}
