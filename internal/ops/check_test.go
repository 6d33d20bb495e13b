package ops

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/memory"
	"github.com/drover/drover/worker"
)

func TestAdvice(t *testing.T) {
	sqs := func(limit int) transport.Info {
		return transport.Info{MaxLease: 12 * time.Hour, Retry: transport.RetryInPlace, ReceiveLimit: limit}
	}
	guard := worker.Idempotency{Store: "redis://store"}
	for name, test := range map[string]struct {
		settings worker.Consumer
		info     transport.Info
		want     string
	}{
		"room to spare":       {info: sqs(8)},
		"one receive short":   {info: sqs(7), want: "raise it to 8 or more"},
		"attempts cut to fit": {info: sqs(3), want: "after 3 attempts"},
		"a store tells":       {settings: worker.Consumer{Idempotency: guard}, info: sqs(3)},
		"too many attempts":   {settings: worker.Consumer{Idempotency: guard, Retry: worker.Retry{MaxAttempts: 9}}, info: sqs(3), want: "under retry.max_attempts of 9"},
		"retries by copy":     {info: transport.Info{Retry: transport.RetryByCopy, ReceiveLimit: 2}},
		"short retention":     {settings: worker.Consumer{Idempotency: worker.Idempotency{Retention: 18 * time.Second}}, want: "shorter than the 18.75s"},
		"endless retries":     {settings: worker.Consumer{Idempotency: guard, Retry: worker.Retry{MaxAttempts: 1e6, MaxDelay: 720 * time.Hour}}, want: "retention of 24h"},
		"past the SQS lease":  {settings: worker.Consumer{Timeout: 13 * time.Hour}, info: sqs(0), want: "over the 12h"},
		"past RabbitMQ's":     {settings: worker.Consumer{Timeout: time.Hour}, info: transport.Info{MaxLease: 30 * time.Minute}, want: "over the 30m"},
		"raised on RabbitMQ":  {settings: worker.Consumer{Timeout: time.Hour}, info: transport.Info{MaxLease: 2 * time.Hour}},
		"paused":              {settings: worker.Consumer{Paused: true}, want: "takes no messages"},
	} {
		var r Report
		(&Consumer{Settings: test.settings}).advise(&r, test.info)
		if got := fmt.Sprint(r.Findings); len(r.Findings) != min(1, len(test.want)) || !strings.Contains(got, test.want) {
			t.Errorf("%s: got %s, want %q", name, got, test.want)
		}
	}
}

func TestWhatIsBuiltInCode(t *testing.T) {
	config := worker.Config{Consumers: map[string]worker.Consumer{"pay-eu": {
		Queue: "work", Idempotency: worker.Idempotency{Key: "body.id"}, Fleet: worker.Fleet{Concurrency: 3},
	}}}
	testkit.Must(t, Validate(config))
	consumers, err := Consumers(config, nil)
	testkit.Must(t, err)
	got := fmt.Sprint(consumers[0].Check(t.Context()))
	for _, setting := range []string{"BROKER", "IDEMPOTENCY_STORE", "FLEET_STORE"} {
		if !strings.Contains(got, "DROVER_CONSUMERS_PAY_EU_"+setting) {
			t.Errorf("%s does not say how to give %s", got, setting)
		}
	}
	if stats := consumers[0].Stats(t.Context()); stats.Backlog.Known() || !strings.Contains(stats.Error, "in code") {
		t.Errorf("got %+v", stats)
	}
}

func TestOrderKeyOnAGroupedQueue(t *testing.T) {
	r := newRig(t, memory.Spec{Grouped: true})
	r.Settings.Order = worker.Order{Key: "header.a", Scope: worker.OrderInProcess}
	if got := fmt.Sprint(r.Check(t.Context())); !strings.Contains(got, "error order") || !strings.Contains(got, "warning guard it is off") {
		t.Errorf("got %s", got)
	}
}
