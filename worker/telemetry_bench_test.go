package worker_test

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"testing"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/drover/drover/idempotency/memstore"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/memory"
	"github.com/drover/drover/worker"
)

// BenchmarkTelemetry times the whole guarded path in memory, where no broker hides the cost.
func BenchmarkTelemetry(b *testing.B) {
	traces := sdktrace.NewTracerProvider(sdktrace.WithSyncer(tracetest.NewNoopExporter()))
	b.Run("off", func(b *testing.B) { benchmarkObserved(b, false) })
	b.Run("metrics", func(b *testing.B) { benchmarkObserved(b, true) })
	b.Run("metrics+traces", func(b *testing.B) { benchmarkObserved(b, true, worker.WithTracerProvider(traces)) })
}

func benchmarkObserved(b *testing.B, scraped bool, opts ...worker.Option) {
	broker, body := memory.New(), make([]byte, 256)
	for i := range b.N {
		sampled := 0
		if i%100 == 0 {
			sampled = 1
		}
		parent := fmt.Sprintf("00-%032x-%s-%02x", rand.Uint64()|1, producerSpan, sampled)
		broker.Send("q", transport.Message{ID: strconv.Itoa(i), Body: body, Headers: map[string]string{"traceparent": parent}})
	}
	w, err := worker.New(configOf(worker.Consumer{Concurrency: fixed(64)}), append(opts,
		worker.WithBroker("c", broker), worker.WithStore("c", memstore.New()), worker.WithLogger(slog.New(slog.DiscardHandler)))...)
	if err != nil {
		b.Fatal(err)
	}
	if scraped {
		w.HTTPHandler()
	}
	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	var handled atomic.Int64
	w.Handle("c", func(context.Context, *worker.Message) error {
		if handled.Add(1) == int64(b.N) {
			stop()
		}
		return nil
	})

	b.ReportAllocs()
	b.ResetTimer()
	if err := w.Run(ctx); err != nil {
		b.Fatal(err)
	}
}
