package scenario

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver/redisserver"
	"github.com/drover/drover/internal/testserver/sqsserver"
	"github.com/drover/drover/worker"
)

const shortLease = 10 * time.Second

func TestLeasesHoldThroughLongHandlers(t *testing.T) {
	on(t, leasedKinds, spec{lease: shortLease}, func(s *site) {
		config, handler := worker.Consumer{Concurrency: slots(2)}, taking(shortLease*3/2)
		workers := []*process{s.start(config, handler), s.start(config, handler)}
		s.fill(6)
		s.awaitDone(6)
		s.finish()
		s.wantRuns(6)
		for _, p := range workers {
			p.wantQuiet()
		}
	})
}

func TestLeasesHoldInTheBuffer(t *testing.T) {
	on(t, leasedKinds, spec{lease: shortLease}, func(s *site) {
		// Quick messages make the worker fetch ahead, and then a slow one holds them up.
		const n = 60
		s.send(numbered(0, n, 3)...)
		p := s.start(worker.Consumer{Concurrency: slots(1)}, func(ctx context.Context, m *worker.Message) error {
			if s.started() == n/2 {
				return taking(shortLease*3/2)(ctx, m)
			}
			return taking(10*time.Millisecond)(ctx, m)
		})
		s.awaitDone(n)
		s.finish()
		s.wantRuns(n)
		p.wantQuiet()
	})
}

func TestALateRenewalDoesNotOverwriteARetryDelay(t *testing.T) {
	on(t, []kind{standard}, spec{}, func(s *site) {
		const n = 6
		s.fill(n)
		renewing := make(chan struct{})
		p := s.start(worker.Consumer{}, func(ctx context.Context, m *worker.Message) error {
			if err := wait(ctx, renewing); err != nil || number(m.ID)%2 == 0 {
				return err
			}
			return worker.RetryAfter(errBad, 10*time.Minute)
		})
		late := s.sqs.Inject(sqsserver.Fault{Kind: sqsserver.HoldRequest, Action: sqsserver.ChangeVisibility, Times: 1, Delay: time.Second})
		testkit.Eventually(s, "a renewal is on its way", func() bool { return late.Hits() == 1 })
		close(renewing)
		s.awaitStarted(n)
		p.stop()
		if hidden := s.sqs.Hidden(); len(hidden) != n/2 || hidden[0] < 5*time.Minute || s.queued() != n/2 {
			s.Errorf("%d are queued, and hidden for %v", s.queued(), hidden)
		}
		if alarms := p.log.with("lease lost"); len(alarms) > 0 {
			s.Errorf("false alarm: %s", alarms[0])
		}
	})
}

// revoke takes back every lease, and tells no worker.
func (s *site) revoke() {
	if s.sqs != nil {
		s.sqs.ExpireLeases()
	} else {
		testkit.Must(s, s.bus.RevokeLocks(s.queue))
	}
}

func TestARevokedGroupIsCancelledAndFinishesInOrder(t *testing.T) {
	on(t, []kind{fifo, sessions}, spec{lease: shortLease}, func(s *site) {
		s.send(numbered(0, 4, 1)...)
		s.start(worker.Consumer{}, func(ctx context.Context, m *worker.Message) error {
			if s.started() == 1 {
				return taking(patience)(ctx, m)
			}
			return nil
		})
		s.awaitStarted(1)
		s.revoke()
		s.awaitDone(4)
		s.finish()
		s.wantSequence("0", "0", "1", "2", "3")
		s.wantLeaseLost(s.runs()[0])
	})
}

func (s *site) wantLeaseLost(r run) {
	s.Helper()
	if !errors.Is(r.err, worker.ErrLeaseLost) {
		s.Errorf("message %s ended with %v, want a lost lease", r.id, r.err)
	}
}

func guard(url string) worker.Idempotency { return worker.Idempotency{Store: url} }

func TestAMessageReceivedAgainWhileItRunsSucceedsOnce(t *testing.T) {
	on(t, leasedKinds, spec{}, func(s *site) {
		s.send(message("a", "k"))
		s.start(worker.Consumer{Idempotency: guard(redisserver.Shared(s))}, func(context.Context, *worker.Message) error {
			if s.started() == 1 {
				s.revoke()
				time.Sleep(2 * time.Second)
			}
			return nil
		})
		s.awaitDone(1)
		s.finish()
		s.wantRuns(1)
	})
}

func TestTheGuardSkipsOnlyFinishedWork(t *testing.T) {
	on(t, everyKind, spec{}, func(s *site) {
		config := worker.Consumer{Retry: attempts(5), Idempotency: worker.Idempotency{Store: redisserver.Shared(s), Key: "header.key"}}
		s.send(message("a", "k"))
		s.start(config, func(_ context.Context, m *worker.Message) error {
			return map[int]error{1: worker.RetryAfter(errBad, 300*time.Millisecond), 2: errBad}[m.Attempt]
		})
		s.awaitDone(1)
		s.send(message("duplicate", "k"), message("other", "another key"))
		s.awaitDone(2)
		s.finish()
		s.wantAttempts("a", 1, 2, 3)
		s.wantAttempts("duplicate")
	})
}
