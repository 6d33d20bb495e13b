package rabbitmq_test

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver/rabbitserver"
	"github.com/drover/drover/transport"
)

func TestCopiesKeepOddMessagesIntact(t *testing.T) {
	s := sharedSite(t)
	bystander := newSite(t, s.server, rabbitserver.Classic)
	kept := amqp.Table{
		"bool": true, "byte": byte(200), "int8": int8(-8), "int16": int16(-16), "int32": int32(32), "int64": int64(1<<53 + 1),
		"uint16": uint16(16), "uint32": uint32(32), "float": 1.5, "decimal": amqp.Decimal{Scale: 2, Value: 1205},
		"bytes": []byte{0xff, 0}, "time": time.Unix(86400, 0), "void": nil, "list": []any{"a", int32(1)}, "table": amqp.Table{"k": "v"},
	}
	sent := amqp.Publishing{
		Headers:     amqp.Table{"CC": []any{bystander.name}, "x-delivery-count": int64(99), transport.HeaderHistory: int32(7)},
		ContentType: "text/plain", ContentEncoding: "gzip", Priority: 3, CorrelationId: "c", ReplyTo: "r", MessageId: "m",
		Timestamp: time.Unix(1e9, 0), Type: "t", AppId: "a", Expiration: "600000", UserId: "guest", Body: []byte{0, 0xff},
	}
	for name, value := range kept {
		sent.Headers[name] = value
	}
	// The worker's login is not the producer's, so a copy with the user ID would be refused.
	c := s.openAt(s.user(".*", ".*", ".*"), 1, transport.Options{})
	testkit.Must(t, s.server.Channel(func(ch *amqp.Channel) error {
		return errors.Join(
			ch.QueueBind(s.name, s.name+"-key", "amq.direct", false, nil),
			ch.QueueBind(bystander.name, bystander.name, "amq.direct", false, nil),
			ch.Publish("amq.direct", s.name+"-key", false, false, sent))
	}))

	for range 2 {
		d := c.take(1)[0]
		for name, want := range map[string]string{
			"bool": "true", "byte": "200", "int64": "9007199254740993", "float": "1.5", "decimal": "12.05", "bytes": "\xff\x00",
			"time": "1970-01-02T00:00:00Z", "void": "", "list": `["a",1]`, "table": `{"k":"v"}`,
			"content-type": "text/plain", "correlation_id": "c", "exchange": "amq.direct", "routing_key": s.name + "-key",
		} {
			if got := d.Header(name); got != want {
				t.Errorf("header %s is %q, want %q", name, got, want)
			}
		}
		native := d.Native().(amqp.Delivery)
		native.Body[0], native.Headers["bytes"].([]byte)[0], native.Headers["table"].(amqp.Table)["k"] = 1, 1, "changed"
		if d.Receives != 1 || native.Ack(false) == nil {
			t.Fatalf("%d receives, or the native message could be acked", d.Receives)
		}
		testkit.Must(t, d.Retry(t.Context(), time.Millisecond, transport.History{Failures: 1}))
	}
	testkit.Must(t, c.take(1)[0].DeadLetter(t.Context(), transport.Failure{Reason: "bad"}))

	got := s.side(".dlq").pop()
	for name, want := range kept {
		if value, ok := got.Headers[name]; !ok || !reflect.DeepEqual(value, want) {
			t.Errorf("header %s is %#v, want %#v", name, value, want)
		}
	}
	for _, name := range []string{"CC", "x-death", "x-first-death-queue", "x-last-death-queue", transport.HeaderHistory} {
		if _, ok := got.Headers[name]; ok {
			t.Errorf("the dead letter has the header %s", name)
		}
	}
	if got.Headers["drover-exchange"] != "amq.direct" || got.Headers["drover-routing-key"] != s.name+"-key" {
		t.Errorf("the route is lost: %v", got.Headers)
	}
	sent.Headers, sent.Expiration, sent.UserId, sent.DeliveryMode = nil, "", "", amqp.Persistent
	if copied := (amqp.Publishing{
		ContentType: got.ContentType, ContentEncoding: got.ContentEncoding, DeliveryMode: got.DeliveryMode, Priority: got.Priority,
		CorrelationId: got.CorrelationId, ReplyTo: got.ReplyTo, Expiration: got.Expiration, MessageId: got.MessageId,
		Timestamp: got.Timestamp, Type: got.Type, UserId: got.UserId, AppId: got.AppId, Body: got.Body,
	}); !reflect.DeepEqual(copied, sent) {
		t.Errorf("got %+v, want %+v", copied, sent)
	}
	bystander.awaitReady(1)
}

func TestHeadersThatFillTheFrame(t *testing.T) {
	const frame = 128 << 10
	s := sharedSite(t)
	c := s.open(1)
	receive := func(size int) *transport.Delivery {
		s.put(amqp.Publishing{Headers: amqp.Table{"big": strings.Repeat("x", size)}})
		return c.take(1)[0]
	}
	failure := transport.Failure{Reason: "bad", Error: strings.Repeat("é", 1024)}

	testkit.Must(t, receive(frame-4300).Retry(t.Context(), time.Millisecond, transport.History{}))
	c.ack(c.take(1)...)

	for room, wantReason := range map[int]bool{1000: true, 160: false} {
		d := receive(frame - room)
		testkit.Wraps(t, d.Retry(t.Context(), time.Millisecond, transport.History{}), errors.ErrUnsupported)
		testkit.Must(t, d.DeadLetter(t.Context(), failure))
		got := s.side(".dlq").pop().Headers
		cut, _ := got["drover-error"].(string)
		if len(got["big"].(string)) != frame-room || (got["drover-reason"] == "bad") != wantReason ||
			(cut != "") != wantReason || !strings.HasPrefix(failure.Error, cut) {
			t.Errorf("with %d bytes of room: reason %v, and %d bytes of error", room, got["drover-reason"], len(cut))
		}
	}

	testkit.Must(t, receive(frame-60).DeadLetter(t.Context(), failure))
	if got := s.side(".dlq").pop().Headers; got["big"] != nil || got["drover-dropped-headers"] != "1" || got["drover-reason"] != "bad" {
		t.Errorf("with no room at all: reason %v, and %v left out", got["drover-reason"], got["drover-dropped-headers"])
	}
	if c.Send(t.Context(), transport.Message{ID: strings.Repeat("x", 256)}) == nil {
		t.Error("sent an ID that AMQP cannot hold")
	}
}
