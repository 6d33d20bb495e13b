package middleware

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// lazyContext is context.WithCancelCause, and WithDeadlineCause if it has a
// deadline, made only when something waits on it or cancels it. Each message
// has three nested contexts, and real ones would cost more than the rest of the chain.
type lazyContext struct {
	parent   context.Context
	deadline time.Time // ends it with errTimedOut

	once  sync.Once
	made  atomic.Pointer[madeContext]
	ended atomic.Bool
}

type madeContext struct {
	context.Context
	cancel context.CancelCauseFunc
	stop   context.CancelFunc
}

func (c *lazyContext) real() *madeContext {
	c.once.Do(func() {
		made := &madeContext{stop: func() {}}
		made.Context, made.cancel = context.WithCancelCause(c.parent)
		if !c.deadline.IsZero() {
			made.Context, made.stop = context.WithDeadlineCause(made.Context, c.deadline, errTimedOut)
		}
		c.made.Store(made)
	})
	made := c.made.Load()
	if c.ended.Load() {
		made.cancel(nil)
		made.stop()
	}
	return made
}

func (c *lazyContext) cancel(cause error) { c.real().cancel(cause) }

// end cancels the context once its work is over, and frees what it holds.
func (c *lazyContext) end() {
	c.ended.Store(true)
	if c.made.Load() != nil {
		c.real()
	}
}

func (c *lazyContext) Done() <-chan struct{} { return c.real().Done() }

func (c *lazyContext) Err() error {
	if c.made.Load() == nil && c.deadline.IsZero() && !c.ended.Load() && c.parent.Err() == nil {
		return nil
	}
	return c.real().Err()
}

func (c *lazyContext) Deadline() (time.Time, bool) {
	if c.deadline.IsZero() {
		return c.parent.Deadline()
	}
	return c.deadline, true
}

// Value asks the real context once there is one, which is how context.Cause
// and derived contexts find it.
func (c *lazyContext) Value(key any) any {
	if made := c.made.Load(); made != nil {
		return made.Value(key)
	}
	return c.parent.Value(key)
}
