package adaptive_test

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/drover/drover/internal/adaptive"
)

var seeds = flag.Uint64("seeds", 3, "how many seeds to simulate each case with")

// eachSeed runs a case on fresh simulations, and logs the worst that atKnee saw.
func eachSeed(t *testing.T, name string, work time.Duration, run func(s *simulation, atKnee func(when string, d time.Duration))) {
	t.Run(name, func(t *testing.T) {
		worst, n := outcome{throughput: 1}, *seeds
		if work <= 20*time.Millisecond {
			n = 1 + n/20 // these make many calls, and so vary little
		}
		for seed := range n {
			s := simulate(seed, work)
			run(s, func(when string, d time.Duration) {
				got, least := s.run(d), 0.9
				if s.sigma >= 1 {
					least = 0.75 // a heavy tail makes probes long
				}
				if got.throughput < least || got.latency > 2 {
					t.Errorf("seed %d, %s: %+v with a limit of %d", seed, when, got, s.limit.Value())
				}
				worst = outcome{min(worst.throughput, got.throughput), max(worst.latency, got.latency), max(worst.refused, got.refused)}
			})
		}
		t.Logf("worst: %.2f", worst)
	})
}

func TestFollowsCapacity(t *testing.T) {
	for _, rejects := range []bool{false, true} {
		for _, ms := range []time.Duration{5, 20, 100, 250, 500} {
			work := ms * time.Millisecond
			eachSeed(t, fmt.Sprintf("rejects=%t/%v", rejects, work), work, func(s *simulation, atKnee func(string, time.Duration)) {
				s.rejects = rejects
				for _, s.capacity = range []int{20, 100, 10} {
					s.run(30 * time.Second)
					for i := range min(4, ms/5) {
						atKnee(fmt.Sprintf("capacity %d, window %d", s.capacity, i), 30*time.Second)
					}
				}
			})
		}
	}
}

func TestFollowsUnloadedLatency(t *testing.T) {
	for _, factor := range []float64{0.1, 0.5, 0.75, 1.5, 2, 5} {
		eachSeed(t, fmt.Sprint(factor), 100*time.Millisecond, func(s *simulation, atKnee func(string, time.Duration)) {
			s.capacity = 40
			s.run(time.Minute)
			s.work = time.Duration(factor * float64(s.work))
			s.run(time.Minute)
			atKnee("after the change", time.Minute)
		})
	}
}

func TestDoesNotDrift(t *testing.T) {
	eachSeed(t, "for an hour", 200*time.Millisecond, func(s *simulation, atKnee func(string, time.Duration)) {
		s.capacity = 20
		s.run(30 * time.Second)
		for minute := range 60 {
			atKnee(fmt.Sprint("minute ", minute), time.Minute)
		}
	})
}

func TestSlowAndUnevenHandlers(t *testing.T) {
	for _, c := range []struct {
		work  time.Duration
		sigma float64
	}{{10 * time.Second, 0.25}, {time.Minute, 0.25}, {100 * time.Millisecond, 0}, {100 * time.Millisecond, 1}, {100 * time.Millisecond, 1.5}} {
		eachSeed(t, fmt.Sprint(c), c.work, func(s *simulation, atKnee func(string, time.Duration)) {
			s.capacity, s.sigma = 30, c.sigma
			s.run(time.Duration(100+1000*c.sigma*c.sigma) * c.work)
			atKnee("settled", 1000*c.work)
		})
	}
}

func TestGrowsOnlyWhenBusy(t *testing.T) {
	s := simulate(1, 50*time.Millisecond)
	s.capacity, s.demand = 1000, 10
	s.run(5 * time.Minute)
	if got := s.limit.Value(); got < 10 || got > 20 {
		t.Errorf("limit is %d with work for 10 handlers", got)
	}
	s.demand = 1000
	s.run(30 * time.Second)
	if got := s.limit.Value(); got != 256 {
		t.Errorf("limit is %d with nothing in its way, want the maximum", got)
	}
	s.demand = 0
	s.run(time.Hour)
	if got := s.limit.Value(); got != 256 {
		t.Errorf("limit moved to %d while idle", got)
	}
}

func TestOutageFallsToMinimumAndRecovers(t *testing.T) {
	eachSeed(t, "refusing all", 50*time.Millisecond, func(s *simulation, atKnee func(string, time.Duration)) {
		s.capacity, s.rejects = 50, true
		s.run(30 * time.Second)
		s.capacity = 0
		s.run(5 * time.Second)
		if got := s.limit.Value(); got != 4 {
			t.Errorf("limit is %d in an outage, want the minimum", got)
		}
		s.capacity = 50
		s.run(30 * time.Second)
		atKnee("after the outage", 30*time.Second)
	})
}

func TestIgnoresStrayOverloads(t *testing.T) {
	limit := adaptive.New(4, 64)
	for range 600 {
		n := limit.Value()
		limit.Observe(adaptive.Sample{Elapsed: tick, Succeeded: 100 * n, Overloaded: n, Latency: time.Millisecond, Busiest: n})
	}
	if got := limit.Value(); got != 64 {
		t.Errorf("limit is %d with 1%% of calls refused at any load, want 64", got)
	}
}
