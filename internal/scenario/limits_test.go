package scenario

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver/redisserver"
	"github.com/drover/drover/worker"
)

func TestAnOutageDownstreamDeadLettersNothing(t *testing.T) {
	on(t, []kind{quorum}, spec{}, func(s *site) { s.testOutage(2000, 20*time.Second) })
}

func TestAShortOutageDownstreamDeadLettersNothing(t *testing.T) {
	on(t, []kind{standard, fifo, busQueue, subscription, sessions}, spec{}, func(s *site) { s.testOutage(100, 5*time.Second) })
}

func (s *site) testOutage(n int, lasts time.Duration) {
	var recovered atomic.Bool
	s.fill(n)
	s.start(worker.Consumer{}, func(context.Context, *worker.Message) error {
		if recovered.Load() {
			return nil
		}
		return errBad
	})
	s.awaitStarted(1)
	time.Sleep(lasts)
	recovered.Store(true)
	end := s.runs()[0].began.Add(lasts)
	if calls := slices.DeleteFunc(s.runs(), func(r run) bool { return r.began.After(end) }); len(calls) > 20*int(lasts.Seconds()) {
		s.Errorf("%d calls in %v", len(calls), lasts)
	}
	s.awaitDone(n)
	s.finish()
}

func TestTheBreakerGetsPastAStretchOfBadMessages(t *testing.T) {
	on(t, []kind{classic}, spec{}, func(s *site) {
		const bad = 200
		s.fill(2 * bad)
		s.start(worker.Consumer{Retry: attempts(3)}, func(_ context.Context, m *worker.Message) error {
			if number(m.ID) < bad {
				return errBad
			}
			return nil
		})
		s.awaitDone(bad)
		// At ten probes a second, this many calls are 30 seconds.
		if calls := slices.IndexFunc(s.runs(), run.succeeded); calls > 300 {
			s.Errorf("%d calls before the first healthy message", calls)
		}
		s.finish(ids(bad)...)
	})
}

func TestConcurrencyAndPauseApplyLive(t *testing.T) {
	on(t, rabbitKinds, spec{}, func(s *site) {
		const n = 3000
		s.fill(n)
		p := s.start(worker.Consumer{}, taking(300*time.Millisecond))
		for _, limit := range []int{16, 4, 48} {
			p.update(worker.Consumer{Concurrency: slots(limit)})
			testkit.Eventually(s, "the limit is reached", func() bool { return s.busy() == limit })
			s.awaitStarted(s.started() + limit)
			from := s.started()
			testkit.Eventually(s, "the slots are filled again", func() bool { return peak(s.runs()[from:]) >= limit })
			s.awaitStarted(from + 2*limit)
			if most := peak(s.runs()[from:]); most != limit {
				s.Errorf("%d ran at once, want %d", most, limit)
			}
		}

		p.update(worker.Consumer{Concurrency: slots(48), Paused: true})
		p.awaitReady(false)
		testkit.Eventually(s, "it holds nothing", func() bool { return s.busy() == 0 && s.held(n) == 0 })
		before := s.started()
		time.Sleep(time.Second)
		s.wantRuns(before)

		p.update(worker.Consumer{Concurrency: slots(48)})
		testkit.Eventually(s, "it is back at full speed", func() bool { return s.busy() == 48 })
		p.stop()
		s.wantRuns(s.succeeded())
		s.wantNoAttemptSpent()
	})
}

func (s *site) startFleet(c worker.Consumer, h worker.Handler) {
	c.Fleet.Store = redisserver.Shared(s)
	for range 3 {
		s.start(c, h)
	}
}

func (s *site) wantEveryWorkerUsed() {
	s.Helper()
	for i, p := range s.workers {
		if !slices.ContainsFunc(s.runs(), func(r run) bool { return r.by == p }) {
			s.Errorf("worker %d ran nothing", i)
		}
	}
}

func TestThreeWorkersShareAFleetRate(t *testing.T) {
	on(t, []kind{classic}, spec{}, func(s *site) {
		const n, rate = 2400, 300
		// On a busy machine each slot's start may slip into the next second, so there are few.
		s.startFleet(worker.Consumer{Concurrency: slots(2), Fleet: worker.Fleet{Rate: rate}}, succeed)
		s.fill(n)
		s.awaitDone(n)
		s.finish()
		s.wantEveryWorkerUsed()
		runs, most := s.runs(), 0
		for i, from := 0, 0; i < len(runs); i++ {
			for runs[i].began.Sub(runs[from].began) >= time.Second {
				from++
			}
			most = max(most, i-from+1)
		}
		s.Logf("mean %.0f/s, most in a second %d", n/runs[len(runs)-1].began.Sub(runs[0].began).Seconds(), most)
		if most > rate+rate/10 {
			s.Errorf("%d ran in one second", most)
		}
	})
}

func TestThreeWorkersShareAFleetConcurrency(t *testing.T) {
	on(t, []kind{classic}, spec{}, func(s *site) {
		const n = 300
		s.startFleet(worker.Consumer{Fleet: worker.Fleet{Concurrency: 10}}, taking(200*time.Millisecond))
		s.fill(n)
		s.awaitDone(n)
		s.finish()
		s.wantEveryWorkerUsed()
		if most := peak(s.runs()); most < 9 || most > 10 {
			s.Errorf("at most %d ran at once, want 9 or 10", most)
		}
	})
}
