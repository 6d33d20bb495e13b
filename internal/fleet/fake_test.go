package fleet_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/drover/drover/internal/fleet"
)

var errDown = errors.New("connection refused")

// fakeStore follows the rules of fleet.Store on the test's clock.
type fakeStore struct {
	mu                           sync.Mutex
	members                      map[string]fakeMember
	heard, slotsFrom, startsFrom time.Time
}

type fakeMember struct {
	held, want    int
	interval      time.Duration
	expires, last time.Time
}

func (s *fakeStore) empty() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.members = nil
}

func (s *fakeStore) LeaseFleet(_ context.Context, r fleet.Request) (fleet.Grant, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	if s.members == nil {
		s.members, s.slotsFrom, s.startsFrom = map[string]fakeMember{}, now.Add(fleet.Recovery), now.Add(fleet.RateRecovery)
	}
	me, known := s.members[r.Member]
	if !known {
		me.last = now.Add(r.Booked)
	}
	free, wants, first := r.Concurrency, map[string]int{r.Member: r.Want}, latest(now, s.startsFrom)
	s.members[r.Member] = me
	for id, m := range s.members {
		if m.held > 0 && now.Sub(s.heard) >= fleet.Trust {
			s.slotsFrom = now.Add(fleet.Recovery)
		}
		if m.interval <= r.Interval || m.last.Sub(now) <= fleet.Horizon {
			first = latest(first, m.last)
		} else if id == r.Member {
			me.last = now
		}
		if id != r.Member && m.expires.After(now) {
			free, wants[id] = free-m.held, m.want
		}
	}
	slots := max(0, min(free, deal(r.Concurrency, wants, now)[r.Member]))
	if now.Before(s.slotsFrom) {
		slots = min(slots, r.Holding)
	}
	if r.Starts > 0 {
		me.last = first.Add(time.Duration(r.Starts) * r.Interval)
	}
	s.heard = now
	s.members[r.Member] = fakeMember{max(slots, r.Holding), r.Want, r.Interval, now.Add(fleet.LeaseTTL), me.last}
	return fleet.Grant{Slots: slots, Wait: first.Sub(now)}, nil
}

// deal hands out slots like cards, to each member that wants another.
func deal(slots int, wants map[string]int, now time.Time) map[string]int {
	ids, shares := slices.Sorted(maps.Keys(wants)), map[string]int{}
	if slots < len(ids) {
		turn := int(now.UnixNano()/int64(fleet.Turn)) % len(ids)
		ids = slices.Concat(ids[turn:], ids[:turn])
	}
	for dealt := true; dealt; {
		dealt = false
		for _, id := range ids {
			if slots > 0 && shares[id] < wants[id] {
				shares[id]++
				slots, dealt = slots-1, true
			}
		}
	}
	return shares
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
