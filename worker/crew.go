package worker

import "context"

// crew gives each task a goroutine, reusing one that has finished another.
// A new goroutine must grow its stack to fit the chain, which costs more than
// the chain itself.
type crew struct {
	work  func(*task)
	spare chan *task
	life  context.Context
}

func (c *crew) assign(t *task) {
	select {
	case c.spare <- t:
	default:
		go c.serve(t)
	}
}

func (c *crew) serve(t *task) {
	for t != nil {
		c.work(t)
		select {
		case t = <-c.spare:
		case <-c.life.Done():
			return
		}
	}
}

// dismiss ends the goroutines that have no task.
func (c *crew) dismiss() {
	for {
		select {
		case c.spare <- nil:
		default:
			return
		}
	}
}
