package worker

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/drover/drover/internal/wait"
	"github.com/drover/drover/middleware"
)

// runner moves messages from an open queue through the chain.
type runner struct {
	*consumer
	links *links
	env   *middleware.Env
	chain *middleware.Chain
	// stop begins the drain, and gives Run its error.
	stop context.CancelCauseFunc
	// values is the parent of every job's context. It never ends.
	values context.Context

	slots      slots
	batchSlots batchSlots
	permits    *permits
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

func newRunner(c *consumer, l *links, times middleware.Lifetimes, stop context.CancelCauseFunc) *runner {
	info := l.queue.Info()
	r := &runner{
		consumer:   c,
		stop:       stop,
		links:      l,
		values:     context.WithoutCancel(times.Life),
		batchSlots: batchSlots{fleet: l.batchLimiter, consuming: times.Consuming},
		permits:    newPermits(l.limiter),
		room:       wait.NewSignal(),
		sideRoom:   wait.NewSignal(),
		intake:     intakeSwitch{resumed: wait.NewSignal(), ticked: wait.NewSignal()},
		held:       held{lanes: lanes{}, emptied: wait.NewSignal(), rushed: wait.NewSignal()},
	}
	r.env = &middleware.Env{
		Queue:     l.queue,
		Info:      info,
		Log:       c.log,
		Health:    c.health,
		Stats:     &c.stats,
		Guarded:   l.store != nil,
		Ordered:   info.Grouped || c.settings.Load().Order.Key != "" || c.binding.orderKey != nil,
		OnPark:    r.makeRoom,
		Go:        r.crew.assign,
		Lifetimes: times,
	}
	r.plan.Store(&plan{})
	r.chain = middleware.NewChain(r.env, r.chainConfig())
	return r
}

// consume takes messages until the drain begins, and returns when none is held.
func (r *runner) consume() {
	for ctx := r.intake.await(r.env.Consuming); ctx != nil; ctx = r.intake.await(r.env.Consuming) {
		if r.env.Ordered {
			r.awaitHandBacks(ctx)
		}
		r.takeIn(ctx)
		r.held.each(func(t *task) { t.Recall() })
	}
	r.held.each(func(t *task) { t.Recall() })
	r.receiving.Wait()
	r.held.awaitEmpty(r.env.Life)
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

func (r *runner) makeRoom() {
	r.room.Raise()
	r.sideRoom.Raise()
}

// active counts the held messages that take up room. Parked ones leave their
// place to others, up to their own bound.
func (r *runner) active(p *plan) int {
	return r.held.size() - min(int(r.stats.Parked.Load()), p.parkable)
}
