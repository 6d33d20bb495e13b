package rabbitmq_test

import (
	"bytes"
	"context"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver/rabbitserver"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/rabbitmq"
)

var exclusive = transport.Options{Exclusive: true}

func TestExclusiveFailoverKeepsOrder(t *testing.T) {
	onBothKinds(t, func(t *testing.T, s site) {
		s.fill(100)
		proxy, url := s.proxy()
		active := s.openAt(url, 5, exclusive)
		held := active.take(5)
		standby := s.openAt(s.server.URL(), 100, exclusive)
		if batch, err := standby.Receive(t.Context(), 1); len(batch) > 0 || err != nil {
			t.Fatalf("the standby's first Receive gave %d messages, and %v", len(batch), err)
		}

		// The deliveries of several consumers must return as one sequence.
		for range 3 {
			testkit.Must(t, active.Prefetch(t.Context(), 10))
			held = append(held, active.take(10)...)
		}
		wantIDs(t, held, 0)
		testkit.Must(t, active.Prefetch(t.Context(), 0))
		testkit.Wraps(t, standby.failure(1200*time.Millisecond), context.DeadlineExceeded)

		proxy.Cut()
		wantIDs(t, standby.take(100), 0)
	})
}

func TestExclusiveResizesInOrderUnderLoad(t *testing.T) {
	onBothKinds(t, func(t *testing.T, s site) {
		s.fill(2000)
		c := s.openAt(s.server.URL(), 8, exclusive)
		for i := range 2000 {
			d := c.take(1)
			wantIDs(t, d, i)
			if d[0].Receives != 1 {
				t.Fatalf("message %d was handed back", i)
			}
			c.ack(d...)
			if i%100 == 50 {
				testkit.Must(t, c.Prefetch(t.Context(), 8+i%300))
			}
		}
	})
}

func TestExclusiveOnSingleActiveConsumerQueue(t *testing.T) {
	for _, kind := range []string{"classic", "quorum"} {
		t.Run(kind, func(t *testing.T) {
			s := sharedSite(t).side("-single")
			testkit.Must(t, s.server.Declare(s.name, amqp.Table{"x-queue-type": kind, "x-single-active-consumer": true}))
			s.fill(20)
			c := s.openAt(s.server.URL(), 5, exclusive)
			held := c.take(5)
			testkit.Must(t, c.Prefetch(t.Context(), 20))
			c.ack(held...)
			wantIDs(t, append(held, c.take(15)...), 0)
		})
	}
}

func TestExclusiveYieldsToAnIntruder(t *testing.T) {
	s := sharedSite(t)
	s.fill(1)
	c := s.openAt(s.server.URL(), 1, exclusive)
	d := c.take(1)[0]
	_, err := s.open(1).Receive(t.Context(), 1)
	testkit.Must(t, err)
	if err := c.failure(patience); !strings.Contains(err.Error(), "order.scope: process") || !d.Lost() {
		t.Fatalf("lost %v: %v", d.Lost(), err)
	}
	testkit.Wraps(t, c.failure(patience), transport.ErrSetup)
}

func TestExclusiveNeedsTheLock(t *testing.T) {
	s := sharedSite(t)
	_, err := s.tryOpen(s.user("", "", ".*"), exclusive)
	testkit.Wraps(t, err, transport.ErrSetup)
	if !strings.Contains(err.Error(), "order.scope: process") {
		t.Fatal(err)
	}
	s.fill(1)
	s.openAt(s.user(`\.lock$`, `^amq\.default$`, ".*"), 1, exclusive).take(1)
}

// watchedConn shows each write to before, ahead of the server.
type watchedConn struct {
	net.Conn
	before func([]byte)
}

func (c watchedConn) Write(p []byte) (int, error) {
	c.before(p)
	return c.Conn.Write(p)
}

func TestALockDeletedAsAWorkerStartsIsAnOutage(t *testing.T) {
	s := sharedSite(t)
	s.fill(1)
	subscription := []byte(".lock\x06drover") // the end of a queue's name, then a consumer tag
	var once sync.Once
	deleteLock := func(frame []byte) {
		if bytes.Contains(frame, subscription) {
			once.Do(func() {
				if err := s.server.Delete(s.name + ".lock"); err != nil {
					t.Error(err)
				}
			})
		}
	}
	broker, err := rabbitmq.New(s.server.URL(), func(_ context.Context, config *amqp.Config) error {
		config.Dial = func(network, address string) (net.Conn, error) {
			conn, err := net.Dial(network, address)
			return watchedConn{conn, deleteLock}, err
		}
		return nil
	})
	testkit.Must(t, err)
	q, err := broker.Open(t.Context(), transport.Options{Queue: s.name, Exclusive: true})
	testkit.Must(t, err)
	defer q.Close(t.Context())

	c := client{q.(fullQueue), t}
	testkit.Must(t, c.Prefetch(t.Context(), 1))
	c.awaitOutage()
	c.take(1)
}

func TestLossOfTheLeaderKeepsOrderAndCopies(t *testing.T) {
	cluster := rabbitserver.PrivateCluster(t)
	s := newSite(t, cluster.Nodes[0], rabbitserver.Quorum)
	s.fill(50)
	c := s.openAt(cluster.URL(), 10, exclusive)
	c.take(10)
	leader, err := cluster.Leader(s.name)
	testkit.Must(t, err)
	if leader != cluster.Nodes[0] {
		t.Fatal("the node that the worker is connected to does not lead")
	}
	leader.Kill()
	c.awaitOutage()
	for i := range 50 {
		d := c.take(1)
		wantIDs(t, d, i)
		testkit.Eventually(t, "the copy is confirmed", func() bool { return d[0].DeadLetter(t.Context(), transport.Failure{Reason: "bad"}) == nil })
	}
	site{t, cluster.Nodes[1], s.name + ".dlq"}.awaitReady(50)
}

func TestExclusiveRefusesAQueueWithAnotherConsumer(t *testing.T) {
	s := sharedSite(t)
	_, err := s.open(1).Receive(t.Context(), 1)
	testkit.Must(t, err)
	testkit.Wraps(t, s.openAt(s.server.URL(), 1, exclusive).failure(patience), transport.ErrSetup)
}

func TestExclusiveKeepsOrderThroughShortTurns(t *testing.T) {
	onBothKinds(t, func(t *testing.T, s site) {
		s.fill(300)
		// Each worker goes before it has taken all that the first one handed back.
		for _, window := range []int{200, 5, 30, 1} {
			c := s.openAt(s.server.URL(), window, exclusive)
			wantIDs(t, c.take(window), 0)
			c.close()
		}
		c := s.openAt(s.server.URL(), 8, exclusive)
		for i := range 300 {
			d := c.take(1)
			wantIDs(t, d, i)
			c.ack(d...)
		}
	})
}
