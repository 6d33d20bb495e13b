// Package backoff spaces out repeated tries.
package backoff

import (
	"math/rand/v2"
	"time"
)

// Delay returns the wait after the nth failure in a row, counted from 1. It
// doubles from first, with up to a quarter added so that workers spread out,
// and never passes limit.
func Delay(n int, first, limit time.Duration) time.Duration {
	delay := first
	for ; n > 1 && delay < limit; n-- {
		delay *= 2
	}
	return min(delay+rand.N(delay/4+1), limit)
}

// Outage returns the wait after the nth failure to reach a server.
func Outage(n int) time.Duration {
	return Delay(n, 100*time.Millisecond, 5*time.Second)
}
