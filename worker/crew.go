package worker

import (
	"sync"

	"github.com/drover/drover/internal/wait"
)

// crew starts tasks in order, each without delay, on as few goroutines as that
// takes. A goroutine for every task would cost more than the chain itself: new
// stacks must grow, and the garbage collector must scan them all.
//
// While tasks are queued, one more goroutine is always on its way. If those at
// work finish first, they take the tasks. If they block, it does, and calls the next.
type crew struct {
	mu        sync.Mutex
	queue     []func()
	called    bool          // a goroutine is on its way
	spare     []wait.Signal // the last has the warmest stack
	disbanded bool
}

func (c *crew) assign(work func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue = append(c.queue, work)
	c.call()
}

func (c *crew) call() {
	if c.called || len(c.queue) == 0 {
		return
	}
	c.called = true
	if last := len(c.spare) - 1; last >= 0 {
		c.spare[last].Raise()
		c.spare = c.spare[:last]
	} else {
		go c.serve()
	}
}

func (c *crew) serve() {
	wake := wait.NewSignal()
	for wanted := true; wanted; _, wanted = <-wake {
		c.mu.Lock()
		c.called = false
		for len(c.queue) > 0 {
			work := c.queue[0]
			c.queue[0], c.queue = nil, c.queue[1:]
			c.call()
			c.mu.Unlock()
			work()
			c.mu.Lock()
		}
		if c.disbanded {
			close(wake)
		} else {
			c.spare = append(c.spare, wake)
		}
		c.mu.Unlock()
	}
}

// dismiss ends the goroutines that have no task and, for good, the rest as they finish.
func (c *crew) dismiss(forGood bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, wake := range c.spare {
		close(wake)
	}
	c.spare, c.disbanded = nil, forGood
}
