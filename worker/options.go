package worker

import (
	"context"
	"log/slog"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/transport"
)

// Option supplies what a config file cannot.
type Option func(*options)

type options struct {
	log          *slog.Logger
	middleware   []Middleware
	onDeadLetter func(context.Context, *Message, Failure)
	brokers      map[string]transport.Broker
	stores       map[string]idempotency.Store
	fleetStores  map[string]idempotency.Store

	tracerProvider trace.TracerProvider
	meterProvider  metric.MeterProvider
}

func newOptions(opts []Option) *options {
	o := &options{
		log:         slog.Default(),
		brokers:     map[string]transport.Broker{},
		stores:      map[string]idempotency.Store{},
		fleetStores: map[string]idempotency.Store{},

		tracerProvider: otel.GetTracerProvider(),
		meterProvider:  otel.GetMeterProvider(),
	}
	for _, apply := range opts {
		apply(o)
	}
	return o
}

func (o *options) provided() provided {
	given := provided{}
	note := func(name string) {
		given[name] = inCode{
			broker:     o.brokers[name] != nil,
			store:      o.stores[name] != nil,
			fleetStore: o.fleetStores[name] != nil,
		}
	}
	for name := range o.brokers {
		note(name)
	}
	for name := range o.stores {
		note(name)
	}
	for name := range o.fleetStores {
		note(name)
	}
	return given
}

// WithLogger sets the logger. The default is [slog.Default].
func WithLogger(log *slog.Logger) Option {
	return func(o *options) { o.log = log }
}

// WithMiddleware wraps every handler, the first outermost.
func WithMiddleware(middleware ...Middleware) Option {
	return func(o *options) { o.middleware = append(o.middleware, middleware...) }
}

// OnDeadLetter calls hook after each message has reached its dead-letter
// queue. A crash in between skips the call, so use it to alert, not to account.
func OnDeadLetter(hook func(ctx context.Context, m *Message, f Failure)) Option {
	return func(o *options) { o.onDeadLetter = hook }
}

// WithBroker gives a consumer a broker built in code, in place of its broker URL.
func WithBroker(consumer string, broker transport.Broker) Option {
	return func(o *options) { o.brokers[consumer] = broker }
}

// WithStore turns on a consumer's guard with a store built in code, in place
// of its idempotency.store URL. The caller closes it.
func WithStore(consumer string, store idempotency.Store) Option {
	return func(o *options) { o.stores[consumer] = store }
}

// WithFleetStore gives a consumer a Redis store built in code, in place of its
// fleet.store URL. The caller closes it.
func WithFleetStore(consumer string, store idempotency.Store) Option {
	return func(o *options) { o.fleetStores[consumer] = store }
}

// HandleOption adjusts how one consumer's messages are run.
type HandleOption func(*binding)

// binding is the code that a program gives one consumer.
type binding struct {
	handler      Handler
	batchHandler BatchHandler
	batch        Batch
	key          func(*Message) (string, error)
	orderKey     func(*Message) (string, error)
}

// IdempotencyKey computes the guard's key in code, in place of idempotency.key.
// A message for which key fails or returns "" is dead-lettered. Intake waits
// for key, so it should do no I/O.
func IdempotencyKey(key func(*Message) (string, error)) HandleOption {
	return func(b *binding) { b.key = key }
}

// OrderKey turns on order, with the key computed in code in place of order.key.
// A message for which key fails or returns "" is dead-lettered. Intake waits
// for key, so it should do no I/O.
func OrderKey(key func(*Message) (string, error)) HandleOption {
	return func(b *binding) { b.orderKey = key }
}
