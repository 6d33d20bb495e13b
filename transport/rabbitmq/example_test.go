package rabbitmq_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"time"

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

// A dial func brings the team's own TLS settings, credentials or proxy.
func ExampleBroker() {
	ctx := context.Background()
	broker := &rabbitmq.Broker{
		Dial: func(context.Context) (*amqp.Connection, error) {
			return amqp.DialTLS(os.Getenv("AMQP_URL"), &tls.Config{MinVersion: tls.VersionTLS13})
		},
		ConsumerTimeout: 2 * time.Hour,
	}
	queue, err := broker.Open(ctx, transport.Options{Queue: "payments"})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer queue.Close(ctx)
	fmt.Println(queue.Info().Warnings)
}
