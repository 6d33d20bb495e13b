package redisstore

import (
	"context"
	_ "embed" // for the script
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/drover/drover/internal/fleet"
	"github.com/drover/drover/internal/wait"
)

const (
	fleetPrefix = "drover:fleet:1:"
	// fleetRetention is long because a scope that has no key starts slowly.
	fleetRetention = 30 * 24 * time.Hour
)

var (
	//go:embed fleet.lua
	fleetLua    string
	fleetScript = redis.NewScript(fleetLua)

	_ fleet.Store = (*Store)(nil)
)

// LeaseFleet serves a consumer's fleet limits. It is for package worker to call.
func (s *Store) LeaseFleet(ctx context.Context, r fleet.Request) (fleet.Grant, error) {
	// Rounding up keeps two bookings from overlapping.
	span := time.Duration(r.Starts)*r.Interval + time.Microsecond - 1
	args := []any{
		r.Member, r.Sequence, r.Concurrency, r.Holding, r.Want,
		r.Interval.Microseconds(), span.Microseconds(), r.Booked.Microseconds(),
		fleet.LeaseTTL.Microseconds(), fleet.Trust.Microseconds(), fleet.Recovery.Microseconds(),
		fleet.RateRecovery.Microseconds(), fleet.Turn.Microseconds(), fleet.Horizon.Microseconds(),
		int(fleetRetention.Seconds()),
	}
	var reply []int64
	if err := wait.Do(ctx, func() (err error) {
		reply, err = fleetScript.Run(ctx, s.client, []string{fleetPrefix + r.Scope}, args...).Int64Slice()
		return err
	}); err != nil {
		return fleet.Grant{}, explain(err)
	}
	return fleet.Grant{Slots: int(reply[0]), Wait: time.Duration(reply[1]) * time.Microsecond}, nil
}
