package worker_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/memory"
	"github.com/drover/drover/worker"
)

func TestAnUnlinkedSchemeNamesItsImport(t *testing.T) {
	_, err := worker.New(configOf(worker.Consumer{
		Broker:      "amqp://user:secret@localhost",
		Idempotency: worker.Idempotency{Store: "postgres://user:secret@localhost"},
		Fleet:       worker.Fleet{Store: "memory://", Rate: 1},
	}))
	testkit.Mentions(t, err, "drover/transport/rabbitmq", "drover/idempotency/pgstore", "use Redis")
	if strings.Contains(fmt.Sprint(err), "secret") {
		t.Errorf("the password is in %v", err)
	}
}

func TestRunReportsEveryBindingMistake(t *testing.T) {
	w, err := worker.New(worker.Config{
		Defaults:  worker.Consumer{Broker: "memory://", Queue: "q"},
		Consumers: map[string]worker.Consumer{"twice": {}, "forgotten": {}},
	})
	if err != nil {
		t.Fatal(err)
	}
	w.Handle("twice", succeed)
	w.Handle("twice", succeed)
	w.Handle("misspelt", succeed)
	testkit.Mentions(t, w.Run(t.Context()), `"twice" was given two`, `"forgotten" has no handler`, `"misspelt" is not in`)
}

func TestASetupMistakeEndsRun(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		refused := altered{Broker: r.broker, before: func() error { return fmt.Errorf("%w: no read right", transport.ErrSetup) }}
		w, err := worker.New(worker.Config{
			Defaults:  worker.Consumer{Queue: "q"},
			Consumers: map[string]worker.Consumer{"good": {}, "bad": {}},
		}, worker.WithBroker("good", r.broker), worker.WithBroker("bad", refused))
		if err != nil {
			r.Fatal(err)
		}
		w.Handle("good", succeed)
		w.Handle("bad", succeed)
		testkit.Mentions(r.T, w.Run(r.Context()), "consumer bad", "no read right")
	})
}

func TestRouting(t *testing.T) {
	refund := func(context.Context, *worker.Message) error { return worker.Permanent(errors.New("refund")) }
	for _, c := range []struct {
		fallback worker.Handler
		dead     []string
	}{
		{nil, []string{"2 permanent", "3 unknown_type", "4 unknown_type", "5 malformed"}},
		{succeed, []string{"2 permanent", "5 malformed"}},
	} {
		simulate(t, memory.Spec{}, func(r *rig) {
			for _, body := range []string{`{"type":"charge"}`, `{"type":"refund"}`, `{"type":"other"}`, `{}`, `{"type"`} {
				r.send(1, body)
			}
			r.start(worker.Consumer{}, worker.Route("body.type", worker.Routes{"charge": succeed, "refund": refund}, c.fallback))
			r.awaitIdle(time.Second)
			r.wantDead(c.dead...)
		})
	}
}

func TestDeadLettersKeepTheirEnvelope(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		const event = `{"specversion":"1.0","id":"e1","source":"/shop","type":"paid","data":{"n":1}}`
		r.send(1, event)
		r.send(1, `{"not":"an event"}`)
		r.start(worker.Consumer{Envelope: "cloudevents"}, worker.Route("type", worker.Routes{
			"paid": func(_ context.Context, m *worker.Message) error { return errors.New(m.ID + " " + string(m.Body)) },
		}, nil))
		r.awaitIdle(time.Minute)
		r.wantDead("1 exhausted", "2 malformed")
		if last := r.broker.DeadLetters("q")[1]; string(last.Body) != event || last.Failure.Error != `e1 {"n":1}` {
			r.Errorf("the dead letter is %+v", last)
		}
	})
}
