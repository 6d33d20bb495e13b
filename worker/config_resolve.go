package worker

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/drover/drover/internal/settings"
)

// provided says, by consumer name, what the program supplied in place of URLs.
type provided map[string]inCode

type inCode struct{ broker, store, fleetStore bool }

var consumerSettings = settings.Leaves(reflect.TypeFor[Consumer]())

var consumerDefaults = Consumer{
	Concurrency: Concurrency{Min: 16, Max: 16},
	Timeout:     15 * time.Minute,
	Retry:       Retry{InitialDelay: time.Second, MaxDelay: 5 * time.Minute},
	Idempotency: Idempotency{Key: "id", Retention: day, ClaimTTL: 15 * time.Second},
	Order:       Order{Scope: OrderInQueue},
	Breaker:     Breaker{MaxOpen: 6 * time.Hour},
	Scale:       Scale{TargetWait: 30 * time.Second, MaxWorkers: 50},
}

const defaultDrainTimeout = 25 * time.Second

// resolve returns a checked copy of c with every default filled in and
// Defaults empty.
func (c Config) resolve(given provided) (Config, error) {
	check := configCheck{c.file.origins, new(settings.Problems)}
	resolved := c.withDefaults()
	check.config(resolved)
	for _, name := range slices.Sorted(maps.Keys(c.Consumers)) {
		if settings.ValidName(name) {
			check.connections(consumerKey(name), c.Consumers[name].inherit(c.Defaults), given[name])
		}
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if _, ok := c.Consumers[name]; !ok {
			check.fail("consumers", "has no %q, which the program gave a broker or a store; correct the name", name)
		}
	}
	if err := check.problems.Err(); err != nil {
		return Config{}, err
	}
	return resolved, nil
}

func consumerKey(name string) string { return "consumers." + name }

func (c Config) withDefaults() Config {
	consumers := make(map[string]Consumer, len(c.Consumers))
	for name, consumer := range c.Consumers {
		// Even with no idempotency setting, messages have keys and code may give a store.
		consumers[name] = consumer.inherit(c.Defaults).WithDefaults().inherit(consumerDefaults)
	}
	c.Consumers, c.Defaults = consumers, Consumer{}
	c.DrainTimeout = cmp.Or(c.DrainTimeout, defaultDrainTimeout)
	return c
}

func (c Consumer) inherit(from Consumer) Consumer {
	for _, setting := range consumerSettings {
		if own := setting.In(&c); own.IsZero() {
			own.Set(setting.In(&from))
		}
	}
	return c
}

// WithDefaults returns c with its unset settings filled in, but for
// Retry.MaxAttempts and Idempotency.Scope, which depend on the queue. An empty
// Idempotency stays empty, since any setting in it asks for the guard.
func (c Consumer) WithDefaults() Consumer {
	defaults := consumerDefaults
	if c.Idempotency == (Idempotency{}) {
		defaults.Idempotency = Idempotency{}
	}
	// A default delay makes way for the other delay, if that one is set.
	defaults.Retry.MaxDelay = max(defaults.Retry.MaxDelay, min(c.Retry.InitialDelay, maxRetryDelay))
	if c.Retry.MaxDelay >= time.Millisecond {
		defaults.Retry.InitialDelay = min(defaults.Retry.InitialDelay, c.Retry.MaxDelay)
	}
	c = c.inherit(defaults)
	c.Concurrency.Min = cmp.Or(c.Concurrency.Min, c.Concurrency.Max)
	return c.withLowerCase()
}

// withLowerCase folds the words that are Drover's, and not the names in them
// that are the team's.
func (c Consumer) withLowerCase() Consumer {
	c.Envelope = strings.ToLower(c.Envelope)
	c.Order.Scope = OrderScope(strings.ToLower(string(c.Order.Scope)))
	for _, key := range []*string{&c.Idempotency.Key, &c.Order.Key} {
		source, _, _ := strings.Cut(*key, ".")
		*key = strings.ToLower(source) + (*key)[len(source):]
	}
	return c
}
