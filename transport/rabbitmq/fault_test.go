package rabbitmq_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver"
	"github.com/drover/drover/internal/testserver/rabbitserver"
	"github.com/drover/drover/transport"
)

func TestStaleTagsNeverReachANewChannel(t *testing.T) {
	onBothKinds(t, func(t *testing.T, s site) {
		s.fill(10)
		proxy, url := s.proxy()
		c := s.openAt(url, 10, transport.Options{})
		old := c.take(10)
		proxy.Cut()
		c.awaitOutage()
		fresh := c.take(10)
		for _, d := range old {
			testkit.Wraps(t, d.Ack(t.Context()), transport.ErrLeaseLost)
		}
		if !old[0].Lost() || fresh[0].Lost() || fresh[0].Receives != 2 {
			t.Fatalf("lost: old %v, fresh %v; receives %d", old[0].Lost(), fresh[0].Lost(), fresh[0].Receives)
		}
		c.close()
		s.awaitReady(10)
	})
}

// Each ack behind a held message is a frame of its own, which is what
// overwhelms a quorum queue just as the channel closes.
func TestCloseDeliversEveryAck(t *testing.T) {
	onBothKinds(t, func(_ *testing.T, s site) {
		s.fill(3000)
		c := s.open(3000)
		c.ack(c.take(3000)[1:]...)
		c.close()
		s.awaitReady(1)
	})
}

func TestSilentLinkEndsEveryCall(t *testing.T) {
	s := sharedSite(t)
	s.fill(2)
	proxy, url := s.proxy()
	c := s.openAt(url+"?heartbeat=2", 2, transport.Options{})
	held := c.take(2)
	testkit.Must(t, held[0].DeadLetter(t.Context(), transport.Failure{Reason: "opens the publisher"}))
	proxy.Stall()

	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := c.Depth(ctx)
	testkit.Wraps(t, err, context.DeadlineExceeded)
	if held[1].DeadLetter(t.Context(), transport.Failure{}) == nil {
		t.Fatal("a copy that was never confirmed counted as sent")
	}
	c.awaitOutage()
	for d := c.take(1)[0]; d.ID != "1"; d = c.take(1)[0] {
		c.ack(d) // its first ack may have met the stall
	}

	proxy.Stall()
	if c.Close(ctx) == nil {
		t.Fatal("Close claimed to have flushed acks over a dead link")
	}
}

func TestDeletedQueue(t *testing.T) {
	onBothKinds(t, func(t *testing.T, s site) {
		s.fill(1)
		c := s.open(5)
		d := c.take(1)[0]
		testkit.Must(t, s.server.Delete(s.name))
		c.awaitOutage()
		testkit.Wraps(t, d.Ack(t.Context()), transport.ErrLeaseLost)
		testkit.Wraps(t, c.failure(patience), transport.ErrSetup)

		testkit.Must(t, s.server.Declare(s.name, nil))
		s.fill(1)
		wantIDs(t, c.take(1), 0)
	})
}

func TestDeletedHelperQueuesAreDeclaredAgain(t *testing.T) {
	s := sharedSite(t)
	s.fill(61)
	c := s.open(61)
	held := c.take(61)
	testkit.Must(t, held[60].Retry(t.Context(), time.Hour, transport.History{}))
	testkit.Must(t, s.server.Delete(s.name+".dlq", s.name+".retry.1h", s.name+".suspect"))
	if d, err := c.NextIsolated(t.Context()); d != nil || err != nil {
		t.Fatalf("from a deleted suspect queue: %v, %v", d, err)
	}

	var moves errgroup.Group
	move := func(call func() error) {
		moves.Go(func() error {
			// The broker may refuse a copy that comes while the queue is being made, and a worker then tries again.
			err := call()
			for deadline := time.Now().Add(patience); err != nil && strings.Contains(err.Error(), "refused") && time.Now().Before(deadline); {
				err = call()
			}
			return err
		})
	}
	for i := range 20 {
		move(func() error { return held[i].DeadLetter(t.Context(), transport.Failure{Reason: "bad"}) })
		move(func() error { return held[20+i].Retry(t.Context(), time.Hour, transport.History{}) })
		move(func() error { return c.Isolate(t.Context(), held[40+i], transport.History{}) })
	}
	testkit.Must(t, moves.Wait())
	for _, suffix := range []string{".dlq", ".retry.1h", ".suspect"} {
		s.side(suffix).awaitReady(20)
	}
}

func TestRefusedCopyLeavesTheOriginal(t *testing.T) {
	s := sharedSite(t)
	testkit.Must(t, s.server.Declare(s.name+".dlq", amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"}))
	s.fill(1)
	c := s.open(1)
	if err := c.take(1)[0].DeadLetter(t.Context(), transport.Failure{}); err == nil || errors.Is(err, transport.ErrLeaseLost) {
		t.Fatalf("dead-lettering to a full queue: %v", err)
	}
	c.close()
	s.awaitReady(1)
}

func TestSeveralHosts(t *testing.T) {
	s := sharedSite(t)
	s.fill(1)
	first, _ := s.proxy()
	second, _ := s.proxy()
	c := s.openAt(s.server.URLVia(testserver.Addr(testserver.FreePort()), first.Addr(), second.Addr()), 1, transport.Options{})
	c.take(1)
	first.Refuse(true)
	first.Cut()
	c.awaitOutage()
	c.take(1)
	if second.Connections() != 1 {
		t.Fatalf("the last host has %d connections, want 1", second.Connections())
	}
	if direct := s.open(0); c.Info().Identity != direct.Info().Identity {
		t.Fatalf("the queue is both %q and %q", c.Info().Identity, direct.Info().Identity)
	}
}

// These share a server of their own, one after another, because each disturbs all of it.
func TestDisturbedBroker(t *testing.T) {
	t.Parallel()
	certs := newCertificates(t)
	server := rabbitserver.Private(t, certs.config)

	t.Run("TLS", func(t *testing.T) { testTLS(t, newSite(t, server, rabbitserver.Classic), certs) })

	t.Run("alarm", func(t *testing.T) {
		s := newSite(t, server, rabbitserver.Classic)
		s.fill(4)
		testkit.Must(t, server.Alarm(true))
		defer server.Alarm(false) //nolint:errcheck // for a failed run only
		c, leaving := s.open(1), s.open(1)
		held, abandoned := c.take(1)[0], leaving.take(1)[0]
		for _, d := range []*transport.Delivery{held, held, abandoned} {
			if err := d.DeadLetter(t.Context(), transport.Failure{Reason: d.ID}); err == nil || !strings.Contains(err.Error(), "alarm") {
				t.Fatalf("dead-lettering during an alarm: %v", err)
			}
		}
		leaving.close()
		testkit.Must(t, c.Prefetch(t.Context(), 1))
		for range 3 { // each arrives only once the last ack got through
			c.ack(c.take(1)...)
		}

		testkit.Must(t, server.Alarm(false))
		testkit.Eventually(t, "the copy is confirmed", func() bool { return held.DeadLetter(t.Context(), transport.Failure{Reason: held.ID}) == nil })
		copies := 0
		testkit.Must(t, c.Sweep(t.Context(), transport.Sweep{Choose: func(l transport.DeadLetter) (bool, error) {
			if l.ID == held.ID {
				copies++
			}
			return false, nil
		}}))
		if copies != 1 {
			t.Fatalf("%d copies of the dead letter, want 1", copies)
		}
	})

	t.Run("consumer timeout", func(t *testing.T) {
		set := func(timeout, tick string) {
			_, err := server.Eval("application:set_env(rabbit, consumer_timeout, " + timeout + "), application:set_env(rabbit, channel_tick_interval, " + tick + ")")
			testkit.Must(t, err)
		}
		set("500", "100")
		defer set("1800000", "60000")
		s := newSite(t, server, rabbitserver.Classic)
		s.fill(1)
		c := s.openAt(server.URL()+"?consumer_timeout=500ms", 1, transport.Options{})
		d := c.take(1)[0]
		c.awaitOutage()
		if !d.Lost() || time.Now().Before(d.Ceiling.Add(-200*time.Millisecond)) {
			t.Fatalf("lost %v with %v to the ceiling", d.Lost(), time.Until(d.Ceiling))
		}
		c.ack(c.take(1)...)
	})

	t.Run("restart", func(t *testing.T) {
		s := newSite(t, server, rabbitserver.Classic)
		s.put(amqp.Publishing{DeliveryMode: amqp.Transient})
		c := s.open(5)
		due := time.Now().Add(3 * time.Second)
		testkit.Must(t, c.take(1)[0].Retry(t.Context(), 3*time.Second, transport.History{Failures: 2}))
		testkit.Must(t, server.Restart())
		d := c.take(1)[0]
		if d.History.Failures != 2 || time.Now().Before(due) {
			t.Fatalf("came back with %+v, %v early", d.History, time.Until(due))
		}
		testkit.Must(t, d.DeadLetter(t.Context(), transport.Failure{Reason: "bad"}))
		s.side(".dlq").awaitReady(1)
		if state, err := server.Inspect(s.name); err != nil || state.Consumers != 1 {
			t.Fatalf("%d consumers, want 1: %v", state.Consumers, err)
		}
	})
}
