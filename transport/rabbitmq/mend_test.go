package rabbitmq_test

import (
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
	headers := amqp.Table{}
	for i := range 9000 {
		headers[strconv.Itoa(i)] = true
	}
	s.put(amqp.Publishing{MessageId: "0", Body: []byte("pay"), Headers: headers})
	c := s.open(1)
	d := c.take(1)[0]
	if d.Unreadable == nil {
		t.Fatal("it passes for whole")
	}

	testkit.Must(t, d.Retry(t.Context(), time.Millisecond, transport.History{}))
	copied := c.take(1)[0]
	if got := copied.Header("drover-dropped-headers"); copied.Unreadable == nil || got != strconv.Itoa(9000-4096) {
		t.Fatalf("its copy says that %q headers were left out: %v", got, copied.Unreadable)
	}
	testkit.Must(t, copied.DeadLetter(t.Context(), transport.Failure{Reason: "malformed"}))
	if letter := s.side(".dlq").pop(); letter.MessageId != "0" || string(letter.Body) != "pay" {
		t.Errorf("the dead letter is %q, with the body %q", letter.MessageId, letter.Body)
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
