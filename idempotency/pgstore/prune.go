package pgstore

import (
	"context"
	"math/rand/v2"
	"time"
)

const (
	// pruneStep is few enough rows that a claim never waits long for one of them.
	pruneStep = 1000
	// pruneEvery is the mean wait once nothing is left to delete.
	pruneEvery = 10 * time.Second
	// pruneTimeout gives up a step on a connection that has gone silent.
	pruneTimeout = 30 * time.Second
)

// keepPruning deletes expired rows until ctx ends. They already count as
// absent, so a step that fails costs only space until the next.
func (s *Store) keepPruning(ctx context.Context) {
	for {
		if s.prune(ctx) == pruneStep {
			continue
		}
		select {
		case <-time.After(pruneEvery/2 + rand.N(pruneEvery)):
		case <-ctx.Done():
			return
		}
	}
}

func (s *Store) prune(ctx context.Context) (deleted int64) {
	ctx, cancel := context.WithTimeout(ctx, pruneTimeout)
	defer cancel()
	tag, err := s.guard.Exec(ctx, pruneSQL, pruneStep)
	if err != nil {
		return 0
	}
	return tag.RowsAffected()
}
