package memory

import (
	"container/list"
	"context"
	"errors"
	"fmt"

	"github.com/drover/drover/transport"
)

var errNoDeadLetter = fmt.Errorf("memory: the queue was declared with NoDeadLetter: %w", errors.ErrUnsupported)

// letter is a dead letter. Only its place changes.
type letter struct {
	transport.DeadLetter
	place *list.Element // in queue.dead, or nil once it has left
}

func (l *letter) clone() transport.DeadLetter {
	return transport.DeadLetter{Message: clone(l.Message), Failure: l.Failure}
}

func (q *queue) bury(e *entry, f transport.Failure) {
	l := &letter{DeadLetter: transport.DeadLetter{Message: e.message, Failure: f}}
	l.place = q.dead.PushBack(l)
}

func (q *queue) deadLetters() []*letter {
	q.lock()
	defer q.mu.Unlock()
	letters := make([]*letter, 0, q.dead.Len())
	for place := q.dead.Front(); place != nil; place = place.Next() {
		letters = append(letters, place.Value.(*letter))
	}
	return letters
}

// apply redrives or purges a letter. It reports false for any other action, or
// if another sweep took the letter first.
func (q *queue) apply(action transport.Action, l *letter) bool {
	now := q.lock()
	defer q.mu.Unlock()
	if l.place == nil || action != transport.Redrive && action != transport.Purge {
		return false
	}
	if action == transport.Redrive {
		q.append(l.Message, now)
	}
	q.dead.Remove(l.place)
	l.place = nil
	return true
}

func (c *consumer) Sweep(ctx context.Context, s transport.Sweep) error {
	if c.q.spec.NoDeadLetter {
		return errNoDeadLetter
	}
	for _, l := range c.q.deadLetters() {
		if err := c.check(ctx); err != nil {
			return err
		}
		chosen, err := s.Choose(l.clone())
		if err != nil {
			return err
		}
		if chosen && c.q.apply(s.Action, l) && s.Done != nil {
			s.Done(1)
		}
	}
	return nil
}
