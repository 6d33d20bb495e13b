package worker

import "context"

// lanes keeps each order key's messages in line. It maps a key to the last of
// them, and forgets a key when its line is empty. FIFO groups and sessions are
// order keys too.
type lanes map[string]*task

// place is a task's place in its lane.
type place struct {
	ahead, behind *task
	// turn is closed when the task reaches the front. It is nil if it began there.
	turn chan struct{}
	// follows says that the task ahead must finish first. One that arrives behind
	// an abandoned task is the broker starting the key over, and only waits for
	// the old handler to return.
	follows bool
}

func (l lanes) join(t *task) {
	if t.OrderKey == "" {
		return
	}
	if last := l[t.OrderKey]; last != nil {
		last.behind, t.Queued = t, true
		t.place = place{ahead: last, turn: make(chan struct{}), follows: !last.Abandoned()}
	}
	l[t.OrderKey] = t
}

// leave takes t out of line. If it is due to come back, those behind it go back too.
func (l lanes) leave(t *task, finished bool) {
	if t.OrderKey == "" {
		return
	}
	ahead, behind := t.ahead, t.behind
	t.ahead, t.behind = nil, nil
	if ahead != nil {
		ahead.behind = behind
	}
	switch {
	case behind != nil:
		if !finished && behind.follows {
			behind.Recall()
		}
		behind.ahead = ahead
		if ahead == nil {
			close(behind.turn)
		}
	case ahead != nil:
		l[t.OrderKey] = ahead
	default:
		delete(l, t.OrderKey)
	}
}

// awaitTurn waits, off any slot, until a queued task is at the front or is interrupted.
func (t *task) awaitTurn() {
	t.Park(func(ctx context.Context) {
		select {
		case <-t.turn:
		case <-ctx.Done():
		}
	})
}
