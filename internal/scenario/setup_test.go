package scenario

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver/redisserver"
	"github.com/drover/drover/internal/testserver/sqsserver"
	"github.com/drover/drover/worker"
)

// wantRefusal checks that Run ends with an error that has the words, and shows no password.
func (s *site) wantRefusal(c worker.Consumer, words ...string) {
	s.Helper()
	p := s.launch(s.config(c), succeed)
	err := p.result()
	testkit.Mentions(s, err, words...)
	for _, secret := range []string{wrongPassword, ":guest@", "test-key"} {
		if strings.Contains(err.Error(), secret) || len(p.log.with(secret)) > 0 {
			s.Errorf("the error or the log shows %q: %v", secret, err)
		}
	}
}

const wrongPassword = "s3cr3t-w0rd"

func TestARefusedLoginEndsRun(t *testing.T) {
	on(t, everyBroker, spec{}, func(s *site) {
		switch {
		case s.sqs != nil:
			s.sqs.Deny(sqsserver.Receive)
			s.wantRefusal(worker.Consumer{}, "allow sqs:ReceiveMessage")
		case s.bus != nil:
			s.wantRefusal(worker.Consumer{Broker: strings.Replace(s.url, "test-key", wrongPassword, 1)}, "refused", "key")
		default:
			s.wantRefusal(worker.Consumer{Broker: "amqp://nobody:" + wrongPassword + "@" + s.addr}, "user name and password")
		}
	})
}

func TestARefusedRedisLoginEndsRun(t *testing.T) {
	on(t, []kind{standard}, spec{}, func(s *site) {
		redis := redisserver.New(s, redisserver.Options{Password: "right"})
		s.wantRefusal(worker.Consumer{Idempotency: guard("redis://:" + wrongPassword + "@" + redis.Addr())}, "password")
	})
}

func TestAMissingQueueEndsRun(t *testing.T) {
	on(t, everyBroker, spec{}, func(s *site) {
		s.wantRefusal(worker.Consumer{Queue: "no-such-queue"}, "no-such-queue", "create: true")
	})
}

func TestOrderThatCannotBeKeptIsRefused(t *testing.T) {
	remedies := map[kind][]string{
		standard: {"FIFO", "order.scope: process"},
		busQueue: {"sessions", "order.scope: process"},
		fifo:     {"order.key"},
		sessions: {"order.key"},
	}
	on(t, []kind{standard, busQueue, fifo, sessions}, spec{}, func(s *site) {
		s.wantRefusal(worker.Consumer{Order: worker.Order{Key: "header.key"}}, remedies[s.kind]...)
	})
}

func TestConsumeRightsAreEnough(t *testing.T) {
	on(t, everyKind, spec{}, func(s *site) {
		config := worker.Consumer{Retry: attempts(3)}
		switch {
		case s.sqs != nil:
			s.sqs.ConsumeOnly()
		case s.bus != nil:
			config.Broker = s.bus.ListenURL()
		default:
			var err error
			config.Broker, err = s.rabbit.ConsumeOnlyURL()
			testkit.Must(s, err)
		}
		s.send(message("good", "a"), message("flaky", "b"), message("bad", "c"))
		p := s.start(config, func(ctx context.Context, m *worker.Message) error {
			return map[string]error{"flaky": failOnce(ctx, m), "bad": errors.New("always")}[m.ID]
		})
		s.awaitDone(2)
		testkit.Eventually(s, "the bad one is given up on", func() bool { return len(p.log.with("reason=exhausted")) > 0 })
		if s.bus != nil { // dead-lettering takes no further right there
			s.finish("bad")
		} else {
			p.stop()
			testkit.Eventually(s, "the bad one alone is queued", func() bool { return s.queued() == 1 })
		}
		s.wantAttempts("flaky", 1, 2)
		s.wantAttempts("bad", 1, 2, 3)
		if all, failures := p.log.with("level=WARN"), p.log.with("attempt failed"); len(all)-len(failures) != 1 || len(p.log.with("the login")) != 1 {
			s.Errorf("warned %q, want one warning about the login", all)
		}
	})
}
