package middleware

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/drover/drover/internal/backoff"
	"github.com/drover/drover/internal/health"
	"github.com/drover/drover/internal/wait"
	"github.com/drover/drover/transport"
)

// Env is what the steps of one consumer share.
type Env struct {
	// Queue is where the jobs come from, and Info describes it.
	Queue transport.Queue
	Info  transport.Info
	// Log, Health and Stats are the consumer's own.
	Log    *slog.Logger
	Health *health.Board
	Stats  *Stats
	// Policy may be replaced while the consumer runs.
	Policy atomic.Pointer[Policy]

	// Guarded says that the idempotency guard is on.
	Guarded bool
	// Ordered says that no message may overtake another with its key.
	Ordered bool
	// Crowded says that the messages waiting off their slots are near their bound.
	Crowded atomic.Bool
	// OnPark is called when a job starts to wait off its slot.
	OnPark func()

	// Go runs work soon, on a goroutine that may block.
	Go func(work func())

	Lifetimes
}

// Lifetimes are the stages of a consumer's end, in order.
type Lifetimes struct {
	// Consuming ends when the drain begins.
	Consuming context.Context
	// Patience ends at the drain timeout. A call that fails after that is not repeated.
	Patience context.Context
	// Life ends when the drain is over. Calls to the broker and the store are
	// made under it, so finished work is still settled.
	Life context.Context
}

// Policy holds the settings that can change while a consumer runs. Each is the
// config key of that name.
type Policy struct {
	Timeout                time.Duration
	MaxAttempts            int
	InitialDelay, MaxDelay time.Duration
	BreakerOff             bool
	MaxOpen                time.Duration
}

// Stats are one consumer's live counts.
type Stats struct {
	// Outcomes counts passes down the chain, by Kind.
	Outcomes [kindCount]atomic.Int64
	// DeadLettered counts confirmed dead letters, and Stranded the times that
	// a message stayed on its queue for want of a dead-letter queue.
	DeadLettered, Stranded atomic.Int64
	// Copies counts the messages sent in place of an original.
	Copies atomic.Int64
	// LeasesRenewed and LeasesLost count for the broker's leases.
	LeasesRenewed, LeasesLost atomic.Int64
	// Parked is how many jobs wait off their slots now.
	Parked atomic.Int64
	// BreakerOpen says that only probes run now.
	BreakerOpen atomic.Bool
}

// persist repeats call, with backoff, until it reports success or ctx ends.
func persist(ctx context.Context, call func() bool) bool {
	for tries := 1; !call(); tries++ {
		if !wait.Sleep(ctx, backoff.Outage(tries)) {
			return false
		}
	}
	return true
}

// The parts of a consumer that report to its health board.
const (
	PartBroker     = "broker"
	PartStore      = "idempotency store"
	PartLeases     = "leases"
	partSettling   = "settling"
	partDeadLetter = "dead-letter queue"
	partKeys       = "keys"
)
