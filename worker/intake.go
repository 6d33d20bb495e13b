package worker

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/drover/drover/internal/wait"
	"github.com/drover/drover/middleware"
	"github.com/drover/drover/transport"
)

// sideQueueLead is how long the side queue is served before the main one, so
// that a new crash cannot be blamed on a suspect that was only being fetched.
const sideQueueLead = 2 * time.Second

// intakeSwitch turns intake on and off, and carries what the tending loop and
// intake tell each other.
type intakeSwitch struct {
	// stopped says that nothing more is being asked of the broker, so what is
	// handed back will not come straight back.
	stopped atomic.Bool
	resumed wait.Signal
	ticked  wait.Signal

	// prefetch is what a pushing broker was last told. generation counts the
	// times it was told, and stuck the parked messages sent since.
	prefetch, generation, stuck atomic.Int64

	mu      sync.Mutex
	allowed bool
	end     context.CancelFunc
}

// await returns the context of the next spell of intake, or nil once consuming has ended.
func (s *intakeSwitch) await(consuming context.Context) context.Context {
	s.stopped.Store(true)
	for consuming.Err() == nil {
		s.mu.Lock()
		if s.allowed {
			defer s.mu.Unlock()
			ctx, end := context.WithCancel(consuming)
			s.end = end
			s.stopped.Store(false)
			return ctx
		}
		s.mu.Unlock()
		s.resumed.Wait(consuming)
	}
	return nil
}

func (s *intakeSwitch) allow(allowed bool) {
	s.mu.Lock()
	changed := s.allowed != allowed
	s.allowed = allowed
	s.mu.Unlock()
	if changed && allowed {
		s.resumed.Raise()
	} else if changed {
		s.restart()
	}
}

// restart ends the current spell, which hands back all that has not started.
func (s *intakeSwitch) restart() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.end != nil {
		s.end()
	}
}

// takeIn receives until ctx ends.
func (r *runner) takeIn(ctx context.Context) {
	caughtUp := make(chan struct{})
	r.receiving.Go(func() { r.chain.ServeSuspects(ctx, sideDoor{r, ctx}, caughtUp) })
	closedWithin(caughtUp, sideQueueLead)

	if pusher, ok := r.links.queue.(transport.Prefetcher); ok {
		r.accept(ctx, pusher)
	} else {
		r.poll(ctx)
	}
}

// receive makes one call and admits its messages. It returns how many there
// were, and whether the broker answered.
func (r *runner) receive(ctx context.Context, limit int) (n int, ok bool) {
	deliveries, err := r.chain.Receive(ctx, limit)
	r.admit(ctx, deliveries)
	switch {
	case ctx.Err() != nil:
	case errors.Is(err, transport.ErrSetup) && !r.answered.Load():
		r.stop(err)
	case r.health.Report(middleware.PartBroker, err):
		r.reconnects.Add(1)
	}
	if err != nil {
		return len(deliveries), false
	}
	r.health.Report(middleware.PartLeases, nil) // no lease may be left to renew
	if !r.answered.Swap(true) {
		r.log.Info("consuming", "queue", r.env.Info.Name)
	}
	return len(deliveries), true
}

// sideDoor admits messages from the quarantine's side queue.
type sideDoor struct {
	*runner
	spell context.Context
}

// AwaitRoom lets the side queue fill a second window, or a busy main queue would starve it.
func (d sideDoor) AwaitRoom(ctx context.Context) bool {
	for p := d.plan.Load(); d.active(p) >= 2*p.window(); p = d.plan.Load() {
		if !d.sideRoom.Wait(ctx) {
			return false
		}
	}
	return ctx.Err() == nil
}

func (d sideDoor) Admit(delivery *transport.Delivery, prepare func(*middleware.Job)) <-chan struct{} {
	t := d.newTask(delivery, time.Now())
	t.left, t.generation = make(chan struct{}), -1
	prepare(&t.Job)
	d.start(d.spell, t)
	return t.left
}
