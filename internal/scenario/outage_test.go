package scenario

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver/redisserver"
	"github.com/drover/drover/internal/testserver/sqsserver"
	"github.com/drover/drover/worker"
)

// countingFailures adds the guard on SQS, which without one counts every receive as an attempt.
func (s *site) countingFailures(c worker.Consumer) worker.Consumer {
	if s.sqs != nil {
		c.Idempotency = guard(redisserver.Shared(s))
	}
	return c
}

func TestACutConnectionResumesUnaided(t *testing.T) {
	on(t, everyKind, spec{lease: 6 * time.Second}, func(s *site) {
		const n = 60
		proxy, url := s.proxy()
		s.fill(10)
		back := make(chan struct{})
		p := s.start(s.countingFailures(worker.Consumer{Broker: url}), func(context.Context, *worker.Message) error {
			<-back // so the old deliveries are settled only once there is a new connection
			return nil
		})
		func() {
			defer close(back)
			s.awaitStarted(10)
			proxy.Refuse(true)
			proxy.Cut()
			s.send(numbered(10, n, 20)...)
			p.awaitReady(false)
			if code := p.status("/healthz"); code != http.StatusOK {
				s.Errorf("/healthz gave %d", code)
			}
			proxy.Refuse(false)
			p.awaitReady(true)
		}()
		s.awaitDone(n)
		if s.rabbit != nil {
			s.awaitStarted(n + 10) // no old ack may count, so the first ten run again
		}
		p.awaitReady(true)
		s.finish()
		s.wantNoAttemptSpent()
	})
}

func TestEveryQueueOfAWorkerRegainsItsConsumer(t *testing.T) {
	on(t, []kind{classic}, spec{}, func(s *site) {
		sites := []*site{s, newSite(s.T, classic, spec{}), newSite(s.T, quorum, spec{}), newSite(s.T, quorum, spec{})}
		proxy, url := s.proxy()
		config := worker.Config{Defaults: worker.Consumer{Broker: url, Retry: attempts(2)}, Consumers: map[string]worker.Consumer{}}
		for _, each := range sites {
			config.Consumers[each.queue] = worker.Consumer{Queue: each.queue}
		}
		p := s.launch(config, fail)
		p.awaitReady(true)
		for range 5 {
			proxy.Refuse(true)
			proxy.Cut()
			p.awaitReady(false)
			proxy.SetLatency(100 * time.Millisecond) // so that the next cut lands in a reconnection
			proxy.Refuse(false)
			testkit.Eventually(s, "it is reconnecting", func() bool { return proxy.Connections() > 0 })
			proxy.Cut()
			proxy.SetLatency(0)
			p.awaitReady(true)
		}

		for _, each := range sites {
			each.send(message(each.queue, "k"))
		}
		testkit.Eventually(s, "each is dead-lettered", func() bool { return s.deadLettered() == len(sites) })
		for _, each := range sites {
			s.wantAttempts(each.queue, 1, 2)
			testkit.Eventually(s, "it has one consumer and one dead letter", func() bool {
				return each.inspect("").Consumers == 1 && each.inspect(".dlq").Messages == 1
			})
		}
	})
}

func TestAWorkerWithNoFreeSlotNoticesAnOutage(t *testing.T) {
	on(t, []kind{standard}, spec{}, func(s *site) {
		s.fill(1)
		release := make(chan struct{})
		defer close(release)
		p := s.start(worker.Consumer{Concurrency: slots(1)}, func(context.Context, *worker.Message) error {
			<-release
			return nil
		})
		s.awaitStarted(1)
		outage := s.sqs.Inject(sqsserver.Fault{Kind: sqsserver.ServerError})
		p.awaitReady(false)
		outage.Clear()
		release <- struct{}{}
		p.awaitReady(true)
	})
}

func TestAStalledConnectionResumesUnaided(t *testing.T) {
	on(t, []kind{classic, quorum, standard, fifo, busQueue, subscription}, spec{lease: 6 * time.Second}, testStall)
}

// Sessions are accepted on several connections, and each must be found silent.
func TestStalledSessionsResumeUnaided(t *testing.T) {
	on(t, []kind{sessions}, spec{lease: 6 * time.Second}, testStall)
}

func testStall(s *site) {
	const n = 100
	proxy, url := s.proxy()
	if s.rabbit != nil {
		url += "?heartbeat=3"
	}
	s.send(numbered(0, n, 20)...)
	p := s.start(s.countingFailures(worker.Consumer{Broker: url}), taking(200*time.Millisecond))
	s.awaitDone(n / 4)
	proxy.Stall()
	s.awaitDone(n)
	p.awaitReady(true)
	// The other SDKs may mend a connection within one call.
	if s.rabbit != nil && len(p.log.with("not ready")) == 0 {
		s.Error("it reported no outage")
	}
	s.finish()
	s.wantNoAttemptSpent()
}

func TestALinkThatTheBrokerForgotIsReplaced(t *testing.T) {
	on(t, []kind{busQueue}, spec{}, func(s *site) {
		s.start(worker.Consumer{}, succeed)
		testkit.Eventually(s, "it has a link", func() bool { return s.busCounts().Links > 0 })
		testkit.Must(s, s.bus.ForgetLinks(s.queue))
		s.fill(1)
		s.awaitDone(1)
		s.finish()
	})
}

func TestAPollThatIsNeverAnsweredTimesOut(t *testing.T) {
	on(t, []kind{standard}, spec{}, func(s *site) {
		s.start(worker.Consumer{}, succeed)
		hang := s.sqs.Inject(sqsserver.Fault{Kind: sqsserver.Hang, Action: sqsserver.Receive, Times: 1})
		testkit.Eventually(s, "a poll hangs", func() bool { return hang.Hits() == 1 })
		s.fill(5)
		s.awaitDone(5)
		s.finish()
	})
}

func TestRefusedPollsBackOffAndResume(t *testing.T) {
	on(t, []kind{standard}, spec{}, func(s *site) {
		p := s.start(worker.Consumer{}, succeed)
		refusals := s.sqs.Inject(sqsserver.Fault{Kind: sqsserver.ServerError, Action: sqsserver.Receive})
		p.awaitReady(false)
		began := time.Now()
		s.fill(5)
		time.Sleep(3 * time.Second)
		if hits, took := refusals.Hits(), time.Since(began); hits > 6+int(took.Seconds()) {
			s.Errorf("%d polls in %v", hits, took)
		}
		refusals.Clear()
		s.awaitDone(5)
		p.awaitReady(true)
		s.finish()
	})
}

func TestFailedDeletesAreRepeated(t *testing.T) {
	on(t, []kind{standard, fifo}, spec{}, func(s *site) {
		s.fill(30)
		p := s.start(worker.Consumer{}, taking(500*time.Millisecond))
		failures := s.sqs.Inject(sqsserver.Fault{Kind: sqsserver.FailEntry, Action: sqsserver.Delete, Times: 3})
		s.send(numbered(30, 60, 30)...)
		s.awaitDone(60)
		p.awaitReady(true)
		s.finish()
		s.wantRuns(60)
		if failures.Hits() == 0 {
			s.Error("no delete failed")
		}
	})
}

func TestAStuckHandlerCostsOneSlot(t *testing.T) {
	on(t, everyKind, spec{}, func(s *site) {
		const n = 20
		s.send(message("stuck", "its own key"))
		var overdue atomic.Bool
		release := make(chan struct{})
		s.start(worker.Consumer{Concurrency: slots(2), Timeout: time.Second}, func(ctx context.Context, m *worker.Message) error {
			if m.ID == "stuck" {
				<-ctx.Done()
				overdue.Store(true)
				<-release
			}
			time.Sleep(20 * time.Millisecond) // so that two free slots would overlap
			return nil
		})
		func() {
			defer close(release)
			testkit.Eventually(s, "it is past its timeout", overdue.Load)
			s.fill(n)
			s.awaitDone(n)
		}()
		s.finish()
		s.wantRuns(n + 1)
		if most := peak(s.runs()); most != 2 {
			s.Errorf("at most %d ran at once, want 2", most)
		}
	})
}

func TestNothingRepeatsOrIsLostWhileRedisIsAway(t *testing.T) {
	on(t, everyBroker, spec{}, func(s *site) {
		const n = 300
		redis := redisserver.New(s, redisserver.Options{Persist: true, Config: []string{"appendfsync always"}})
		proxy, url := s.proxyTo(redis.Addr(), redis.URL())
		s.fill(n)
		p := s.start(worker.Consumer{Idempotency: worker.Idempotency{Store: url, ClaimTTL: time.Minute}}, taking(200*time.Millisecond))

		s.awaitDone(n / 8)
		redis.Kill()
		p.awaitReady(false)
		testkit.Must(s, redis.Restart())
		p.awaitReady(true)
		s.awaitDone(n / 3)
		proxy.Cut()
		s.awaitDone(n / 2)
		proxy.Stall()

		s.awaitDone(n)
		p.awaitReady(true)
		s.finish()
		s.wantRuns(n)
		s.wantNoAttemptSpent()
	})
}
