package scenario

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver"
	"github.com/drover/drover/internal/testserver/busserver"
	"github.com/drover/drover/internal/testserver/rabbitserver"
	"github.com/drover/drover/internal/testserver/sqsserver"
	"github.com/drover/drover/transport"
)

// kind is a kind of queue.
type kind string

const (
	classic      kind = "RabbitMQ classic"
	quorum       kind = "RabbitMQ quorum"
	standard     kind = "SQS standard"
	fifo         kind = "SQS FIFO"
	busQueue     kind = "Service Bus queue"
	subscription kind = "Service Bus subscription"
	sessions     kind = "Service Bus sessions"
)

var (
	everyKind   = []kind{classic, quorum, standard, fifo, busQueue, subscription, sessions}
	everyBroker = []kind{classic, standard, busQueue}
	rabbitKinds = []kind{classic, quorum}
	leasedKinds = []kind{standard, fifo, busQueue, subscription, sessions}
)

// spec is how a queue differs from the usual one, where its broker can.
type spec struct {
	lease        time.Duration
	maxReceives  int
	noDeadLetter bool
	rabbit       *rabbitserver.Server // in place of the shared one
}

// site is one queue, with the workers on it and a record of their runs.
type site struct {
	*testing.T
	record
	kind       kind
	url, queue string
	addr       string // of the broker
	workers    []*process

	// One of these is set.
	rabbit *rabbitserver.Server
	sqs    *sqsserver.Queue
	bus    *busserver.Server
}

// on runs a test on a new queue of each kind, in parallel with all others.
func on(t *testing.T, kinds []kind, spec spec, test func(*site)) {
	if len(kinds) == 1 && slices.Contains(rabbitKinds, kinds[0]) {
		rabbitserver.Shared(t) // it starts far sooner before the other tests do
	}
	t.Parallel()
	if len(kinds) == 1 { // with no subtest to queue for, a long test starts early
		test(newSite(t, kinds[0], spec))
		return
	}
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			test(newSite(t, kind, spec))
		})
	}
}

func newSite(t *testing.T, kind kind, spec spec) *site {
	s := &site{T: t, kind: kind}
	var err error
	switch kind {
	case classic, quorum:
		if s.rabbit = spec.rabbit; s.rabbit == nil {
			s.rabbit = rabbitserver.Shared(t)
		}
		s.url, s.addr = s.rabbit.URL(), s.rabbit.Addr()
		s.queue, err = s.rabbit.NewQueue(rabbitserver.Kind(strings.TrimPrefix(string(kind), "RabbitMQ ")))
	case standard, fifo:
		server := sqsserver.Shared(t)
		// A drain waits for the last poll, which lasts a third of the lease.
		s.sqs = server.TestQueue(t, sqsserver.Spec{
			Lease: cmp.Or(spec.lease, 8*time.Second), FIFO: kind == fifo,
			MaxReceiveCount: spec.maxReceives, NoDeadLetter: spec.noDeadLetter,
		})
		s.url, s.addr, s.queue = server.BrokerURL(), server.Addr(), s.sqs.URL
	default:
		s.bus = busserver.Shared(t)
		s.url, s.addr = s.bus.URL(), s.bus.Addr()
		entity := busserver.Spec{Lock: spec.lease, Sessions: kind == sessions, DuplicateDetection: true, MaxDeliveries: spec.maxReceives}
		if kind == subscription {
			s.queue, err = s.bus.NewTopic(entity, "ours", "theirs")
			s.queue += "/subscriptions/ours"
		} else {
			s.queue, err = s.bus.NewQueue(entity)
		}
	}
	testkit.Must(t, err)
	return s
}

func (s *site) grouped() bool { return s.kind == fifo || s.kind == sessions }

// message has its ID as its body, and its key as its group and in a header.
func message(id, key string) transport.Message {
	return transport.Message{ID: id, Body: []byte(id), Group: key, Headers: map[string]string{"key": key}}
}

// numbered makes the messages with IDs from up to to, dealt among some keys.
func numbered(from, to, keys int) (messages []transport.Message) {
	for i := from; i < to; i++ {
		messages = append(messages, message(strconv.Itoa(i), "k"+strconv.Itoa(i%keys)))
	}
	return messages
}

// ids returns the IDs of the first n numbered messages.
func ids(n int) (all []string) {
	for i := range n {
		all = append(all, strconv.Itoa(i))
	}
	return all
}

func number(id string) int {
	n, _ := strconv.Atoi(id)
	return n
}

// fill sends n messages, each with a key of its own.
func (s *site) fill(n int) { s.send(numbered(0, n, n)...) }

func (s *site) send(messages ...transport.Message) {
	s.Helper()
	switch {
	case s.sqs != nil:
		testkit.Must(s, s.sqs.Send(messages...))
	case s.bus != nil:
		testkit.Must(s, s.bus.Send(s.queue, messages...))
	default:
		testkit.Must(s, s.rabbit.Send(s.queue, messages...))
	}
}

// queued counts the queue's messages. On RabbitMQ it includes the side queue, and
// misses those that a worker holds or that wait for a retry.
func (s *site) queued() int {
	s.Helper()
	switch {
	case s.sqs != nil:
		n, err := s.sqs.Count()
		testkit.Must(s, err)
		return n
	case s.bus != nil:
		return s.busCounts().Left()
	}
	suspects, _ := s.rabbit.Inspect(s.queue + ".suspect") // a login may be unable to declare it
	return suspects.Messages + s.inspect("").Messages
}

// emptied also sees what [site.queued] misses, where the server is the test's own.
func (s *site) emptied() bool {
	s.Helper()
	if s.rabbit != nil {
		if n, err := s.rabbit.Unfinished(s.queue); n > 0 || err != nil && !errors.Is(err, testkit.ErrExternal) {
			return false
		}
	}
	return s.queued() == 0
}

// deadQueued counts the dead-letter queue's messages, whether a worker or the broker put them there.
func (s *site) deadQueued() int {
	s.Helper()
	switch {
	case s.rabbit != nil:
		dead, _ := s.rabbit.Inspect(s.queue + ".dlq") // there may be none
		return dead.Messages
	case s.bus != nil:
		return s.busCounts().Dead
	case s.sqs.DeadLetter == nil:
		return 0
	}
	n, err := s.sqs.DeadLetter.Count()
	testkit.Must(s, err)
	return n
}

func (s *site) busCounts() busserver.Counts {
	s.Helper()
	counts, err := s.bus.Counts(s.queue)
	testkit.Must(s, err)
	return counts
}

// inspect looks at the RabbitMQ queue whose name has a suffix added.
func (s *site) inspect(suffix string) amqp.Queue {
	s.Helper()
	state, err := s.rabbit.Inspect(s.queue + suffix)
	testkit.Must(s, err)
	return state
}

// proxy puts a proxy before the broker, and returns the URL that goes through it.
func (s *site) proxy() (*testserver.Proxy, string) { return s.proxyTo(s.addr, s.url) }

func (s *site) proxyTo(addr, url string) (*testserver.Proxy, string) {
	proxy, err := testserver.NewProxy(addr)
	testkit.Must(s, err)
	s.Cleanup(proxy.Close)
	return proxy, strings.Replace(url, addr, proxy.Addr(), 1)
}

// letters reads the dead-letter queue.
func (s *site) letters() (letters []transport.DeadLetter) {
	s.Helper()
	broker, err := transport.FromURL(s.url)
	testkit.Must(s, err)
	q, err := broker.Open(s.Context(), transport.Options{Queue: s.queue, Passive: true})
	testkit.Must(s, err)
	defer q.Close(context.Background())
	testkit.Must(s, q.(transport.Sweeper).Sweep(s.Context(), transport.Sweep{Choose: func(l transport.DeadLetter) (bool, error) {
		letters = append(letters, l)
		return false, nil
	}}))
	return letters
}

// finish stops the workers, checks that the queue is empty and that exactly
// the given IDs were dead-lettered, and returns their letters.
func (s *site) finish(dead ...string) []transport.DeadLetter {
	s.Helper()
	testkit.Eventually(s, "the queue is empty", func() bool { return s.deadLettered() >= len(dead) && s.emptied() })
	s.stopAll()
	if n := s.queued(); n != 0 {
		s.Errorf("%d messages came back when the workers stopped", n)
	}
	if len(dead) == 0 && s.deadLettered() == 0 && s.deadQueued() == 0 {
		return nil
	}
	letters := s.letters()
	var got []string
	for _, l := range letters {
		got = append(got, l.ID)
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(dead))) {
		s.Fatalf("dead-lettered %q, want %q", got, dead)
	}
	return letters
}
