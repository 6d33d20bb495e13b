package scenario

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver/rabbitserver"
	"github.com/drover/drover/worker"
)

// These take turns on a server of their own, because each disturbs all of it.
func TestDisturbedRabbitMQ(t *testing.T) {
	t.Parallel()
	private := spec{rabbit: rabbitserver.Private(t)}
	t.Run("restart", func(t *testing.T) { testRestart(t, private) })
	t.Run("alarm", func(t *testing.T) { testAlarm(newSite(t, classic, private)) })
	t.Run("consumer timeout", func(t *testing.T) { testConsumerTimeout(newSite(t, classic, private)) })
}

func testRestart(t *testing.T, private spec) {
	const n, delay = 10, 4 * time.Second
	sites := []*site{newSite(t, classic, private), newSite(t, quorum, private)}
	for _, s := range sites {
		s.start(worker.Consumer{Retry: attempts(2)}, func(ctx context.Context, m *worker.Message) error {
			switch {
			case m.ID == "bad":
				return errBad
			case m.ID == "running" && len(s.runsOf(m.ID)) == 1:
				return taking(patience)(ctx, m)
			case m.ID != "running" && m.Attempt == 1:
				return worker.RetryAfter(errBad, delay)
			}
			return nil
		})
		s.send(append(numbered(0, n, n), message("running", "k"))...)
	}
	for _, s := range sites {
		s.awaitStarted(n + 1)
		testkit.Eventually(s, "the retries wait in the broker", func() bool {
			waiting, _ := s.rabbit.Inspect(s.queue + ".retry.4s")
			return waiting.Messages == n || s.succeeded() > 0
		})
	}

	private.rabbit.Down()
	for _, s := range sites {
		s.workers[0].awaitReady(false)
	}
	testkit.Must(t, private.rabbit.Up())

	for _, s := range sites {
		s.workers[0].awaitReady(true)
		s.send(message("bad", "k"))
	}
	for _, s := range sites {
		s.awaitDone(n + 1)
		testkit.Eventually(s, "it has one consumer", func() bool { return s.inspect("").Consumers == 1 })
		s.finish("bad")
		s.wantAttempts("bad", 1, 2)
		s.wantAttempts("running", 1, 1)
		s.wantLeaseLost(s.runsOf("running")[0])
		// A retry that was being moved as the broker went down may come twice.
		for i := range n {
			runs := s.runsOf(strconv.Itoa(i))
			if last := runs[len(runs)-1]; last.attempt != 2 || last.began.Sub(runs[0].ended) < delay-time.Millisecond {
				s.Errorf("message %d came back as attempt %d after %v", i, last.attempt, last.began.Sub(runs[0].ended))
			}
		}
	}
}

func testAlarm(s *site) {
	const n, bad, drainTimeout = 100, 10, 2 * time.Second
	s.fill(n)
	testkit.Must(s, s.rabbit.Alarm(true))
	defer func() { testkit.Must(s, s.rabbit.Alarm(false)) }()
	config := s.config(worker.Consumer{})
	config.DrainTimeout = drainTimeout
	p := s.launch(config, func(_ context.Context, m *worker.Message) error {
		return map[int]error{0: errBad, 10: worker.Permanent(errBad)}[number(m.ID)%20]
	})
	s.awaitDone(n - bad)

	began := time.Now()
	p.stop()
	if took := time.Since(began); took > drainTimeout+8*time.Second {
		s.Errorf("it took %v to stop", took)
	}
	testkit.Eventually(s, "the failed messages alone are queued", func() bool { return s.queued() == bad })
}

// The worker is told half the broker's timeout. A tenth of so short a one is too
// little for a busy machine to confirm a retry in, and the message would come twice.
func testConsumerTimeout(s *site) {
	const delay = 5 * time.Second // longer than either
	_, err := s.rabbit.Eval("application:set_env(rabbit, consumer_timeout, 4000), application:set_env(rabbit, channel_tick_interval, 200)")
	testkit.Must(s, err)
	s.send(message("0", "k"), message("overlong", "k"))
	s.start(worker.Consumer{Broker: s.url + "?consumer_timeout=2s", Retry: attempts(2)}, func(ctx context.Context, m *worker.Message) error {
		switch {
		case m.ID == "overlong":
			return taking(patience)(ctx, m)
		case m.ID == "0" && m.Attempt == 1:
			return worker.RetryAfter(errBad, delay)
		}
		return nil
	})
	s.awaitDone(1)
	s.send(message("later", "k"))
	s.awaitDone(2)
	s.finish("overlong")
	if runs := s.runsOf("overlong"); !errors.Is(runs[len(runs)-1].err, context.DeadlineExceeded) {
		s.Errorf("the overlong handler ended with %v", runs[len(runs)-1].err)
	}
	s.wantRetriedAfter(1, delay)
}
