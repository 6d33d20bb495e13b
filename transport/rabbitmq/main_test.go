package rabbitmq_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/goleak"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver"
	"github.com/drover/drover/internal/testserver/rabbitserver"
	"github.com/drover/drover/transport"
)

const patience = time.Minute

func TestMain(m *testing.M) {
	code := m.Run()
	rabbitserver.StopShared()
	if err := goleak.Find(); code == 0 && err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// site is one queue on a server, seen as its owner sees it.
type site struct {
	t      testing.TB
	server *rabbitserver.Server
	name   string
}

func newSite(t testing.TB, server *rabbitserver.Server, kind rabbitserver.Kind) site {
	t.Helper()
	name, err := server.NewQueue(kind)
	testkit.Must(t, err)
	return site{t, server, name}
}

func sharedSite(t *testing.T) site {
	t.Parallel()
	return newSite(t, rabbitserver.Shared(t), rabbitserver.Classic)
}

func onBothKinds(t *testing.T, test func(*testing.T, site)) {
	t.Parallel()
	for _, kind := range []rabbitserver.Kind{rabbitserver.Classic, rabbitserver.Quorum} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			test(t, newSite(t, rabbitserver.Shared(t), kind))
		})
	}
}

// side returns the queue whose name has a suffix added.
func (s site) side(suffix string) site { return site{s.t, s.server, s.name + suffix} }

// fill publishes messages with the IDs 0 to n-1.
func (s site) fill(n int) {
	s.t.Helper()
	testkit.Must(s.t, s.server.Publish(s.name, n, func(i int) amqp.Publishing {
		return amqp.Publishing{MessageId: strconv.Itoa(i), Body: make([]byte, 256)}
	}))
}

func (s site) put(m amqp.Publishing) {
	s.t.Helper()
	testkit.Must(s.t, s.server.Publish(s.name, 1, func(int) amqp.Publishing { return m }))
}

// awaitReady waits for a count of ready messages.
func (s site) awaitReady(n int) {
	s.t.Helper()
	testkit.Eventually(s.t, fmt.Sprintf("%s has %d ready", s.name, n), func() bool {
		state, err := s.server.Inspect(s.name)
		return err == nil && state.Messages == n
	})
}

// pop removes the first message.
func (s site) pop() (m amqp.Delivery) {
	s.t.Helper()
	testkit.Eventually(s.t, s.name+" has a message", func() (found bool) {
		_ = s.server.Channel(func(ch *amqp.Channel) (err error) {
			m, found, err = ch.Get(s.name, true)
			return err
		})
		return found
	})
	return m
}

func (s site) proxy() (*testserver.Proxy, string) {
	proxy, err := testserver.NewProxy(s.server.Addr())
	testkit.Must(s.t, err)
	s.t.Cleanup(proxy.Close)
	return proxy, s.server.URLVia(proxy.Addr())
}

// client is an open queue with all its optional interfaces.
type client struct {
	fullQueue
	t testing.TB
}

type fullQueue interface {
	transport.Queue
	transport.Prefetcher
	transport.Isolator
	transport.Measurer
	transport.Sender
	transport.Sweeper
}

func (s site) tryOpen(url string, opts transport.Options) (client, error) {
	s.t.Helper()
	broker, err := transport.FromURL(url)
	testkit.Must(s.t, err)
	opts.Queue = s.name
	q, err := broker.Open(s.t.Context(), opts)
	if err != nil {
		return client{}, err
	}
	s.t.Cleanup(func() { _ = q.Close(context.Background()) })
	return client{q.(fullQueue), s.t}, nil
}

func (s site) openAt(url string, window int, opts transport.Options) client {
	s.t.Helper()
	c, err := s.tryOpen(url, opts)
	testkit.Must(s.t, err)
	testkit.Must(s.t, c.Prefetch(s.t.Context(), window))
	return c
}

func (s site) open(window int) client {
	s.t.Helper()
	return s.openAt(s.server.URL(), window, transport.Options{})
}

// take receives n deliveries, through any outage.
func (c client) take(n int) (all []*transport.Delivery) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	for len(all) < n {
		batch, err := c.Receive(ctx, n-len(all))
		all = append(all, batch...)
		if ctx.Err() != nil || errors.Is(err, transport.ErrSetup) {
			c.t.Fatalf("received %d of %d: %v", len(all), n, err)
		} else if err != nil {
			time.Sleep(50 * time.Millisecond)
		}
	}
	return all
}

// failure receives until an error, and fails the test on a delivery.
func (c client) failure(within time.Duration) error {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), within)
	defer cancel()
	for {
		batch, err := c.Receive(ctx, 1)
		if len(batch) > 0 {
			c.t.Fatalf("received message %q", batch[0].ID)
		}
		if err != nil {
			return err
		}
	}
}

func (c client) awaitOutage() {
	c.t.Helper()
	if err := c.failure(patience); errors.Is(err, context.DeadlineExceeded) || errors.Is(err, transport.ErrSetup) {
		c.t.Fatalf("want an outage, got %v", err)
	}
}

func (c client) ack(deliveries ...*transport.Delivery) {
	c.t.Helper()
	for _, d := range deliveries {
		testkit.Must(c.t, d.Ack(c.t.Context()))
	}
}

func (c client) close() {
	c.t.Helper()
	testkit.Must(c.t, c.Close(c.t.Context()))
}

func wantIDs(t testing.TB, deliveries []*transport.Delivery, from int) {
	t.Helper()
	for i, d := range deliveries {
		if d.ID != strconv.Itoa(from+i) {
			t.Fatalf("got message %s where %d was due", d.ID, from+i)
		}
	}
}
