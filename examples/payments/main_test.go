package main

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/drover/drover/examples/internal/program"
	"github.com/drover/drover/internal/testserver/busserver"
	"github.com/drover/drover/internal/testserver/rabbitserver"
	"github.com/drover/drover/internal/testserver/redisserver"
	"github.com/drover/drover/internal/testserver/sqsserver"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/worker/workertest"
)

func TestMain(m *testing.M) {
	defer redisserver.StopShared()
	defer rabbitserver.StopShared()
	defer sqsserver.StopShared()
	defer busserver.StopShared()
	m.Run()
}

func TestCharge(t *testing.T) {
	provider := newProvider()
	got := workertest.Consumer{Handler: charge(provider)}.RunTwice(t,
		workertest.Message{Body: `{"cents": 500, "card": "flaky"}`},
		workertest.Message{Body: `{"cents": -1}`},
	)
	got[0].WantDone(t, 4) // two failures, a success, and its repeat after the crash
	got[1].WantDead(t, "permanent", "must be positive")
	if len(provider.charged) != 1 {
		t.Errorf("charged %v", provider.charged)
	}
}

func TestProgram(t *testing.T) {
	path := program.Build(t)

	t.Run("demo", func(t *testing.T) {
		t.Parallel()
		out := program.Start(t, path, nil).Wait()
		wantCharges(t, out)
		for _, want := range []string{
			"worker 1", "worker 2", "worker 3",
			"dead-lettered on attempt 1 (permanent): amount must be positive",
			"6 charged (195.49 in all), 2 duplicates skipped, 2 dead-lettered, 0 sent to the provider again",
		} {
			if !strings.Contains(out, want) {
				t.Errorf("no %q in:\n%s", want, out)
			}
		}
	})

	t.Run("rabbitmq", func(t *testing.T) {
		t.Parallel()
		server := rabbitserver.Shared(t)
		queue, err := server.NewQueue(rabbitserver.Quorum)
		runOn(t, path, "rabbitmq.yaml", "AMQP_URL", server.URL(), must(t, queue, err))
	})
	t.Run("sqs", func(t *testing.T) {
		t.Parallel()
		server := sqsserver.Shared(t)
		runOn(t, path, "sqs.yaml", "SQS_URL", server.BrokerURL(), server.TestQueue(t, sqsserver.Spec{Lease: 6 * time.Second}).Name)
	})
	t.Run("servicebus", func(t *testing.T) {
		t.Parallel()
		server := busserver.Shared(t)
		queue, err := server.NewQueue(busserver.Spec{})
		runOn(t, path, "servicebus.yaml", "SERVICEBUS_URL", server.URL(), must(t, queue, err))
	})
}

// runOn gives the program the demo's messages on a real broker.
func runOn(t *testing.T, path, config, variable, url, name string) {
	p := program.Start(t, path, []string{
		variable + "=" + url, "REDIS_URL=" + redisserver.Shared(t), "DROVER_CONSUMERS_PAYMENTS_QUEUE=" + name,
	}, config)
	p.Until("it is consuming", func() bool { return strings.Contains(p.Output(), "consuming") })

	broker, err := transport.FromURL(url)
	queue, err := must(t, broker, err).Open(t.Context(), transport.Options{Queue: name, Passive: true})
	defer must(t, queue, err).Close(t.Context())
	if err := queue.(transport.Sender).Send(t.Context(), messages()...); err != nil {
		t.Fatal(err)
	}
	depth := func() transport.Depth {
		depth, err := queue.(transport.Measurer).Depth(t.Context())
		return must(t, depth, err)
	}
	p.Until("every message has ended", func() bool { return len(charges(p.Output())) >= 6 && depth().Dead >= 2 })
	wantCharges(t, p.Stop())
	if d := depth(); d.Ready > 0 || d.InFlight > 0 || d.Delayed > 0 {
		t.Errorf("the queue is left with %+v", d)
	}

	var dead []string
	err = queue.(transport.Sweeper).Sweep(t.Context(), transport.Sweep{Choose: func(l transport.DeadLetter) (bool, error) {
		dead = append(dead, l.ID+" "+l.Failure.Reason)
		return false, nil
	}})
	if slices.Sort(dead); err != nil || !slices.Equal(dead, []string{"msg-05 permanent", "msg-08 exhausted"}) {
		t.Errorf("the dead letters are %q (%v)", dead, err)
	}
}

var chargedLine = regexp.MustCompile(`(pay-\d) +attempt (\d) +charged`)

func charges(out string) (all []string) {
	for _, match := range chargedLine.FindAllStringSubmatch(out, -1) {
		all = append(all, match[1]+"@"+match[2])
	}
	slices.Sort(all)
	return all
}

// wantCharges checks that each good payment was charged once, and on which attempt.
func wantCharges(t *testing.T, out string) {
	t.Helper()
	if got := strings.Join(charges(out), " "); got != "pay-1@1 pay-2@3 pay-3@1 pay-5@1 pay-6@1 pay-8@1" {
		t.Errorf("charged %s:\n%s", got, out)
	}
}

func must[T any](t *testing.T, value T, err error) T {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	return value
}
