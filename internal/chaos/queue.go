package chaos

import (
	"context"
	"sync"
	"time"

	"github.com/drover/drover/transport"
)

// queue is a fresh queue on one of the test servers.
type queue struct {
	// url and name are for the worker's config, and env for its environment.
	url, name string
	env       []string
	// keyed says that order needs a key in the config.
	keyed bool
	// countsReceives says that, with no store, a message's attempt is its receive count.
	countsReceives bool
	// direct reaches the broker with no proxy.
	direct transport.Broker

	send func([]transport.Message) error
	// left asks the server for the messages that are neither settled nor dead.
	left   func() (int, error)
	faults []fault

	mu   sync.Mutex
	dead map[string][]string // the reasons of each ID's dead letters, as collected so far
}

// broker makes a setup's queue.
type broker func(r *rig, spec setup) (*queue, error)

// collectDead empties the dead-letter queue into q.dead.
func (q *queue) collectDead() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.dead == nil {
		q.dead = map[string][]string{}
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	opened, err := q.direct.Open(ctx, transport.Options{Queue: q.name, Passive: true})
	if err != nil {
		return err
	}
	defer opened.Close(ctx)
	return opened.(transport.Sweeper).Sweep(ctx, transport.Sweep{
		Action: transport.Purge,
		Choose: func(letter transport.DeadLetter) (bool, error) {
			q.dead[letter.ID] = append(q.dead[letter.ID], letter.Failure.Reason)
			return true, nil
		},
	})
}
