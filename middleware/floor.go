package middleware

import (
	"context"
	"math"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/drover/drover/internal/wait"
)

// aloneLull lets the acks and records of earlier work land before a run that may be fatal.
const aloneLull = 150 * time.Millisecond

// Floor is the right to run handlers. All of a worker's consumers share it, so
// that a suspect can have it to itself.
type Floor struct{ places *semaphore.Weighted }

const wholeFloor = math.MaxInt32

// NewFloor returns an empty floor.
func NewFloor() *Floor { return &Floor{semaphore.NewWeighted(wholeFloor)} }

// clear waits until no handler runs, and lets none start until vacate is
// called. It gives up on handlers that outlast the timeout.
func (f *Floor) clear(ctx context.Context, env *Env) bool {
	env.Log.Warn("a message may have crashed the process more than once; all handlers pause while it runs alone")
	patience, cancel := context.WithTimeout(ctx, env.Policy.Load().Timeout)
	defer cancel()
	if f.places.Acquire(patience, wholeFloor) != nil {
		return false
	}
	wait.Sleep(ctx, aloneLull)
	return true
}

func (f *Floor) vacate() { f.places.Release(wholeFloor) }
