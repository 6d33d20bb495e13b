package worker_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/drover/drover/idempotency/memstore"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/memory"
	"github.com/drover/drover/worker"
)

// A whole worker. A service would name a real broker, and take its config from
// a file with [worker.Load].
func Example() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	memory.Named("example").Send("greetings", transport.Message{ID: "1", Body: []byte("hello")})

	w, err := worker.New(worker.Config{Consumers: map[string]worker.Consumer{
		"greeter": {Broker: "memory://example", Queue: "greetings"},
	}})
	if err != nil {
		fmt.Println(err)
		return
	}
	w.Handle("greeter", func(_ context.Context, m *worker.Message) error {
		fmt.Printf("message %s says %s\n", m.ID, m.Body)
		stop() // as SIGTERM would
		return nil
	})
	fmt.Println("drained:", w.Run(ctx))
	// Output:
	// message 1 says hello
	// drained: <nil>
}

func ExampleJSON() {
	type Purchase struct {
		SKU      string `json:"sku"`
		Quantity int    `json:"quantity"`
	}
	w, deliver := demo(worker.Consumer{})
	w.Handle("demo", worker.JSON(func(_ context.Context, _ *worker.Message, o Purchase) error {
		fmt.Println("reserve", o.Quantity, o.SKU)
		return nil
	}))
	deliver(message("1", `{"sku": "saddle", "quantity": 2}`), message("2", `{"quantity": "two"}`))
	// Output:
	// reserve 2 saddle
	// dead letter 2: malformed
}

// Any error spends an attempt, and the last one dead-letters the message.
func ExampleHandler() {
	w, deliver := demo(worker.Consumer{Retry: worker.Retry{MaxAttempts: 3, InitialDelay: time.Millisecond}})
	w.Handle("demo", func(_ context.Context, m *worker.Message) error {
		fmt.Println("attempt", m.Attempt)
		return errors.New("the report is not ready")
	})
	deliver(message("1", ""))
	// Output:
	// attempt 1
	// attempt 2
	// attempt 3
	// dead letter 1: exhausted
}

func ExamplePermanent() {
	w, deliver := demo(worker.Consumer{})
	w.Handle("demo", func(_ context.Context, m *worker.Message) error {
		fmt.Println("attempt", m.Attempt)
		return worker.Permanent(errors.New("the account is closed"))
	})
	deliver(message("1", ""))
	// Output:
	// attempt 1
	// dead letter 1: permanent
}

func ExampleRetryAfter() {
	ready := time.Now().Add(20 * time.Millisecond)
	w, deliver := demo(worker.Consumer{Retry: worker.Retry{InitialDelay: time.Hour}})
	w.Handle("demo", func(_ context.Context, m *worker.Message) error {
		if m.Attempt == 1 {
			return worker.RetryAfter(errors.New("the report is not ready"), time.Until(ready))
		}
		fmt.Println("attempt", m.Attempt, "came early:", time.Now().Before(ready))
		return nil
	})
	deliver(message("1", ""))
	// Output: attempt 2 came early: false
}

// An outage is not the message's fault, so it spends none of its attempts.
func ExampleUnavailable() {
	calls := 0
	w, deliver := demo(worker.Consumer{Retry: worker.Retry{MaxAttempts: 1, InitialDelay: time.Millisecond}})
	w.Handle("demo", func(_ context.Context, m *worker.Message) error {
		if calls++; calls < 4 {
			return worker.Unavailable(errors.New("503 Service Unavailable"))
		}
		fmt.Println("call", calls, "is still attempt", m.Attempt)
		return nil
	})
	deliver(message("1", ""))
	// Output: call 4 is still attempt 1
}

// A store turns the guard on. A service would set idempotency.store to the URL
// of Redis or PostgreSQL.
func ExampleIdempotency() {
	config := worker.Consumer{Idempotency: worker.Idempotency{Key: "body.payment_id"}}
	w, deliver := demo(config, worker.WithStore("demo", memstore.New()))
	w.Handle("demo", func(_ context.Context, m *worker.Message) error {
		fmt.Println("charge", m.IdempotencyKey)
		return nil
	})
	deliver(
		message("1", `{"payment_id": "pay-7"}`),
		message("2", `{"payment_id": "pay-7"}`),
		message("3", `{}`),
	)
	// Output:
	// charge pay-7
	// dead letter 3: missing_key
}

func ExampleWithMiddleware() {
	announce := func(next worker.Handler) worker.Handler {
		return func(ctx context.Context, m *worker.Message) error {
			fmt.Println("before", m.ID)
			err := next(ctx, m)
			fmt.Println("after", m.ID, "with", err)
			return err
		}
	}
	w, deliver := demo(worker.Consumer{}, worker.WithMiddleware(announce))
	w.Handle("demo", func(context.Context, *worker.Message) error {
		fmt.Println("handler")
		return nil
	})
	deliver(message("1", ""))
	// Output:
	// before 1
	// handler
	// after 1 with <nil>
}

func ExampleOnDeadLetter() {
	w, deliver := demo(worker.Consumer{}, worker.OnDeadLetter(func(_ context.Context, m *worker.Message, f worker.Failure) {
		fmt.Printf("alert: message %s failed with %q\n", m.ID, f.Error)
	}))
	w.Handle("demo", func(context.Context, *worker.Message) error {
		return worker.Permanent(errors.New("the account is closed"))
	})
	deliver(message("1", ""))
	// Output:
	// alert: message 1 failed with "the account is closed"
	// dead letter 1: permanent
}

// A message that fails keeps its place: those with its key wait for it.
func ExampleOrder() {
	w, deliver := demo(worker.Consumer{
		Order: worker.Order{Key: "body.account"},
		Retry: worker.Retry{InitialDelay: time.Millisecond},
	})
	w.Handle("demo", func(_ context.Context, m *worker.Message) error {
		fmt.Println(m.ID)
		if m.ID == "deposit" && m.Attempt == 1 {
			return errors.New("the ledger timed out")
		}
		return nil
	})
	const body = `{"account": "A-1"}`
	deliver(message("open", body), message("deposit", body), message("withdraw", body))
	// Output:
	// open
	// deposit
	// deposit
	// withdraw
}

// Each message has its own result, so a bad one does not fail its neighbours.
func ExampleWorker_HandleBatch() {
	w, deliver := demo(worker.Consumer{})
	w.HandleBatch("demo", worker.Batch{Size: 3, Wait: time.Minute}, func(_ context.Context, batch []*worker.Message) []error {
		fmt.Println("a batch of", len(batch))
		results := make([]error, len(batch))
		for i, m := range batch {
			if len(m.Body) == 0 {
				results[i] = worker.Permanent(errors.New("no reading"))
			}
		}
		return results
	})
	deliver(message("1", "20.5"), message("2", ""), message("3", "21.0"))
	// Output:
	// a batch of 3
	// dead letter 2: permanent
}

func ExampleRoute() {
	type Placed struct{ Total int }
	type Cancelled struct{ Why string }
	w, deliver := demo(worker.Consumer{})
	w.Handle("demo", worker.Route("body.type", worker.Routes{
		"placed": worker.JSON(func(_ context.Context, _ *worker.Message, e Placed) error {
			fmt.Println("bill", e.Total)
			return nil
		}),
		"cancelled": worker.JSON(func(_ context.Context, _ *worker.Message, e Cancelled) error {
			fmt.Println("refund:", e.Why)
			return nil
		}),
	}, nil))
	deliver(
		message("1", `{"type": "placed", "total": 40}`),
		message("2", `{"type": "cancelled", "why": "late"}`),
		message("3", `{"type": "shipped"}`),
	)
	// Unordered output:
	// bill 40
	// refund: late
	// dead letter 3: unknown_type
}

// The handler sees the event's own ID, type, attributes and data.
func Example_envelope() {
	w, deliver := demo(worker.Consumer{Envelope: "cloudevents"})
	w.Handle("demo", func(_ context.Context, m *worker.Message) error {
		fmt.Println(m.ID, m.Type, m.Header("source"), string(m.Body))
		return nil
	})
	deliver(message("1", `{
		"specversion": "1.0", "id": "evt-9", "type": "order.placed", "source": "/shop",
		"data": {"total": 40}
	}`))
	// Output: evt-9 order.placed /shop {"total": 40}
}

func ExampleWorker_Update() {
	config := func(queue string, concurrency int) worker.Config {
		return worker.Config{Consumers: map[string]worker.Consumer{
			"orders": {Broker: "memory://", Queue: queue, Concurrency: worker.Concurrency{Max: concurrency}},
		}}
	}
	w, err := worker.New(config("orders", 16))
	if err != nil {
		log.Fatal(err)
	}

	fmt.Println(w.Update(config("orders", 48)))
	fmt.Println(w.Update(config("invoices", 48)))
	// Output:
	// <nil>
	// these changes need a restart; undo them to apply the rest: consumers.orders.queue: changed
}

// demo returns a worker with one consumer, "demo", on a queue in memory. deliver
// sends messages, runs the worker until none is left, and prints the dead letters.
func demo(c worker.Consumer, opts ...worker.Option) (w *worker.Worker, deliver func(...transport.Message)) {
	c.Queue = "demo"
	broker := memory.New()
	opts = append(opts, worker.WithBroker("demo", broker), worker.WithLogger(slog.New(slog.DiscardHandler)))
	w, err := worker.New(worker.Config{Consumers: map[string]worker.Consumer{"demo": c}}, opts...)
	if err != nil {
		log.Fatal(err)
	}
	return w, func(messages ...transport.Message) {
		broker.Send(c.Queue, messages...)
		ctx, stop := context.WithCancel(context.Background())
		go func() {
			defer stop()
			for d := broker.Depth(c.Queue); d.Ready+d.InFlight+d.Delayed > 0; d = broker.Depth(c.Queue) {
				time.Sleep(time.Millisecond)
			}
		}()
		if err := w.Run(ctx); err != nil {
			fmt.Println(err)
		}
		for _, letter := range broker.DeadLetters(c.Queue) {
			fmt.Printf("dead letter %s: %s\n", letter.ID, letter.Failure.Reason)
		}
	}
}

func message(id, body string) transport.Message { return transport.Message{ID: id, Body: []byte(body)} }
