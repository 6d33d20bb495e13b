package worker

import (
	"container/list"
	"context"
	"time"

	"github.com/drover/drover/middleware"
	"github.com/drover/drover/transport"
)

// task is a job with the runner's own notes on it.
type task struct {
	middleware.Job
	place
	entry *list.Element
	// generation is the prefetch that it arrived under.
	generation int64
	// left, if set, is closed when it has left the worker.
	left chan struct{}
}

// admit starts each delivery on its way.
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
	t := &task{generation: r.intake.generation.Load()}
	r.chain.Open(r.values, &t.Job, d, now)
	return t
}

// start holds tasks and has them worked on. What arrives after its intake has
// stopped goes straight back.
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
		r.chain.Begin(&t.Job, func() { r.work(t) })
	}
}

// work takes one message to its settlement.
func (r *runner) work(t *task) {
	if t.Queued {
		t.awaitTurn()
		if t.Overdue(time.Now(), false) && !t.Abandoned() {
			r.intake.restart() // which hands it back with the rest
			t.Park(func(ctx context.Context) { <-ctx.Done() })
		}
	}
	r.chain.Run(&t.Job, func(finished bool) {
		if !finished && t.Phase() == middleware.Recalled {
			r.handedBack.Store(true)
		}
		r.held.remove(t, finished)
		r.makeRoom()
	})
}
