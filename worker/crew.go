package worker

import "sync"

// crew gives each task a goroutine, reusing the one that finished last. A new
// goroutine must grow its stack to fit the chain, which costs more than the
// chain itself.
type crew struct {
	work func(*task)

	mu        sync.Mutex
	spare     []chan *task
	disbanded bool
}

func (c *crew) assign(tasks []*task) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range tasks {
		if last := len(c.spare) - 1; last >= 0 {
			c.spare[last] <- t
			c.spare = c.spare[:last]
		} else {
			go c.serve(t)
		}
	}
}

func (c *crew) serve(t *task) {
	next := make(chan *task, 1)
	for ; t != nil; t = <-next {
		c.work(t)
		c.mu.Lock()
		if c.disbanded {
			close(next)
		} else {
			c.spare = append(c.spare, next)
		}
		c.mu.Unlock()
	}
}

// dismiss ends the goroutines that have no task and, for good, the rest as they finish.
func (c *crew) dismiss(forGood bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, next := range c.spare {
		close(next)
	}
	c.spare, c.disbanded = nil, forGood
}
