package memory_test

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/memory"
)

// filled returns a broker whose queue "q" has a message for each letter of ids.
// A letter's group is its lower case.
func filled(spec memory.Spec, ids string) *memory.Broker {
	b := memory.New()
	b.Declare("q", spec)
	for _, id := range ids {
		b.Send("q", transport.Message{ID: string(id), Body: []byte("body"), Group: strings.ToLower(string(id))})
	}
	return b
}

func open(t testing.TB, b *memory.Broker, exclusive bool) transport.Queue {
	t.Helper()
	q, err := b.Open(t.Context(), transport.Options{Queue: "q", Exclusive: exclusive})
	testkit.Must(t, err)
	return q
}

func expect(t *testing.T, q transport.Queue, limit int, want string) []*transport.Delivery {
	t.Helper()
	deliveries, err := q.Receive(t.Context(), limit)
	testkit.Must(t, err)
	got := ""
	for _, d := range deliveries {
		got += d.ID
	}
	if got != want {
		t.Fatalf("received %q, want %q", got, want)
	}
	return deliveries
}

func wantDepth(t *testing.T, b *memory.Broker, want transport.Depth) {
	t.Helper()
	if got := b.Depth("q"); got != want {
		t.Fatalf("depth is %+v, want %+v", got, want)
	}
}

func TestLeaseEndsOnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, start := open(t, filled(memory.Spec{}, "a"), false), time.Now()
		first := expect(t, q, 1, "a")[0]
		first.Body[0] = '!'
		time.Sleep(20 * time.Second)
		_, err := first.Extend(t.Context())
		testkit.Must(t, err)

		second := expect(t, q, 1, "a")[0]
		if waited := time.Since(start); waited != 50*time.Second || second.Receives != 2 || string(second.Body) != "body" {
			t.Errorf("after %v got %+v", waited, second)
		}
		if err := first.Ack(t.Context()); !errors.Is(err, transport.ErrLeaseLost) {
			t.Errorf("a stale Ack returned %v", err)
		}
		testkit.Must(t, second.Ack(t.Context()))
	})
}

func TestRetryWakesAWaitingReceive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, start := open(t, filled(memory.Spec{}, "a"), false), time.Now()
		d := expect(t, q, 1, "a")[0]
		time.AfterFunc(time.Second, func() { _ = d.Retry(t.Context(), time.Second, transport.History{}) })
		expect(t, q, 1, "a")
		if waited := time.Since(start); waited != 2*time.Second {
			t.Errorf("came back after %v", waited)
		}
	})
}

func TestReleaseKeepsItsPlaceAndACopyDoesNot(t *testing.T) {
	q := open(t, filled(memory.Spec{}, "abc"), false)
	held := expect(t, q, 2, "ab")
	testkit.Must(t, held[0].Retry(t.Context(), 0, transport.History{}))
	testkit.Must(t, held[1].Release(t.Context(), transport.History{Failures: 2}))
	if d := expect(t, q, 9, "bca")[0]; d.History.Failures != 2 {
		t.Errorf("History is %v", d.History)
	}
}

func TestGroupWaitsForItsRetry(t *testing.T) {
	for _, mode := range []memory.RetryMode{memory.RetryByCopy, memory.RetryInPlace} {
		synctest.Test(t, func(t *testing.T) {
			q := open(t, filled(memory.Spec{Grouped: true, Retry: mode}, "aAb"), false)
			testkit.Must(t, expect(t, q, 1, "a")[0].Retry(t.Context(), time.Hour, transport.History{}))
			testkit.Must(t, expect(t, q, 9, "b")[0].Ack(t.Context()))
			expect(t, q, 9, "aA")
		})
	}
}

func TestReceiveLimit(t *testing.T) {
	for _, deletes := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			b := filled(memory.Spec{ReceiveLimit: 3, Retry: memory.RetryInPlace, NoDeadLetter: deletes}, "a")
			q := open(t, b, false)
			testkit.Must(t, expect(t, q, 1, "a")[0].Release(t.Context(), transport.History{}))
			testkit.Must(t, expect(t, q, 1, "a")[0].Retry(t.Context(), time.Minute, transport.History{}))
			expect(t, q, 1, "a")
			time.Sleep(time.Minute)

			if q.Info().DeletesAtLimit != deletes {
				t.Errorf("Info is %+v", q.Info())
			}
			if deletes {
				wantDepth(t, b, transport.Depth{})
			} else if dead := b.DeadLetters("q"); len(dead) != 1 || dead[0].Failure.Reason != "receive_limit" {
				t.Errorf("the dead letters are %+v", dead)
			}
		})
	}
}

func TestNoDeadLetterLeavesTheMessageHeld(t *testing.T) {
	b := filled(memory.Spec{NoDeadLetter: true}, "a")
	d := expect(t, open(t, b, false), 1, "a")[0]
	if err := d.DeadLetter(t.Context(), transport.Failure{}); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("DeadLetter returned %v", err)
	}
	wantDepth(t, b, transport.Depth{InFlight: 1})
}

func TestRevoke(t *testing.T) {
	for _, exclusive := range []bool{false, true} {
		b := filled(memory.Spec{}, "abc")
		held := expect(t, open(t, b, exclusive), 2, "ab")
		b.Revoke("q")
		for _, d := range held {
			if err := d.Ack(t.Context()); !d.Lost() || !errors.Is(err, transport.ErrLeaseLost) {
				t.Errorf("Lost is %t and Ack returned %v", d.Lost(), err)
			}
		}
		expect(t, open(t, b, exclusive), 9, "abc")
	}
}

func TestExclusiveWaitsForOtherHolders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, start := filled(memory.Spec{}, "ab"), time.Now()
		d := expect(t, open(t, b, false), 1, "a")[0]
		only := open(t, b, true)
		expect(t, only, 1, "")
		time.AfterFunc(time.Second, func() { _ = d.Ack(t.Context()) })
		expect(t, only, 1, "b")
		if waited := time.Since(start); waited != time.Second {
			t.Errorf("took its place after %v", waited)
		}
		time.Sleep(24 * time.Hour)
		wantDepth(t, b, transport.Depth{InFlight: 1})
	})
}

func TestBrokerOutlivesABubble(t *testing.T) {
	b := memory.New()
	for range 2 {
		synctest.Test(t, func(t *testing.T) {
			b.Send("q", transport.Message{ID: "a"})
			q := open(t, b, false)
			testkit.Must(t, expect(t, q, 1, "a")[0].Ack(t.Context()))
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			if _, err := q.Receive(ctx, 1); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("Receive returned %v", err)
			}
			expect(t, q, 1, "") // the first after an error does not wait
		})
	}
}

func TestURL(t *testing.T) {
	name := rand.Text()
	for url, want := range map[string]string{"memory://": "", "memory://" + name: name, "MEMORY://" + name + "/": name} {
		if b, err := transport.FromURL(url); err != nil || b != memory.Named(want) {
			t.Errorf("%s gave another broker, or %v", url, err)
		}
	}
	if memory.Named(name) == memory.Named("") {
		t.Error("two names share a broker")
	}
	if _, err := transport.FromURL("memory://a?lease=1s"); err == nil {
		t.Error("a query was ignored")
	}
}

func TestDeclareRefusesAnotherSpec(t *testing.T) {
	b := filled(memory.Spec{}, "a")
	b.Declare("q", memory.Spec{Lease: 30 * time.Second})
	wantDepth(t, b, transport.Depth{Ready: 1})
	defer func() {
		if recover() == nil {
			t.Error("no panic")
		}
	}()
	b.Declare("q", memory.Spec{Grouped: true})
}

func BenchmarkSendReceiveAck(b *testing.B) {
	broker, ctx := memory.New(), b.Context()
	q, m := open(b, broker, false), transport.Message{Body: make([]byte, 256)}
	b.ReportAllocs()
	for range b.N {
		broker.Send("q", m)
	}
	for left := b.N; left > 0; {
		deliveries, err := q.Receive(ctx, 64)
		testkit.Must(b, err)
		for _, d := range deliveries {
			if err := d.Ack(ctx); err != nil {
				b.Fatal(err)
			}
		}
		left -= len(deliveries)
	}
}
