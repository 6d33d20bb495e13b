package worker

import (
	"context"

	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/drover/drover/middleware"
)

// WithTracerProvider sets where spans go. The default is the global provider.
func WithTracerProvider(provider trace.TracerProvider) Option {
	return func(o *options) { o.tracerProvider = provider }
}

// WithMeterProvider sets where metrics go. The default is the global provider.
// The /metrics endpoint needs neither.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return func(o *options) { o.meterProvider = provider }
}

// observe starts the endpoints and the metrics. They last until stop, which
// comes after the drain.
func (w *Worker) observe(ctx context.Context) (stop func(), err error) {
	stopServing, err := w.serve(ctx)
	if err != nil {
		return nil, err
	}
	stopReporting := w.reportTo(w.options.meterProvider)
	return func() {
		stopServing()
		stopReporting()
	}, nil
}

// reportTo gives provider the worker's metrics. One that refuses them stops no work.
func (w *Worker) reportTo(provider metric.MeterProvider) (stop func()) {
	warn := func(err error) {
		if err != nil {
			w.options.log.Warn("the meter provider refused a call", "error", err.Error())
		}
	}
	meter := provider.Meter(middleware.Scope, metric.WithSchemaURL(semconv.SchemaURL))
	warn(w.instruments.TimeOn(meter))
	registration, err := w.registerMetrics(meter)
	if err != nil {
		warn(err)
		return func() {}
	}
	return func() { warn(registration.Unregister()) }
}
