package worker

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/drover/drover/internal/health"
	"github.com/drover/drover/internal/wait"
	"github.com/drover/drover/middleware"
)

// consumer is one queue's place in a worker. It exists from New; its runner
// exists while the queue is open.
type consumer struct {
	worker  *Worker
	name    string
	log     *slog.Logger
	health  *health.Board
	stats   middleware.Stats
	binding *binding

	settings atomic.Pointer[Consumer]
	runner   atomic.Pointer[runner]
	drained  atomic.Bool
	// retune wakes the runner, to apply settings or to tend a first message.
	retune wait.Signal
}

func newConsumer(w *Worker, name string, settings Consumer) *consumer {
	log := w.options.log.With("consumer", name)
	c := &consumer{worker: w, name: name, log: log, health: health.New(log), retune: wait.NewSignal()}
	c.settings.Store(&settings)
	return c
}

func (c *consumer) configure(settings Consumer) {
	c.settings.Store(&settings)
	c.retune.Raise()
}

const (
	// abortGrace is how long cancelled handlers get to return after the drain timeout.
	abortGrace = time.Second
	// closeTimeout bounds the flush of the last acks.
	closeTimeout = 2 * time.Second
)

var errDrainTimeout = errors.New("the worker is shutting down and drain_timeout has passed")

// run connects, consumes until ctx ends, drains and disconnects.
func (c *consumer) run(ctx context.Context) error {
	links, err := c.connect(ctx)
	defer links.close(context.WithoutCancel(ctx), c.log)
	if err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}

	life, endLife := context.WithCancel(context.WithoutCancel(ctx))
	patience, endPatience := context.WithCancel(life)
	consuming, stop := context.WithCancelCause(ctx)
	r := newRunner(c, links, middleware.Lifetimes{Consuming: consuming, Patience: patience, Life: life}, stop)
	c.runner.Store(r)
	defer c.runner.Store(nil)
	defer c.drained.Store(true)

	var background sync.WaitGroup
	defer background.Wait()
	defer endLife()
	defer endPatience()
	background.Go(func() { r.tend(life) })
	background.Go(func() { links.watch(life, c.health) })
	drained := make(chan struct{})
	go func() {
		r.consume()
		close(drained)
	}()

	<-consuming.Done()
	c.log.Info("draining", "held", r.held.size())
	if !closedWithin(drained, c.worker.drainTimeout()) {
		c.log.Warn("drain_timeout passed; cancelling handlers", "held", r.held.size())
		endPatience()
		r.held.each(func(t *task) { t.Interrupt(errDrainTimeout) })
		closedWithin(drained, abortGrace)
	}
	if ctx.Err() != nil {
		return nil
	}
	return context.Cause(consuming)
}

func closedWithin(c <-chan struct{}, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-c:
		return true
	case <-timer.C:
		return false
	}
}
