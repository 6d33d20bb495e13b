package middleware

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/semconv/v1.45.0/messagingconv"
	"go.opentelemetry.io/otel/trace"
)

// Scope is the instrumentation scope of every span and metric.
const Scope = "github.com/drover/drover"

var (
	// advisedBuckets are those of the messaging conventions.
	advisedBuckets = metric.WithExplicitBucketBoundaries(
		0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10)
	// queueBuckets go further, since a backlog can be hours deep.
	queueBuckets = metric.WithExplicitBucketBoundaries(
		0.01, 0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600, 21600)
)

// Instruments are the tracer and histograms that a worker's consumers share.
type Instruments struct {
	tracer trace.Tracer
	// placeholder is the global provider, if the program had set none.
	placeholder trace.TracerProvider

	adding sync.Mutex
	meters atomic.Pointer[[]histograms]
}

// histograms are those of one meter.
type histograms struct {
	process, operation, queued metric.Float64Histogram
}

// NewInstruments returns instruments that trace on provider, and time nothing yet.
func NewInstruments(provider trace.TracerProvider) *Instruments {
	i := &Instruments{tracer: provider.Tracer(Scope, trace.WithSchemaURL(semconv.SchemaURL))}
	// A tracer cannot be asked whether it is enabled, and even a span that does
	// nothing allocates. Should this name change, only that saving is lost.
	if fmt.Sprintf("%T", provider) == "*global.tracerProvider" {
		i.placeholder = provider
	}
	i.meters.Store(new([]histograms))
	return i
}

// TimeOn records durations on meter too, from now on.
func (i *Instruments) TimeOn(meter metric.Meter) error {
	process, processErr := messagingconv.NewProcessDuration(meter, advisedBuckets)
	operation, operationErr := messagingconv.NewClientOperationDuration(meter, advisedBuckets)
	queued, queuedErr := meter.Float64Histogram("drover.queue.wait", queueBuckets, metric.WithUnit("s"),
		metric.WithDescription("Time from a message's sending to its first handler run."))
	if err := errors.Join(processErr, operationErr, queuedErr); err != nil {
		return err
	}

	i.adding.Lock()
	defer i.adding.Unlock()
	meters := append(slices.Clip(i.histograms()), histograms{process.Inst(), operation.Inst(), queued})
	i.meters.Store(&meters)
	return nil
}

func (i *Instruments) histograms() []histograms { return *i.meters.Load() }

func (i *Instruments) tracing() bool {
	return i.placeholder == nil || otel.GetTracerProvider() != i.placeholder
}

func (i *Instruments) timing(ctx context.Context) bool {
	for _, h := range i.histograms() {
		if h.process.Enabled(ctx) || h.queued.Enabled(ctx) || h.operation.Enabled(ctx) {
			return true
		}
	}
	return false
}
