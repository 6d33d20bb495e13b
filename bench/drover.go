package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"golang.org/x/sync/errgroup"

	_ "github.com/drover/drover/idempotency/redisstore"
	"github.com/drover/drover/transport/memory"
	_ "github.com/drover/drover/transport/rabbitmq"
	_ "github.com/drover/drover/transport/servicebus"
	_ "github.com/drover/drover/transport/sqs"
	"github.com/drover/drover/worker"
)

type payment struct {
	Account string `json:"account"`
	N       int    `json:"n"`
}

func (t Trial) workers() int {
	n := 1
	_, _ = fmt.Sscanf(t.variant(), "%dworkers", &n)
	return n
}

// runDrover uses default settings but for concurrency, and whatever its variant names.
func runDrover(ctx context.Context, t Trial, handle func(string, []byte)) error {
	if t.Broker == "memory" {
		memory.Named("bench").Send("q", t.allMessages()...)
		t.BrokerURL, t.QueueNames = "memory://bench", []string{"q"}
	}
	group, ctx := errgroup.WithContext(ctx)
	for range t.workers() {
		w, err := t.newWorker(handle)
		if err != nil {
			return err
		}
		group.Go(func() error { return w.Run(ctx) })
	}
	return group.Wait()
}

func (t Trial) newWorker(handle func(string, []byte)) (*worker.Worker, error) {
	config := worker.Config{Consumers: map[string]worker.Consumer{}, Defaults: worker.Consumer{
		Broker:      t.BrokerURL,
		Concurrency: worker.Concurrency{Max: t.Slots},
		Idempotency: worker.Idempotency{Store: t.StoreURL},
	}}
	for i, queue := range t.QueueNames {
		config.Consumers[fmt.Sprint("c", i)] = worker.Consumer{Queue: queue}
	}
	opts := []worker.Option{worker.WithLogger(slog.New(slog.NewTextHandler(io.Discard, nil)))}
	handler := worker.Handler(func(_ context.Context, m *worker.Message) error {
		if t.Contender == "drover+poison" && poisoned(m.ID) {
			return errors.New("poison")
		}
		handle(m.ID, m.Body)
		return nil
	})

	switch plain := handler; t.variant() {
	case "order":
		config.Defaults.Order.Key = "body.account"
	case "envelope":
		config.Defaults.Envelope = "cloudevents"
	case "json":
		handler = worker.JSON(func(ctx context.Context, m *worker.Message, _ payment) error { return plain(ctx, m) })
	case "route":
		handler = worker.Route("body.type", worker.Routes{"charge": plain}, nil)
	case "limits":
		config.Defaults.Rate = 1e6
		config.Defaults.Fleet = worker.Fleet{Store: t.StoreURL, Rate: 1e6, Concurrency: 1000}
	case "telemetry":
		config.Listen = "127.0.0.1:0"
		opts = append(opts, worker.WithTracerProvider(sdktrace.NewTracerProvider(
			sdktrace.WithSampler(sdktrace.TraceIDRatioBased(0.01)), sdktrace.WithBatcher(tracetest.NewNoopExporter()))))
	}

	w, err := worker.New(config, opts...)
	if err != nil {
		return nil, err
	}
	for name := range config.Consumers {
		if t.variant() != "batch" {
			w.Handle(name, handler)
			continue
		}
		w.HandleBatch(name, worker.Batch{}, func(_ context.Context, batch []*worker.Message) []error {
			for _, m := range batch {
				handle(m.ID, m.Body)
			}
			return nil
		})
	}
	return w, nil
}
