// Payments charges each payment once, through duplicates and a flaky provider.
//
// With no arguments it needs no broker, and shows what happens to each message:
//
//	go run ./examples/payments
//
// Given a config file, the same handler runs on a real broker until SIGTERM:
//
//	export AMQP_URL=amqp://localhost REDIS_URL=redis://localhost
//	go run ./examples/payments examples/payments/rabbitmq.yaml
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	// A service imports only the broker and the store that it uses.
	_ "github.com/drover/drover/idempotency/redisstore"
	_ "github.com/drover/drover/transport/rabbitmq"
	_ "github.com/drover/drover/transport/servicebus"
	_ "github.com/drover/drover/transport/sqs"
	"github.com/drover/drover/worker"
)

type payment struct {
	ID    string `json:"payment_id"`
	Cents int    `json:"cents"`
	Card  string `json:"card"`
}

// charge is the handler. Drover acks, retries or dead-letters by what it returns.
func charge(provider *provider) worker.Handler {
	return worker.JSON(func(ctx context.Context, m *worker.Message, p payment) error {
		if p.Cents <= 0 {
			return worker.Permanent(errors.New("amount must be positive"))
		}
		// The key lets the provider drop a repeat, should this process die
		// between the charge and Drover's record of it.
		err := provider.charge(ctx, p, m.IdempotencyKey)
		if errors.Is(err, errThrottled) {
			return worker.UnavailableFor(err, 300*time.Millisecond)
		}
		return err
	})
}

func serve(ctx context.Context, configFile string) error {
	w, err := worker.Load(configFile, worker.WithMiddleware(narrate("worker", os.Stdout)))
	if err != nil {
		return err
	}
	w.Handle("payments", charge(newProvider()))
	return w.Run(ctx)
}

func run(args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	switch len(args) {
	case 0:
		return demo(ctx, os.Stdout)
	case 1:
		return serve(ctx, args[0])
	}
	return errors.New("usage: payments [CONFIG_FILE]")
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}
