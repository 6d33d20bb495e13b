package worker

import (
	"errors"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestResolveFillsDefaults(t *testing.T) {
	c := Config{
		Defaults: Consumer{Broker: "memory://", Concurrency: Concurrency{Min: 4, Max: 64}, Retry: Retry{MaxAttempts: 3}},
		Consumers: map[string]Consumer{
			"fixed": {Queue: "q", Concurrency: Concurrency{Max: 8}, Retry: Retry{InitialDelay: time.Hour}},
			"range": {Queue: "q", Retry: Retry{MaxDelay: time.Millisecond}},
		},
	}
	resolved, err := c.resolve(nil)
	if err != nil {
		t.Fatal(err)
	}
	fixed, ranged := resolved.Consumers["fixed"], resolved.Consumers["range"]
	got := []any{fixed.Concurrency, fixed.Retry, ranged.Concurrency, ranged.Retry, c.Consumers["fixed"].Broker}
	want := []any{Concurrency{8, 8}, Retry{3, time.Hour, time.Hour}, Concurrency{4, 64}, Retry{3, time.Millisecond, time.Millisecond}, ""}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

func TestAnyIdempotencySettingNeedsAStore(t *testing.T) {
	resolve := func(i Idempotency) error {
		_, err := Config{Consumers: map[string]Consumer{"p": Consumer{Broker: "b", Queue: "q", Idempotency: i}.WithDefaults()}}.resolve(nil)
		return err
	}
	wantProblems(t, resolve(Idempotency{Key: "id", Retention: day, ClaimTTL: 15 * time.Second}), "consumers.p.idempotency.store: is missing")
	if err := resolve(Idempotency{}); err != nil {
		t.Errorf("with no setting: %v", err)
	}
}

func TestResolveChecksGoValues(t *testing.T) {
	_, err := Config{DrainTimeout: 25, Consumers: map[string]Consumer{
		"p":          {Broker: "b", Queue: "q", Concurrency: Concurrency{Max: -3}, Rate: Rate(math.NaN())},
		sampleBroker: {},
	}}.resolve(nil)
	wantProblems(t, err, "drain_timeout: is out of range; use 1ms to 7d", "consumers: has a malformed name",
		"consumers.p.concurrency: is out of range", "consumers.p.rate: is out of range; use 1/d to 10000000/s")
}

func TestResolveTakesObjectsForURLs(t *testing.T) {
	c := Config{Consumers: map[string]Consumer{"p": {Queue: "q", Idempotency: Idempotency{Key: "id"}, Fleet: Fleet{Rate: 1}}}}
	_, err := c.resolve(nil)
	wantProblems(t, err, "consumers.p.broker: is missing", "consumers.p.idempotency.store: is missing", "consumers.p.fleet.store: is missing")
	if _, err := c.resolve(provided{"p": {broker: true, store: true, fleetStore: true}}); err != nil {
		t.Error(err)
	}
}

func TestConfigProblemHasItsPlace(t *testing.T) {
	setSampleEnv(t)
	c, cause := mustResolveYAML(t, readText(t, "testdata/drover.yaml")), errors.New("bad")
	for key, want := range map[string]string{
		"consumers.payments.queue":       "f.yaml:15: consumers.payments.queue: bad",
		"consumers.payments.broker":      "f.yaml:5: defaults.broker: bad",
		"consumers.payments.dead_letter": "f.yaml:14: consumers.payments.dead_letter: bad",
	} {
		if err := c.problem(key, cause); err.Error() != want || !errors.Is(err, cause) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestConfigChanges(t *testing.T) {
	setSampleEnv(t)
	text := readText(t, "testdata/drover.yaml")
	c := mustResolveYAML(t, text)
	t.Setenv("AMQP_URL", sampleBroker+"other")
	next := mustResolveYAML(t, strings.NewReplacer("9090", "9091", "40s", "2m", "{min: 4, max: 256}", "4",
		"200/s", "off", "90/m", "30/m", "7d", "36h", "  receipts:", "  letters:").Replace(text))

	wantLive := []string{
		"drain_timeout: 40s -> 2m",
		"consumers.payments.concurrency: {min: 4, max: 256} -> 4",
		"consumers.payments.rate: 200/s -> unset",
		"consumers.payments.fleet.rate: 1.5/s -> 30/m",
	}
	wantRestart := []string{
		"listen: changed",
		"consumers.payments.broker: changed",
		"consumers.payments.idempotency.retention: 7d -> 36h",
		"consumers.receipts: removed",
		"consumers.letters: added",
	}
	if live, restart := c.changes(next); !slices.Equal(live, wantLive) || !slices.Equal(restart, wantRestart) {
		t.Errorf("got %q and %q", live, restart)
	}
}

func TestFormatSettingReadsBack(t *testing.T) {
	for _, d := range []time.Duration{time.Millisecond, 10 * time.Second, 10 * time.Minute, 70 * time.Minute, time.Hour + time.Second, day, 30 * day} {
		if got, err := parseDuration(formatSetting(d)); got != d {
			t.Errorf("%v is written %s, which reads as %v, %v", d, formatSetting(d), got, err)
		}
	}
}
