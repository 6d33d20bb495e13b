package servicebus

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/go-amqp"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver/busserver"
	"github.com/drover/drover/transport"
)

type (
	raw      = azservicebus.AMQPAnnotatedMessage
	sections = azservicebus.AMQPAnnotatedMessageBody
	system   = azservicebus.AMQPAnnotatedMessageProperties
)

func native(d *transport.Delivery) *raw {
	return d.Native().(*azservicebus.ReceivedMessage).RawAMQPMessage
}

func TestEveryBodySurvivesRetryAndRedrive(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{DuplicateDetection: true})
	q := r.open()
	for _, c := range []struct {
		sent       sections
		want       string
		unreadable bool
	}{
		{sent: sections{Data: [][]byte{[]byte("one "), []byte("two")}}, want: "one two"},
		{sent: sections{Value: "text"}, want: "text"},
		{sent: sections{Value: []byte{0, 255}}, want: "\x00\xff"},
		{sent: sections{Sequence: [][]any{{"only"}}}, want: "only"},
		{sent: sections{}},
		{sent: sections{Value: int64(7)}, unreadable: true},
		{sent: sections{Value: map[string]any{"amount": int32(7)}}, unreadable: true},
		{sent: sections{Sequence: [][]any{{"a", "b"}, {int64(1)}}}, unreadable: true},
	} {
		r.sendRaw(&raw{Body: c.sent})
		next := func() *transport.Delivery {
			d := r.expect(q, "")
			if string(d.Body) != c.want || (d.Unreadable != nil) != c.unreadable || !reflect.DeepEqual(native(d).Body, c.sent) {
				t.Errorf("%+v arrived as %+v, with the body %q and Unreadable %v", c.sent, native(d).Body, d.Body, d.Unreadable)
			}
			return d
		}
		testkit.Must(t, next().Retry(r.ctx, 0, transport.History{}))
		testkit.Must(t, next().DeadLetter(r.ctx, transport.Failure{Reason: "unreadable"}))
		testkit.Must(t, q.Sweep(r.ctx, transport.Sweep{Action: transport.Redrive, Choose: all}))
		testkit.Must(t, next().Ack(r.ctx))
	}
}

// This pins the stored format of a copy.
func TestCopyKeepsPropertiesAndDropsTimeToLive(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{DuplicateDetection: true})
	q := r.open()
	at := time.UnixMilli(1_700_000_000_000)
	properties := map[string]any{"big": int64(1) << 60, "small": int64(7), "flag": true, "at": at, "bytes": []byte("b")}
	r.sendRaw(&raw{
		Header:                &azservicebus.AMQPAnnotatedMessageHeader{TTL: time.Hour},
		Properties:            &system{MessageID: amqp.UUID{1}, ContentType: new("text/plain"), Subject: new("paid"), CorrelationID: uint64(9), AbsoluteExpiryTime: &at},
		MessageAnnotations:    map[any]any{annotationPartition: "north"},
		ApplicationProperties: properties,
		Body:                  sections{Data: [][]byte{[]byte("body")}},
	})
	const id = "01000000-0000-0000-0000-000000000000"
	first := r.expect(q, id)
	want := native(first).ApplicationProperties
	want["drover-id"], want["drover-history"] = id, "failures=1 losses=0 deferred=0 due=0"
	testkit.Must(t, first.Retry(r.ctx, 0, transport.History{Failures: 1}))

	d := r.expect(q, id)
	got := native(d)
	if !reflect.DeepEqual(got.ApplicationProperties, want) || got.ApplicationProperties["small"] != int64(7) {
		t.Errorf("the copy has the properties %#v, want %#v", got.ApplicationProperties, want)
	}
	if got.Header.TTL != 0 || got.Properties.AbsoluteExpiryTime != nil || got.MessageAnnotations[annotationPartition] != "north" {
		t.Errorf("the copy has %+v, %+v and %+v", got.Header, got.Properties, got.MessageAnnotations)
	}
	for name, want := range map[string]string{
		"big": "1152921504606846976", "flag": "true", "at": "2023-11-14T22:13:20Z", "bytes": "b",
		"content-type": "text/plain", "subject": "paid", "correlation-id": "9", "reply-to": "",
	} {
		if got := d.Header(name); got != want {
			t.Errorf("the header %s is %q, want %q", name, got, want)
		}
	}
}

// The copies in other tests prove something only if the server drops repeats.
func TestServerDetectsDuplicates(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{DuplicateDetection: true})
	r.send("", "a", "a")
	if ready := r.counts().Ready; ready != 1 {
		t.Errorf("the queue has %d messages, want 1", ready)
	}
}

func TestFullMessageIsStillSettled(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{})
	q := r.open()
	filler := strings.Repeat("x", 32<<10-40)
	r.sendRaw(&raw{Properties: &system{MessageID: "full"}, ApplicationProperties: map[string]any{"a": filler, "b": filler[:len(filler)-30]}})
	d, h := r.expect(q, "full"), transport.History{Failures: 1, DeferredAt: time.Now(), NotBefore: time.Now()}
	if err := d.Retry(r.ctx, 0, h); !errors.Is(err, errors.ErrUnsupported) {
		t.Fatalf("a copy with no room for its History gave %v", err)
	}
	testkit.Must(t, d.Release(r.ctx, h))
	testkit.Must(t, r.expect(q, "full").DeadLetter(r.ctx, transport.Failure{Reason: "exhausted", Error: strings.Repeat("é", 1024)}))
	if letters := r.letters(q); len(letters) != 1 || letters[0].Failure.Reason != "exhausted" || letters[0].Headers["a"] != filler {
		t.Errorf("there are %d dead letters, or one has changed", len(letters))
	}
}

func TestMessageThatPanicsTheSDK(t *testing.T) {
	t.Parallel()
	for _, sessions := range []bool{false, true} {
		r := newRig(t, busserver.Spec{Lock: 700 * time.Millisecond, MaxDeliveries: 2, Sessions: sessions})
		r.sendRaw(&raw{Properties: &system{MessageID: "bad", GroupID: new("group")}, ApplicationProperties: map[string]any{propertyReason: int64(1)}})
		r.send("group", "good")
		q := r.open()
		go func() {
			for q.ctx.Err() == nil {
				deliveries, _ := q.Receive(r.ctx, 8)
				for _, d := range deliveries {
					_ = d.Ack(r.ctx) // the server's counts give the verdict
				}
			}
		}()
		testkit.Eventually(t, "both to leave the queue", func() bool { c := r.counts(); return c.Completed+c.Dead == 2 })
		if letters := r.letters(q); len(letters) != 1 || letters[0].ID != "bad" || letters[0].Failure.Reason != "MaxDeliveryCountExceeded" {
			t.Errorf("the dead letters are %+v", letters)
		}
	}
}

func TestSendSplitsBatches(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{})
	q := r.open()
	ids := numbered("m", 7)
	var messages []transport.Message
	for _, id := range ids {
		messages = append(messages, transport.Message{ID: id, Body: make([]byte, 100<<10)})
	}
	testkit.Must(t, q.Send(r.ctx, messages...))
	for _, id := range ids {
		testkit.Must(t, r.expect(q, id).Ack(r.ctx))
	}
	if err := q.Send(r.ctx, transport.Message{Body: make([]byte, 300<<10)}); !errors.Is(err, azservicebus.ErrMessageTooLarge) {
		t.Errorf("a message over the limit gave %v", err)
	}
}
