package middleware

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"go.opentelemetry.io/otel"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/drover/drover/internal/payload"
	"github.com/drover/drover/transport"
)

type traceparent string

func (p traceparent) Header(name string) string {
	if name == "traceparent" {
		return string(p)
	}
	return ""
}

func tracedJob(parent traceparent) *Job {
	var bare payload.Envelope
	view, _ := bare.Open("1", nil, parent)
	return &Job{Delivery: &transport.Delivery{SentAt: time.Now()}, view: view}
}

func observed(instruments *Instruments, inside func(context.Context)) step {
	return newTelemetry(instruments, "c", transport.Info{Name: "q"}).step(func(ctx context.Context, _ *Job) outcome {
		inside(ctx)
		return outcome{kind: Done}
	})
}

// globalProvider is made once, since OpenTelemetry keeps the first for good.
var globalProvider = sync.OnceValue(func() trace.TracerProvider { return sdktrace.NewTracerProvider() })

func TestTelemetryIsFreeUntilAGlobalProviderIsSet(t *testing.T) {
	unset := otel.GetTracerProvider()
	instruments := NewInstruments(unset)
	if err := instruments.TimeOn(otel.Meter(Scope)); err != nil {
		t.Fatal(err)
	}
	var recording bool
	step := observed(instruments, func(ctx context.Context) { recording = trace.SpanFromContext(ctx).IsRecording() })
	job := tracedJob("")
	if allocations := testing.AllocsPerRun(100, func() { step(context.Background(), job) }); allocations != 0 {
		t.Errorf("a message costs %v allocations with no provider", allocations)
	}

	otel.SetTracerProvider(globalProvider())
	defer otel.SetTracerProvider(unset)
	if step(context.Background(), job); !recording {
		t.Error("a provider that was set after the worker was built got no span")
	}
}

func TestASpanAroundRunAdoptsNoMessage(t *testing.T) {
	provider := sdktrace.NewTracerProvider()
	ctx, around := provider.Tracer("").Start(t.Context(), "main")
	var own trace.SpanContext
	step := observed(NewInstruments(provider), func(ctx context.Context) { own = trace.SpanContextFromContext(ctx) })
	step(ctx, tracedJob("not a trace context"))
	if !own.IsValid() || own.TraceID() == around.SpanContext().TraceID() {
		t.Errorf("the message is in trace %v, and Run in %v", own.TraceID(), around.SpanContext().TraceID())
	}
}

func BenchmarkTelemetryStep(b *testing.B) {
	var jobs [100]*Job // one of them sampled
	for i := range jobs {
		jobs[i] = tracedJob(traceparent(fmt.Sprintf("00-%032x-%016x-%02x", i+1, i+1, 1-min(i, 1))))
	}
	traces := sdktrace.NewTracerProvider(sdktrace.WithSyncer(tracetest.NewNoopExporter()))
	metrics := sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader())).Meter(Scope)
	run := func(name string, instruments *Instruments, err error) {
		if err != nil {
			b.Fatal(err)
		}
		b.Run(name, func(b *testing.B) {
			step := observed(instruments, func(context.Context) {})
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				step(context.Background(), jobs[i%len(jobs)])
			}
		})
	}
	off, timed, both := NewInstruments(otel.GetTracerProvider()), NewInstruments(otel.GetTracerProvider()), NewInstruments(traces)
	run("off", off, off.TimeOn(otel.Meter(Scope)))
	run("metrics", timed, timed.TimeOn(metrics))
	run("metrics+traces", both, both.TimeOn(metrics))
}
