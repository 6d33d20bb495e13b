package transport_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/drover/drover/transport"
	_ "github.com/drover/drover/transport/memory"
)

// A message is received, retried once, and acked.
func Example() {
	ctx := context.Background()
	broker, err := transport.FromURL("memory://example")
	if err != nil {
		log.Fatal(err)
	}
	queue, err := broker.Open(ctx, transport.Options{Queue: "payments"})
	if err != nil {
		log.Fatal(err)
	}
	defer queue.Close(ctx)

	err = queue.(transport.Sender).Send(ctx, transport.Message{ID: "p-1"})
	for acked := false; err == nil && !acked; {
		var deliveries []*transport.Delivery
		deliveries, err = queue.Receive(ctx, 1)
		for _, d := range deliveries {
			fmt.Println(d.ID, "has failed", d.History.Failures, "times")
			if d.History.Failures == 0 {
				err = d.Retry(ctx, time.Millisecond, transport.History{Failures: 1})
			} else {
				acked, err = true, d.Ack(ctx)
			}
		}
	}
	fmt.Println("error:", err)
	// Output:
	// p-1 has failed 0 times
	// p-1 has failed 1 times
	// error: <nil>
}
