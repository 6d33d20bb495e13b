package worker

import (
	"crypto/sha256"
	"time"

	"github.com/drover/drover/internal/settings"
)

// Config is everything that ops can tune. Every zero value is the safe default.
type Config struct {
	// Listen is the address for /healthz, /readyz, /metrics and /scale. They
	// are off when it is empty.
	Listen string `yaml:"listen" setting:"off"`
	// DrainTimeout is how long running handlers may take to finish at
	// shutdown. Default 25s.
	DrainTimeout time.Duration `yaml:"drain_timeout" setting:"live"`
	// Defaults fills in what a consumer leaves unset.
	Defaults Consumer `yaml:"defaults"`
	// Consumers holds each consumer under the name that its handler is given.
	Consumers map[string]Consumer `yaml:"consumers"`

	file configFile
}

// configFile is what a Config was read from. It is zero for one made in code.
type configFile struct {
	digest  [sha256.Size]byte
	origins settings.Origins
}

// Consumer is one queue and the way its messages are run.
type Consumer struct {
	// Broker is the broker's URL, or a Service Bus connection string.
	Broker string `yaml:"broker"`
	// Queue is a queue's name, an SQS queue URL, or TOPIC/subscriptions/NAME.
	Queue string `yaml:"queue"`
	// Create makes the queue if it is missing.
	Create bool `yaml:"create"`
	// Concurrency is how many handlers run at once. Default 16.
	Concurrency Concurrency `yaml:"concurrency" setting:"live,single"`
	// Timeout limits one handler run. Default 15m.
	Timeout time.Duration `yaml:"timeout" setting:"live"`
	// Retry spaces and limits a failing message's attempts.
	Retry Retry `yaml:"retry" setting:"live"`
	// DeadLetter names the dead-letter queue. The default depends on the broker.
	DeadLetter string `yaml:"dead_letter"`
	// Envelope names the wrapping to take off each message: sns, eventbridge,
	// cloudevents or masstransit. Default none.
	Envelope string `yaml:"envelope" setting:"off"`
	// Idempotency keeps finished work from running again. It is on when it has a store.
	Idempotency Idempotency `yaml:"idempotency" setting:"off"`
	// Order runs messages that share a key one at a time, in order.
	Order Order `yaml:"order" setting:"off"`
	// Rate limits how often this process starts a handler. Default no limit.
	Rate Rate `yaml:"rate" setting:"live,off"`
	// Fleet limits all processes together.
	Fleet Fleet `yaml:"fleet" setting:"off"`
	// Breaker pauses intake while everything fails.
	Breaker Breaker `yaml:"breaker" setting:"live"`
	// Scale tunes the /scale signal.
	Scale Scale `yaml:"scale" setting:"live"`
	// Paused stops intake and lets running handlers finish.
	Paused bool `yaml:"paused" setting:"live"`
}

// Concurrency is a fixed number of handlers, or a range to adapt within. In
// YAML a plain number is a fixed one.
type Concurrency struct {
	// Min is the least that the limit adapts down to. Unset, the limit is fixed at Max.
	Min int `yaml:"min"`
	// Max is the most handlers at once.
	Max int `yaml:"max"`
}

// Retry is exponential backoff with jitter.
type Retry struct {
	// MaxAttempts is how many failed runs dead-letter a message. Default 5, or
	// fewer where the broker's own receive limit needs it.
	MaxAttempts int `yaml:"max_attempts"`
	// InitialDelay follows the first failure, and doubles with each. Default 1s.
	InitialDelay time.Duration `yaml:"initial_delay"`
	// MaxDelay caps the delay. Default 5m.
	MaxDelay time.Duration `yaml:"max_delay"`
}

// Idempotency configures the guard.
type Idempotency struct {
	// Store is the URL of Redis or PostgreSQL.
	Store string `yaml:"store"`
	// Key says what makes two messages the same work: id, header.NAME or
	// body.PATH. Default id.
	Key string `yaml:"key"`
	// Retention is how long finished work is remembered. Default 24h.
	Retention time.Duration `yaml:"retention"`
	// ClaimTTL is how long a claim outlives a dead worker. Default 15s.
	ClaimTTL time.Duration `yaml:"claim_ttl"`
	// Scope keeps these keys apart from others in the store. Default the
	// queue's identity.
	Scope string `yaml:"scope"`
}

// Order configures order by key. FIFO groups and sessions need none.
type Order struct {
	// Key is header.NAME, body.PATH or, in an envelope, type.
	Key string `yaml:"key"`
	// Scope is queue, for order across all workers, or process. Default queue.
	Scope OrderScope `yaml:"scope"`
}

// OrderScope is how far order is promised.
type OrderScope string

const (
	// OrderInQueue promises order across all workers.
	OrderInQueue OrderScope = "queue"
	// OrderInProcess promises order among the messages that one process receives.
	OrderInProcess OrderScope = "process"
)

// Rate is a number of messages a second. In YAML it is written 200/s, 30/m or 100/h.
type Rate float64

// Fleet holds limits that all of a queue's workers share.
type Fleet struct {
	// Store is the URL of Redis.
	Store string `yaml:"store"`
	// Rate limits how often handlers start. Default no limit.
	Rate Rate `yaml:"rate" setting:"live,off"`
	// Concurrency limits how many run at once. Default no limit.
	Concurrency int `yaml:"concurrency" setting:"live,off"`
}

// Breaker configures the circuit breaker.
type Breaker struct {
	// Disabled lets failures spend attempts even when everything fails.
	Disabled bool `yaml:"disabled"`
	// MaxOpen is how long an outage may spend no attempts. Default 6h.
	MaxOpen time.Duration `yaml:"max_open"`
}

// Scale configures the number of workers that /scale asks for.
type Scale struct {
	// TargetWait is the acceptable time in the queue. Default 30s.
	TargetWait time.Duration `yaml:"target_wait"`
	// MaxWorkers caps the number. Default 50.
	MaxWorkers int `yaml:"max_workers"`
}
