package memory_test

import (
	"context"
	"fmt"
	"log"

	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/memory"
)

func Example() {
	ctx := context.Background()
	broker := memory.New()
	broker.Send("payments", transport.Message{ID: "p-1", Body: []byte(`{"amount": 5}`)})

	queue, err := broker.Open(ctx, transport.Options{Queue: "payments"})
	if err != nil {
		log.Fatal(err)
	}
	defer queue.Close(ctx)
	for range 2 {
		deliveries, _ := queue.Receive(ctx, 1)
		fmt.Println(deliveries[0].ID, "receive", deliveries[0].Receives)
		broker.Revoke("payments") // as if the link had dropped
	}
	fmt.Printf("%+v\n", broker.Depth("payments"))
	// Output:
	// p-1 receive 1
	// p-1 receive 2
	// {Ready:1 InFlight:0 Delayed:0 Dead:0}
}
