package worker

import (
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/drover/drover/internal/payload"
	"github.com/drover/drover/internal/settings"
)

// The limits are far above real use. They catch a slip of the finger, and a
// time.Duration given in Go as a plain number.
const (
	maxConsumers        = settings.MaxNames
	maxConcurrency      = 100_000
	maxCount            = 1_000_000
	maxRetryDelay       = 30 * day
	minRate        Rate = 1.0 / (24 * 60 * 60)
	maxRate        Rate = 10_000_000
)

// configCheck finds the mistakes in a Config. Its messages never quote text
// from it, since a credential can end up under any key.
type configCheck struct {
	origins  settings.Origins
	problems *settings.Problems
}

func (k configCheck) fail(key, format string, args ...any) {
	k.problems.Addf(k.origins.Of(key), format, args...)
}

// config checks all that does not depend on options. c has its defaults.
func (k configCheck) config(c Config) {
	if c.Listen != "" && !isHostPort(c.Listen) {
		k.fail("listen", `is not an address; write HOST:PORT, such as 127.0.0.1:9090, or ":9090" for every interface`)
	}
	checkRange(k, "drain_timeout", c.DrainTimeout, time.Millisecond, 7*day)
	switch n := len(c.Consumers); {
	case n == 0:
		k.fail("consumers", "has no consumer; add one under its handler's name, with a broker and a queue")
	case n > maxConsumers:
		k.fail("consumers", "has %d consumers, over the limit of %d; spread them over several workers", n, maxConsumers)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Consumers)) {
		if !settings.ValidName(name) {
			k.fail("consumers", "has a malformed name; %s", settings.NameRule)
			continue
		}
		k.values(consumerKey(name), c.Consumers[name])
		k.combination(consumerKey(name), c.Consumers[name])
	}
}

func isHostPort(address string) bool {
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	return err == nil && !strings.ContainsAny(address, "/@ ")
}

// values checks, each by itself, the settings that are set.
func (k configCheck) values(key string, c Consumer) {
	c = c.withLowerCase()
	for _, setting := range consumerSettings {
		if text, ok := setting.In(&c).Interface().(string); ok && strings.ContainsFunc(text, unicode.IsControl) {
			k.fail(key+"."+setting.Key, "holds a line break or a control character; write it on one line")
		}
	}

	checkRange(k, key+".concurrency", c.Concurrency.Max, 1, maxConcurrency)
	checkRange(k, key+".concurrency", c.Concurrency.Min, 1, maxConcurrency)
	checkRange(k, key+".timeout", c.Timeout, time.Millisecond, 30*day)
	checkRange(k, key+".retry.max_attempts", c.Retry.MaxAttempts, 1, maxCount)
	checkRange(k, key+".retry.initial_delay", c.Retry.InitialDelay, time.Millisecond, maxRetryDelay)
	checkRange(k, key+".retry.max_delay", c.Retry.MaxDelay, time.Millisecond, maxRetryDelay)
	checkRange(k, key+".idempotency.retention", c.Idempotency.Retention, time.Second, 3650*day)
	checkRange(k, key+".idempotency.claim_ttl", c.Idempotency.ClaimTTL, 100*time.Millisecond, day)
	checkRange(k, key+".rate", c.Rate, minRate, maxRate)
	checkRange(k, key+".fleet.rate", c.Fleet.Rate, minRate, maxRate)
	checkRange(k, key+".fleet.concurrency", c.Fleet.Concurrency, 1, maxCount)
	checkRange(k, key+".breaker.max_open", c.Breaker.MaxOpen, time.Millisecond, 30*day)
	checkRange(k, key+".scale.target_wait", c.Scale.TargetWait, time.Millisecond, 30*day)
	checkRange(k, key+".scale.max_workers", c.Scale.MaxWorkers, 1, maxCount)

	if _, err := parseSwitch(c.DeadLetter); err == nil || strings.EqualFold(c.DeadLetter, "none") {
		k.fail(key+".dead_letter", "is always on, so that no message is lost; name a queue, or remove it for the default")
	}
	if _, err := payload.ParseEnvelope(c.Envelope); err != nil {
		k.fail(key+".envelope", "%w", err)
	}
	if _, err := payload.ParseSelector(c.Idempotency.Key); c.Idempotency.Key != "" && err != nil || c.Idempotency.Key == "type" {
		k.fail(key+".idempotency.key", "is not a key for one piece of work; write id, header.NAME or body.PATH, such as body.payment_id")
	}
	if strings.EqualFold(c.Idempotency.Scope, string(OrderInQueue)) {
		k.fail(key+".idempotency.scope", "is a name, which every queue given it would share; remove it to keep each queue's keys apart")
	}
	if _, err := payload.ParseSelector(c.Order.Key); c.Order.Key != "" && err != nil || c.Order.Key == "id" {
		k.fail(key+".order.key", "is not a key that messages share; write header.NAME or body.PATH, such as header.account")
	}
	if !slices.Contains([]OrderScope{"", OrderInQueue, OrderInProcess}, c.Order.Scope) {
		k.fail(key+".order.scope", "is not a scope; write queue or process")
	}
}

// checkRange lets zero pass, as unset, and not NaN.
func checkRange[T int | time.Duration | Rate](k configCheck, key string, value, least, most T) {
	if within := value >= least && value <= most; !within && value != 0 {
		k.fail(key, "is out of range; use %s to %s", formatSetting(least), formatSetting(most))
	}
}

// combination checks that a consumer is whole, and that its settings agree.
func (k configCheck) combination(key string, c Consumer) {
	if strings.TrimSpace(c.Queue) == "" {
		k.fail(key+".queue", "is missing; name the queue to consume")
	} else if c.DeadLetter == c.Queue {
		k.fail(key+".dead_letter", "is the queue itself, so failed messages would loop; name another queue")
	}
	if c.Order.Key == "type" && c.Envelope == "" {
		k.fail(key+".order.key", "is type, which only an envelope has; set envelope, or write header.NAME or body.PATH")
	}
	switch limit := c.Concurrency; {
	case limit.Max == 0:
		k.fail(key+".concurrency.max", "is missing; set it beside min")
	case limit.Min > limit.Max && limit.Max > 0:
		k.fail(key+".concurrency", "min %d is above max %d; raise max or lower min", limit.Min, limit.Max)
	}
	if r := c.Retry; r.InitialDelay > r.MaxDelay && r.MaxDelay > 0 && r.InitialDelay <= maxRetryDelay {
		k.fail(key+".retry", "initial_delay %s is above max_delay %s; raise max_delay or lower initial_delay",
			formatSetting(r.InitialDelay), formatSetting(r.MaxDelay))
	}
}

// connections checks that each broker and store in use comes from a URL or from
// code. c has only what was chosen for it, without Drover's defaults.
func (k configCheck) connections(key string, c Consumer, given inCode) {
	if c.Broker == "" && !given.broker {
		k.fail(key+".broker", "is missing; set it to the broker's URL")
	}
	if c.Idempotency.Store == "" && !given.store && c.Idempotency != (Idempotency{}) {
		k.fail(key+".idempotency.store", "is missing, so duplicates would run; set it, or remove the other idempotency settings")
	}
	if c.Fleet.Store == "" && !given.fleetStore && c.Fleet != (Fleet{}) {
		k.fail(key+".fleet.store", "is missing, so the fleet's limits would not hold; set it to the URL of Redis, or remove them")
	}
}
