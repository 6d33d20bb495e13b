package rabbitmq_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver/rabbitserver"
	"github.com/drover/drover/transport"
)

// nested returns a table with depth levels, itself included.
func nested(depth int) amqp.Table {
	table := amqp.Table{"leaf": "here"}
	for range depth - 1 {
		table = amqp.Table{"n": table}
	}
	return table
}

func many(n int) amqp.Table {
	table := amqp.Table{}
	for i := range n {
		table[strconv.Itoa(i)] = true
	}
	return table
}

func TestHeadersTheClientCannotDecodeArriveAsBytes(t *testing.T) {
	onBothKinds(t, func(t *testing.T, s site) {
		everyType := []any{
			nil, true, int8(1), uint8(1), int16(1), uint16(1), int32(1), uint32(1), int64(1), float32(1), 1.0,
			amqp.Decimal{Scale: 1, Value: 1}, time.Unix(1, 0), "s", []byte("x"),
		}
		s.put(amqp.Publishing{ContentType: "text/plain", ContentEncoding: "none", MessageId: "0", Headers: amqp.Table{
			"deepest": nested(32), "too deep": nested(33), "too deep inside": append(everyType, nested(32)),
			"longest": make([]any, 8192), "too long": make([]any, 8193),
		}})
		c := s.open(1)
		first := c.take(1)[0]
		testkit.Must(t, first.Retry(t.Context(), time.Millisecond, transport.History{}))

		for _, d := range []*transport.Delivery{first, c.take(1)[0]} {
			headers := d.Native().(amqp.Delivery).Headers
			for name, want := range map[string]bool{"deepest": false, "longest": false, "too deep": true, "too deep inside": true, "too long": true} {
				if _, asBytes := headers[name].([]byte); asBytes != want || headers[name] == nil {
					t.Errorf("the header %q is a %T", name, headers[name])
				}
			}
			if d.Unreadable != nil || d.ID != "0" || !strings.HasSuffix(d.Header("too deep"), "here") {
				t.Errorf("message %q is not whole: %v", d.ID, d.Unreadable)
			}
		}
	})
}

func TestTooManyHeadersMakeAMessageUnreadable(t *testing.T) {
	s := sharedSite(t)
	s.put(amqp.Publishing{MessageId: "0", Body: []byte("pay"), Headers: many(9000)})
	c := s.open(1)
	d := c.take(1)[0]
	if d.Unreadable == nil {
		t.Fatal("it passes for whole")
	}

	testkit.Must(t, d.Retry(t.Context(), time.Millisecond, transport.History{}))
	copied := c.take(1)[0]
	if got := copied.Header("drover-dropped-headers"); copied.Unreadable == nil || got != "4904" {
		t.Fatalf("its copy says that %q headers were left out: %v", got, copied.Unreadable)
	}
	testkit.Must(t, copied.DeadLetter(t.Context(), transport.Failure{Reason: "malformed"}))
	s.side(".dlq").awaitReady(1)
	testkit.Must(t, c.Sweep(t.Context(), transport.Sweep{Action: transport.Redrive, Choose: everyLetter}))
	if d := c.take(1)[0]; d.ID != "0" || string(d.Body) != "pay" || d.Unreadable == nil {
		t.Errorf("redriven, it is %q with the body %q: %v", d.ID, d.Body, d.Unreadable)
	}
}

func everyLetter(transport.DeadLetter) (bool, error) { return true, nil }

func TestAMessageJustUnderTheLimitOfHeadersIsDeadLettered(t *testing.T) {
	s := sharedSite(t)
	s.put(amqp.Publishing{Headers: many(8190)})
	testkit.Must(t, s.open(1).take(1)[0].DeadLetter(t.Context(), transport.Failure{Reason: "bad"}))
	got := s.side(".dlq").pop().Headers
	if dropped, _ := strconv.Atoi(fmt.Sprint(got["drover-dropped-headers"])); dropped < 1 || dropped > 30 || got["drover-reason"] != "bad" {
		t.Errorf("%d headers were left out, and the reason is %v", dropped, got["drover-reason"])
	}
}

func TestLookingKeepsALetterWithTooManyHeaders(t *testing.T) {
	s := sharedSite(t)
	dead := s.side(".dlq")
	testkit.Must(t, s.server.Declare(dead.name, amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int32(20)}))
	dead.put(amqp.Publishing{Headers: many(9000)})
	c := s.open(0)
	for range 25 {
		dead.awaitReady(1)
		testkit.Must(t, c.Sweep(t.Context(), transport.Sweep{Action: transport.Keep, Choose: everyLetter}))
	}
	if got := dead.pop().Headers; got["drover-dropped-headers"] == nil || got["drover-time"] != nil {
		t.Errorf("renewed, it lacks %v headers and died at %v", got["drover-dropped-headers"], got["drover-time"])
	}
}

// A quorum queue adds its count to a redelivery, which takes this one past the frame.
func TestHeadersThatOverflowTheFrameMakeAMessageUnreadable(t *testing.T) {
	t.Parallel()
	s := newSite(t, rabbitserver.Shared(t), rabbitserver.Quorum)
	s.put(amqp.Publishing{Body: []byte("pay"), Headers: amqp.Table{"big": strings.Repeat("x", 128<<10-52), "small": "kept"}})
	c := s.open(1)
	d := c.take(1)[0]
	if d.Unreadable == nil { // RabbitMQ 3 counts the first delivery too
		testkit.Must(t, d.Release(t.Context(), transport.History{}))
		d = c.take(1)[0]
	}
	if d.Unreadable == nil {
		t.Fatal("it passes for whole")
	}
	testkit.Must(t, d.DeadLetter(t.Context(), transport.Failure{Reason: "malformed"}))
	if letter := s.side(".dlq").pop(); string(letter.Body) != "pay" || letter.Headers["small"] != "kept" {
		t.Errorf("the dead letter has the body %q and %d headers", letter.Body, len(letter.Headers))
	}
}
