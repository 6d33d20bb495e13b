package scenario

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver/busserver"
	"github.com/drover/drover/worker"
)

func failOnce(_ context.Context, m *worker.Message) error {
	if m.Attempt == 1 {
		return errBad
	}
	return nil
}

func TestOneFailureIsRetriedUnderDefaults(t *testing.T) {
	on(t, everyKind, spec{noDeadLetter: true}, func(s *site) {
		s.send(message("a", "k"))
		s.start(worker.Consumer{}, failOnce)
		s.awaitDone(1)
		s.finish()
		s.wantAttempts("a", 1, 2)
		if runs := s.runs(); runs[1].began.Sub(runs[0].ended) < time.Second {
			s.Errorf("retried after %v, want at least 1s", runs[1].began.Sub(runs[0].ended))
		}
		if s.kind == subscription {
			other, err := s.bus.Counts(strings.Replace(s.queue, "/ours", "/theirs", 1))
			if testkit.Must(s, err); other != (busserver.Counts{Ready: 1}) {
				s.Errorf("the other subscription has %+v, want the original alone", other)
			}
		}
	})
}

func TestPoisonRunsMaxAttemptsAndIsDeadLetteredOnce(t *testing.T) {
	on(t, everyKind, spec{}, func(s *site) {
		const n = 200
		poisoned := func(id string) bool { return number(id)%20 == 7 }
		poison := slices.DeleteFunc(ids(n), func(id string) bool { return !poisoned(id) })
		s.send(numbered(0, n, 13)...)
		p := s.start(worker.Consumer{Retry: attempts(3)}, func(_ context.Context, m *worker.Message) error {
			if poisoned(m.ID) {
				return errBad
			}
			return nil
		})
		s.awaitDone(n - len(poison))
		for _, l := range s.finish(poison...) {
			if f := l.Failure; f.Reason != "exhausted" || f.Attempts != 3 || f.Error != errBad.Error() || string(l.Body) != l.ID {
				s.Errorf("dead letter %+v", l)
			}
			s.wantAttempts(l.ID, 1, 2, 3)
		}
		s.wantRuns(n + 2*len(poison))
		if opened := p.log.with("breaker open"); len(opened) > 0 {
			s.Error("the breaker opened")
		}
	})
}

func TestABackoffOutlivesItsWorker(t *testing.T) {
	on(t, everyKind, spec{}, func(s *site) {
		const n, delay = 10, 5 * time.Second
		handler := func(_ context.Context, m *worker.Message) error {
			if len(s.runsOf(m.ID)) == 1 {
				return worker.RetryAfter(errBad, delay)
			}
			return nil
		}
		s.fill(n)
		first := s.start(worker.Consumer{}, handler)
		s.awaitStarted(n)
		first.stop()
		s.start(worker.Consumer{}, handler)
		s.awaitDone(n)
		s.finish()
		s.wantRetriedAfter(n, delay)
	})
}

func (s *site) wantRetriedAfter(n int, delay time.Duration) {
	s.Helper()
	for _, id := range ids(n) {
		s.wantAttempts(id, 1, 2)
		// A stored time keeps whole milliseconds.
		if runs := s.runsOf(id); len(runs) > 1 && runs[1].began.Sub(runs[0].ended) < delay-time.Millisecond {
			s.Errorf("message %s came back after %v, want %v", id, runs[1].began.Sub(runs[0].ended), delay)
		}
	}
}

func TestDelaysBeyondTheBrokersLimitDoNotLoop(t *testing.T) {
	on(t, everyBroker, spec{}, func(s *site) {
		delays := []time.Duration{16 * time.Minute, 12 * time.Hour, 13 * time.Hour}
		s.fill(len(delays))
		p := s.start(worker.Consumer{}, func(_ context.Context, m *worker.Message) error {
			return worker.RetryAfter(errBad, delays[number(m.ID)])
		})
		testkit.Eventually(s, "the broker has all three waiting", func() bool {
			switch {
			case s.sqs != nil:
				hidden := s.sqs.Hidden()
				return len(hidden) == 3 && hidden[0] > 15*time.Minute && hidden[1] > 11*time.Hour
			case s.bus != nil:
				return s.busCounts().Scheduled == 3
			}
			short, _ := s.rabbit.Inspect(s.queue + ".retry.20m")
			long, _ := s.rabbit.Inspect(s.queue + ".retry.12h")
			return short.Messages == 1 && long.Messages == 2
		})
		p.stop()
		s.wantRuns(len(delays))
	})
}

func TestLongBackoffsLeaveRoomForAGoodMessage(t *testing.T) {
	on(t, everyBroker, spec{lease: 20 * time.Second}, func(s *site) {
		const n = 1200 // more than a worker will hold
		s.fill(n)
		s.send(message("good", "k"))
		s.start(worker.Consumer{}, func(_ context.Context, m *worker.Message) error {
			if m.ID == "good" {
				return nil
			}
			return worker.RetryAfter(errBad, time.Hour)
		})
		s.awaitDone(1)
		testkit.Eventually(s, "the broker has them all waiting", func() bool {
			switch {
			case s.sqs != nil:
				hidden := s.sqs.Hidden()
				return len(hidden) == n && hidden[0] > 50*time.Minute
			case s.bus != nil:
				return s.busCounts().Scheduled == n
			}
			waiting, _ := s.rabbit.Inspect(s.queue + ".retry.1h")
			return waiting.Messages == n
		})
		s.wantRuns(n + 1)
	})
}

func TestDeletedHelperQueuesLoseNothing(t *testing.T) {
	on(t, rabbitKinds, spec{}, func(s *site) {
		p := s.start(worker.Consumer{Retry: attempts(2)}, fail)
		s.send(message("before", "k"))
		testkit.Eventually(s, "it is dead-lettered", func() bool { return s.deadLettered() == 1 })
		testkit.Must(s, s.rabbit.Delete(s.queue+".dlq", s.queue+".retry.200ms"))
		s.send(message("after", "k"))
		testkit.Eventually(s, "it is dead-lettered too", func() bool { return s.deadLettered() == 2 })
		s.finish("after")
		s.wantAttempts("after", 1, 2)
		if reports := p.log.with("a helper queue was deleted"); len(reports) != 2 {
			s.Errorf("reported %q, want both queues", reports)
		}
	})
}

func TestAMessageStaysWhenItsDeadLetterQueueCannotComeBack(t *testing.T) {
	on(t, rabbitKinds, spec{}, func(s *site) {
		url, err := s.rabbit.NewUser("", ".*", ".*")
		testkit.Must(s, err)
		testkit.Must(s, s.rabbit.Declare(s.queue+".dlq", nil))
		p := s.start(worker.Consumer{Broker: url, Retry: attempts(2)}, fail)
		testkit.Must(s, s.rabbit.Delete(s.queue+".dlq"))
		s.send(message("a", "k"))
		testkit.Eventually(s, "it is reported", func() bool { return len(p.log.with("nowhere to dead-letter")) > 0 })
		time.Sleep(time.Second) // room for a hot loop to show
		p.stop()
		s.wantAttempts("a", 1, 2)
		testkit.Eventually(s, "it is back on its queue", func() bool { return s.queued() == 1 })
	})
}
