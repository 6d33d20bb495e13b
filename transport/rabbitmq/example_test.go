package rabbitmq_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"os"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/rabbitmq"
)

// Importing the package is enough for a URL to name RabbitMQ.
func Example() {
	_, err := transport.FromURL("amqps://app:password@rabbit-1,rabbit-2/payments?consumer_timeout=30")
	fmt.Println(err)
	// Output: the URL's consumer_timeout is not a positive duration; write it like 30m or 2h
}

// A configure func brings the team's own TLS settings, credentials or proxy.
func ExampleNew() {
	ctx := context.Background()
	broker, err := rabbitmq.New("amqps://rabbit-1,rabbit-2/payments", func(_ context.Context, config *amqp.Config) error {
		password, err := os.ReadFile("/run/secrets/rabbitmq") // read for each connection, so it can rotate
		config.SASL = []amqp.Authentication{&amqp.PlainAuth{Username: "app", Password: string(password)}}
		config.TLSClientConfig = &tls.Config{MinVersion: tls.VersionTLS13}
		return err
	})
	if err != nil {
		fmt.Println(err)
		return
	}
	queue, err := broker.Open(ctx, transport.Options{Queue: "payments"})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer queue.Close(ctx)
	fmt.Println(queue.Info().Warnings)
}
