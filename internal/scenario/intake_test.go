package scenario

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver/sqsserver"
	"github.com/drover/drover/worker"
)

// held counts what the workers hold of a RabbitMQ queue that was sent n
// messages, none of which is retried.
func (s *site) held(n int) int {
	ready := s.queued()
	return n - ready - s.succeeded()
}

func TestASecondWorkerGetsItsShareAtOnce(t *testing.T) {
	on(t, rabbitKinds, spec{}, func(s *site) {
		const n = 1000
		s.fill(n)
		s.start(worker.Consumer{}, taking(500*time.Millisecond))
		s.awaitDone(48)
		if held := s.held(n); held > 48 {
			s.Errorf("one worker with 16 slots holds %d", held)
		}
		second := s.start(worker.Consumer{}, taking(500*time.Millisecond))
		joined := s.started()
		s.awaitStarted(joined + 160)
		others := slices.DeleteFunc(s.runs()[joined:joined+160], func(r run) bool { return r.by == second })
		if share := 160 - len(others); share < 56 {
			s.Errorf("the second worker ran %d of the next 160", share)
		}
	})
}

func TestFewAreHeldOnceHandlersTurnSlow(t *testing.T) {
	on(t, rabbitKinds, spec{}, func(s *site) {
		const n, fast = 2500, 1000
		s.fill(n)
		s.start(worker.Consumer{}, func(ctx context.Context, m *worker.Message) error {
			if number(m.ID) < fast {
				return nil
			}
			return taking(time.Second)(ctx, m)
		})
		s.awaitDone(fast + 16)
		testkit.Eventually(s, "it holds few", func() bool { return s.held(n) <= 64 })
		if done := s.succeeded() - fast; done > 300 {
			s.Errorf("it worked off %d slow messages before it held few", done)
		}
		s.awaitDone(s.succeeded() + 32)
		s.wantNoAttemptSpent()
	})
}

func TestParkedMessagesNeitherStarveNorInflateTheWindow(t *testing.T) {
	on(t, rabbitKinds, spec{}, func(s *site) {
		const n, parked = 1000, 100
		url, err := s.rabbit.ConsumeOnlyURL() // so that retries wait in the worker
		testkit.Must(s, err)
		s.fill(n)
		s.start(worker.Consumer{Broker: url}, func(ctx context.Context, m *worker.Message) error {
			if number(m.ID) >= parked {
				return taking(500*time.Millisecond)(ctx, m)
			}
			time.Sleep(100 * time.Millisecond)
			return worker.RetryAfter(errBad, time.Hour)
		})
		s.awaitDone(96)
		testkit.Eventually(s, "it holds few beside the parked", func() bool { return s.held(n)-parked <= 64 })
		if done := s.succeeded(); done > 300 {
			s.Errorf("it worked off %d before it held few", done)
		}
		if most := peak(s.runs()[parked+48:]); most != 16 {
			s.Errorf("at most %d ran at once, want 16", most)
		}
	})
}

func TestAnIdleSQSQueueHasOneLongPoll(t *testing.T) {
	on(t, []kind{standard, fifo}, spec{lease: 6 * time.Second}, func(s *site) {
		const n, poll = 300, 2 * time.Second
		s.fill(n)
		s.start(worker.Consumer{Concurrency: slots(64)}, taking(20*time.Millisecond))
		s.awaitDone(n)
		testkit.Eventually(s, "the backlog's polls have ended", func() bool { return s.sqs.Stats().Polls == 1 })
		s.sqs.ResetStats()
		began := time.Now()
		time.Sleep(2 * poll)
		stats := s.sqs.Stats()
		if stats.MostPolls != 1 || stats.Requests[sqsserver.Receive] > int(time.Since(began)/poll)+2 {
			s.Errorf("in %v: %+v", time.Since(began), stats)
		}
	})
}
