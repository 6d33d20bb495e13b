package rabbitmq_test

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver/rabbitserver"
	"github.com/drover/drover/transport"
)

func (c client) list() (letters []transport.DeadLetter) {
	c.t.Helper()
	testkit.Must(c.t, c.Sweep(c.t.Context(), transport.Sweep{Choose: func(l transport.DeadLetter) (bool, error) {
		letters = append(letters, l)
		return true, nil
	}}))
	return letters
}

func TestLookingNeverExhaustsADeliveryLimit(t *testing.T) {
	for name, args := range map[string]amqp.Table{
		"Drover's queue":   nil,
		"the team's queue": {"x-queue-type": "quorum", "x-delivery-limit": 2},
	} {
		t.Run(name, func(t *testing.T) {
			s := sharedSite(t)
			dead := s.side(".dlq")
			if args != nil {
				testkit.Must(t, s.server.Declare(dead.name, args))
			}
			c := s.open(0)
			dead.fill(3)
			for look := range 24 {
				if n := len(c.list()); n != 3 {
					t.Fatalf("look %d found %d letters", look+1, n)
				}
			}
		})
	}
}

func TestLookingNeverExhaustsAPolicysLimit(t *testing.T) {
	s := sharedSite(t)
	if os.Getenv(rabbitserver.URLVariable) != "" {
		t.Skip("setting a policy needs the suite's own broker")
	}
	c := s.open(0)
	_, err := s.server.Eval(fmt.Sprintf(
		`ok = rabbit_policy:set(<<"/">>, <<%q>>, <<"^%[1]s">>, [{<<"delivery-limit">>, 2}], 0, <<"queues">>, <<"test">>)`, s.name))
	testkit.Must(t, err)
	s.side(".dlq").fill(3)
	for look := range 8 {
		if n := len(c.list()); n != 3 {
			t.Fatalf("look %d found %d letters", look+1, n)
		}
	}
}

func TestSweepOfTheBrokersOwnDeadLetters(t *testing.T) {
	s := sharedSite(t).side("-expiring")
	testkit.Must(t, s.server.Declare(s.name, amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": s.name + ".dlq"}))
	c := s.open(1)
	s.put(amqp.Publishing{MessageId: "0", Expiration: "1"})
	s.side(".dlq").awaitReady(1)
	if f := c.list()[0].Failure; f.Reason != "expired" || f.Queue != s.name || f.Time.IsZero() {
		t.Fatalf("got %+v", f)
	}
	testkit.Must(t, c.Sweep(t.Context(), transport.Sweep{Action: transport.Redrive, Choose: func(transport.DeadLetter) (bool, error) { return true, nil }}))
	if d := c.take(1)[0]; d.ID != "0" || d.Header("x-death") != "" {
		t.Fatalf("got %q with x-death %s", d.ID, d.Header("x-death"))
	}
}

func TestRedriveOverManyPages(t *testing.T) {
	s := sharedSite(t)
	c := s.open(0)
	s.side(".dlq").fill(4000)
	done := 0
	testkit.Must(t, c.Sweep(t.Context(), transport.Sweep{
		Action: transport.Redrive,
		Choose: func(l transport.DeadLetter) (bool, error) {
			id, err := strconv.Atoi(l.ID)
			return id%4 != 0, err
		},
		Done: func(n int) { done += n },
	}))
	c.close()
	if done != 3000 {
		t.Fatalf("told of %d, want 3000", done)
	}
	s.awaitReady(3000)
	s.side(".dlq").awaitReady(1000)
}

func TestRedriveToADeletedQueueLosesNothing(t *testing.T) {
	s := sharedSite(t)
	c := s.open(0)
	s.side(".dlq").fill(50)
	testkit.Must(t, s.server.Delete(s.name))
	if c.Sweep(t.Context(), transport.Sweep{Action: transport.Redrive, Choose: func(transport.DeadLetter) (bool, error) { return true, nil }}) == nil {
		t.Fatal("redrove to nowhere")
	}
	s.side(".dlq").awaitReady(50)
}

func TestRedriveNeedsTheWriteRight(t *testing.T) {
	s := sharedSite(t)
	c := s.openAt(s.user("", "", ".*"), 0, transport.Options{Passive: true})
	testkit.Wraps(t, c.Sweep(t.Context(), transport.Sweep{Action: transport.Redrive}), errors.ErrUnsupported)
}

func BenchmarkRedrive(b *testing.B) {
	const letters = 100_000
	for b.Loop() {
		b.StopTimer()
		s := newSite(b, rabbitserver.Shared(b), rabbitserver.Quorum)
		c := s.open(0)
		s.side(".dlq").fill(letters)
		b.StartTimer()
		testkit.Must(b, c.Sweep(b.Context(), transport.Sweep{Action: transport.Redrive, Choose: func(transport.DeadLetter) (bool, error) { return true, nil }}))
	}
	b.ReportMetric(float64(letters*b.N)/b.Elapsed().Seconds(), "letters/s")
}

func BenchmarkConsume(b *testing.B) {
	const messages = 100_000
	for _, window := range []int{16, 512} {
		b.Run("window="+strconv.Itoa(window), func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				s := newSite(b, rabbitserver.Shared(b), rabbitserver.Quorum)
				s.fill(messages)
				c := s.open(window)
				b.StartTimer()
				for left := messages; left > 0; {
					batch, err := c.Receive(b.Context(), window)
					for _, d := range batch {
						err = errors.Join(err, d.Ack(b.Context()))
					}
					testkit.Must(b, err)
					left -= len(batch)
				}
			}
			b.ReportMetric(float64(messages*b.N)/b.Elapsed().Seconds(), "messages/s")
		})
	}
}
