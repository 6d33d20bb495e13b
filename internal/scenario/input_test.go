package scenario

import (
	"context"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/worker"
)

// sendAMQP sends to Service Bus as any AMQP 1.0 producer might.
func (s *site) sendAMQP(messages ...*azservicebus.AMQPAnnotatedMessage) {
	s.Helper()
	client, err := azservicebus.NewClientFromConnectionString(s.url, nil)
	testkit.Must(s, err)
	defer client.Close(context.Background())
	sender, err := client.NewSender(s.queue, nil)
	testkit.Must(s, err)
	for _, m := range messages {
		testkit.Must(s, sender.SendAMQPAnnotatedMessage(s.Context(), m, nil))
	}
}

func TestAMessageWithNoPropertiesGetsItsAttempts(t *testing.T) {
	on(t, []kind{classic, quorum, standard, busQueue}, spec{}, func(s *site) {
		body := []byte("bare")
		switch {
		case s.rabbit != nil:
			testkit.Must(s, s.rabbit.Channel(func(ch *amqp.Channel) error {
				return ch.Publish("", s.queue, false, false, amqp.Publishing{Body: body})
			}))
		case s.bus != nil:
			s.sendAMQP(&azservicebus.AMQPAnnotatedMessage{Body: azservicebus.AMQPAnnotatedMessageBody{Data: [][]byte{body}}})
		default:
			s.send(transport.Message{Body: body})
		}
		s.start(worker.Consumer{Retry: attempts(3)}, fail)
		s.awaitStarted(1)
		id := s.runs()[0].id // the broker may have given it one
		if letter := s.finish(id)[0]; string(letter.Body) != "bare" {
			s.Errorf("dead letter %+v", letter)
		}
		s.wantAttempts(id, 1, 2, 3)
	})
}

func TestOddBodiesArriveExactlyAndUndecodableOnesAreDeadLettered(t *testing.T) {
	on(t, everyKind, spec{}, func(s *site) {
		bodies := map[string]string{
			"good": `{"n":1}`, "text": "plain text", "cut": `{"n":`, "null": "null", "base64": "eyJuIjoxfQ==", "also-good": ` {"n":2}`,
		}
		for id, body := range bodies {
			s.send(transport.Message{ID: id, Body: []byte(body), Group: "k"})
		}
		s.start(worker.Consumer{}, worker.JSON(func(context.Context, *worker.Message, struct{ N int }) error { return nil }))
		s.awaitDone(2)
		for _, l := range s.finish("text", "cut", "null", "base64") {
			if l.Failure.Reason != "malformed" || string(l.Body) != bodies[l.ID] {
				s.Errorf("dead letter %+v", l)
			}
		}
		s.wantRuns(len(bodies))
		for _, r := range s.runs() {
			if r.body != bodies[r.id] {
				s.Errorf("message %s arrived as %q", r.id, r.body)
			}
		}
	})
}

func TestNoAMQPBodyIsPassedOnEmptied(t *testing.T) {
	on(t, []kind{busQueue}, spec{}, func(s *site) {
		for id, body := range map[string]azservicebus.AMQPAnnotatedMessageBody{
			"sections": {Data: [][]byte{[]byte("pay"), []byte("load")}},
			"text":     {Value: "payload"},
			"bytes":    {Value: []byte("payload")},
			"map":      {Value: map[string]any{"n": int64(1)}},
			"sequence": {Sequence: [][]any{{int64(1), "two"}}},
		} {
			s.sendAMQP(&azservicebus.AMQPAnnotatedMessage{Properties: &azservicebus.AMQPAnnotatedMessageProperties{MessageID: id}, Body: body})
		}
		s.start(worker.Consumer{}, succeed)
		s.awaitDone(3)
		for _, l := range s.finish("map", "sequence") {
			if l.Failure.Reason != "malformed" || l.Failure.Error == "" {
				s.Errorf("dead letter %+v", l)
			}
		}
		for _, r := range s.runs() {
			if r.body != "payload" {
				s.Errorf("message %s arrived as %q", r.id, r.body)
			}
		}
	})
}

func TestAnUnknownTypeDoesNotBlockItsGroup(t *testing.T) {
	on(t, []kind{fifo, sessions}, spec{}, func(s *site) {
		unknown, known := message("unknown", "k"), message("known", "k")
		unknown.Headers["type"], known.Headers["type"] = "other", "order"
		s.send(unknown, known)
		s.start(worker.Consumer{}, worker.Route("header.type", worker.Routes{"order": succeed}, nil))
		s.awaitDone(1)
		if l := s.finish("unknown")[0]; l.Group != "k" || l.Failure.Reason != "unknown_type" {
			s.Errorf("dead letter %+v", l)
		}
	})
}
