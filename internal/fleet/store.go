package fleet

import (
	"context"
	"time"
)

// The timing that limiters and stores agree on.
const (
	// LeaseTTL is how long a store keeps a silent member's slots.
	LeaseTTL = 5 * time.Second
	// Trust is how long a member starts handlers on slots that it could not
	// renew. The rest of LeaseTTL is for those handlers to end.
	Trust = 2 * time.Second
	// Recovery is how long a store that may have lost track gives out no new
	// slots, so that every member can first report the handlers it still runs.
	// It outlasts Trust.
	Recovery = 3 * time.Second
	// RateRecovery is how long an empty store waits to book its first start.
	RateRecovery = 250 * time.Millisecond
	// Turn is how often slots change hands when there are fewer than members.
	Turn = 2 * time.Second
	// Horizon is how far ahead a booking made at a slower rate still counts,
	// so that raising a very slow rate takes effect soon.
	Horizon = time.Second
)

// Store shares out one scope's slots and starts, by its own clock.
//
// Slots are leased. A member gets its max-min fair share of the limit, as far
// as the others have let go of it. A store that is empty, or in which slots are
// held but nobody has called for [Trust], gives no member more than it holds
// until [Recovery] has passed.
//
// Starts are booked one after another on a timeline that all members share, so
// a dead member wastes only those that it had booked.
type Store interface {
	// LeaseFleet applies one request atomically. Repeating a member's latest
	// request gives the same grant, and an earlier one changes nothing.
	LeaseFleet(ctx context.Context, r Request) (Grant, error)
}

// Request says what a member holds and asks for more.
type Request struct {
	// Scope names the limits. Member is letters and digits, unique to a limiter.
	Scope, Member string
	// Sequence grows with each of the member's requests.
	Sequence int

	// Concurrency is the limit on all members' slots.
	Concurrency int
	// Holding is how many slots the member may be using until it is answered.
	// The store keeps them for it even beyond its share.
	Holding int
	// Want is how many slots the member could use.
	Want int

	// Interval is the time between two starts.
	Interval time.Duration
	// Starts is how many to book.
	Starts int
	// Booked is how long the member's earlier starts reach into the future, for
	// a store that has lost them.
	Booked time.Duration
}

// Grant answers a Request.
type Grant struct {
	// Slots is how many handlers the member may run from now on.
	Slots int
	// Wait is the time until the first of the starts. It is negative if a
	// repeated request finds that time past.
	Wait time.Duration
}
