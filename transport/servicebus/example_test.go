package servicebus_test

import (
	"context"
	"log"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/servicebus"
)

// A team's own client brings its credential, TLS settings and proxy.
func ExampleBroker() {
	const namespace = "shop.servicebus.windows.net"
	client, err := azservicebus.NewClientFromConnectionString(
		"Endpoint=sb://"+namespace+";SharedAccessKeyName=worker;SharedAccessKey=KEY",
		&azservicebus.ClientOptions{RetryOptions: azservicebus.RetryOptions{MaxRetries: -1}},
	)
	if err != nil {
		log.Fatal(err)
	}
	broker := &servicebus.Broker{Namespace: namespace, Client: client}

	ctx := context.Background()
	queue, err := broker.Open(ctx, transport.Options{Queue: "orders/subscriptions/billing"})
	if err != nil {
		log.Fatal(err)
	}
	defer queue.Close(ctx)
}
