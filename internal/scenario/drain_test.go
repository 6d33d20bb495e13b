package scenario

import (
	"context"
	"testing"
	"time"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver/sqsserver"
	"github.com/drover/drover/worker"
)

func TestDrainFinishesWhatRunsAndStartsNothing(t *testing.T) {
	on(t, everyKind, spec{}, func(s *site) {
		const running, n = 16, 40
		s.fill(n)
		draining := make(chan struct{})
		p := s.start(worker.Consumer{}, func(ctx context.Context, m *worker.Message) error {
			if err := wait(ctx, draining); err != nil {
				return err
			}
			return taking(time.Second)(ctx, m)
		})
		s.awaitStarted(running)
		p.cancel()
		close(draining)
		p.stop()
		p.wantQuiet()
		s.wantRuns(running)
		if got := s.succeeded(); got != running {
			s.Errorf("%d finished, want %d", got, running)
		}

		s.start(worker.Consumer{}, succeed)
		s.awaitDone(n)
		s.finish()
		s.wantRuns(n)
	})
}

func TestAPollThatReturnsDuringDrainStrandsNothing(t *testing.T) {
	on(t, []kind{standard, fifo}, spec{lease: 5 * time.Minute}, func(s *site) {
		s.fill(10)
		held := s.sqs.Inject(sqsserver.Fault{Kind: sqsserver.HoldReply, Action: sqsserver.Receive})
		p := s.launch(s.config(worker.Consumer{}), succeed)
		testkit.Eventually(s, "a reply is held back", func() bool { return held.Hits() > 0 })
		p.cancel()
		testkit.Eventually(s, "it drains", func() bool { return len(p.log.with("draining")) > 0 })
		held.Clear()
		p.stop()
		if hidden := s.sqs.Hidden(); len(hidden) > 0 || s.queued() != 10 {
			s.Errorf("%d are queued, and hidden for %v", s.queued(), hidden)
		}
		s.wantRuns(0)
	})
}

// With no store, every receive counts as an attempt on SQS.
func TestADrainingWorkerDoesNotPollWhatItHandedBack(t *testing.T) {
	on(t, []kind{fifo}, spec{lease: 12 * time.Second}, func(s *site) {
		const n = 50
		s.send(numbered(0, n, 5)...)
		draining := make(chan struct{})
		p := s.start(worker.Consumer{}, func(ctx context.Context, _ *worker.Message) error { return wait(ctx, draining) })
		func() {
			defer close(draining)
			testkit.Eventually(s, "it has every group, and polls for more", func() bool { return s.busy() == 5 && s.sqs.Stats().Polls > 0 })
			p.cancel()
		}()
		p.stop()
		s.start(worker.Consumer{}, succeed)
		s.awaitDone(n)
		for _, r := range s.runs() {
			if r.attempt > 2 {
				s.Fatalf("after one drain, message %s has been received %d times", r.id, r.attempt)
			}
		}
	})
}
