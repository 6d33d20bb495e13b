package scenario

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/worker"
)

var orderedKinds = []kind{classic, quorum, fifo, sessions}

// ordered adds an order key where the queue has no groups of its own.
func (s *site) ordered(c worker.Consumer) worker.Consumer {
	if !s.grouped() {
		c.Order.Key = "header.key"
	}
	return c
}

func (s *site) wantSequence(want ...string) {
	s.Helper()
	var got []string
	for _, r := range s.runs() {
		got = append(got, r.id)
	}
	if !slices.Equal(got, want) {
		s.Errorf("ran %v, want %v", got, want)
	}
}

// wantOrder checks that each message began only after the one before it in its
// key had succeeded, and never beside another of its key.
func (s *site) wantOrder(keys int) {
	s.Helper()
	last, done := map[string]run{}, map[int]bool{}
	for _, r := range s.runs() {
		n := number(r.id)
		if before, ok := last[r.key]; ok && before.ended.After(r.began) {
			s.Fatalf("message %s began while %s ran", r.id, before.id)
		}
		if n >= keys && !done[n-keys] {
			s.Fatalf("message %d began before %d had succeeded", n, n-keys)
		}
		last[r.key], done[n] = r, done[n] || r.succeeded()
	}
}

// erratic takes a random time, and fails a tenth of all messages once.
func (s *site) erratic(ctx context.Context, m *worker.Message) error {
	random := rand.New(rand.NewPCG(1, uint64(number(m.ID))))
	if err := taking(time.Duration(100+random.IntN(300))*time.Millisecond)(ctx, m); err != nil {
		return err
	}
	if random.IntN(10) == 0 && len(s.runsOf(m.ID)) == 1 {
		return errBad
	}
	return nil
}

func TestKeysRunInParallelEachInOrder(t *testing.T) {
	on(t, orderedKinds, spec{}, func(s *site) {
		const keys, n = 20, 400
		s.send(numbered(0, n, keys)...)
		s.start(s.ordered(worker.Consumer{Retry: attempts(5)}), s.erratic)
		s.awaitDone(n)
		s.finish()
		s.wantOrder(keys)
		if most := peak(s.runs()); most < 12 || most > 16 {
			s.Errorf("at most %d ran at once, want 12 to 16", most)
		}
	})
}

func TestOrderHoldsThroughAPauseAndAFailover(t *testing.T) {
	on(t, orderedKinds, spec{}, func(s *site) {
		const keys, n = 20, 400
		config := s.countingFailures(s.ordered(worker.Consumer{Retry: attempts(5)}))
		paused := config
		paused.Paused = true
		s.send(numbered(0, n, keys)...)
		first := s.start(config, s.erratic)
		s.awaitDone(n / 8)
		second := s.start(config, s.erratic)
		s.awaitDone(n / 4)

		first.update(paused)
		time.Sleep(time.Second)
		first.update(config)
		s.awaitDone(n / 2)
		first.stop()
		s.awaitDone(n)
		s.finish()

		s.wantOrder(keys)
		if !slices.ContainsFunc(s.runs(), func(r run) bool { return r.by == second }) {
			s.Error("the second worker ran nothing")
		}
		for i := range n {
			if runs := s.runsOf(strconv.Itoa(i)); slices.IndexFunc(runs, run.succeeded) != len(runs)-1 {
				s.Fatalf("message %d ran again after it had succeeded", i)
			}
		}
	})
}

func TestOrderHoldsWhenTheActiveWorkerIsCutOff(t *testing.T) {
	on(t, []kind{classic, quorum, sessions}, spec{lease: 8 * time.Second}, func(s *site) {
		const keys, n = 20, 200
		proxy, url := s.proxy()
		s.send(numbered(0, n, keys)...)
		s.start(s.ordered(worker.Consumer{Broker: url, Retry: attempts(5)}), s.erratic)
		s.awaitDone(n / 4)
		proxy.Refuse(true)
		proxy.Cut()
		// A handler that has lost its lease may overlap its successor until it sees that.
		testkit.Eventually(s, "the handlers are cancelled", func() bool { return s.busy() == 0 })
		s.start(s.ordered(worker.Consumer{Retry: attempts(5)}), s.erratic)
		s.awaitDone(n)
		s.finish()
		s.wantOrder(keys)
	})
}

func TestAFailureKeepsOrder(t *testing.T) {
	on(t, orderedKinds, spec{}, func(s *site) {
		s.send(numbered(1, 8, 1)...)
		s.start(s.ordered(worker.Consumer{Retry: attempts(3)}), func(_ context.Context, m *worker.Message) error {
			if m.ID == "2" && m.Attempt <= 2 || m.ID == "5" {
				return errBad
			}
			return nil
		})
		s.awaitDone(6)
		s.finish("5")
		s.wantSequence("1", "2", "2", "2", "3", "4", "5", "5", "5", "6", "7")
		s.wantAttempts("3", 1)
		s.wantAttempts("7", 1)
	})
}
