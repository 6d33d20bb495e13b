package main

import (
	"context"
	"fmt"

	"github.com/ThreeDotsLabs/watermill"
	wamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	amqp "github.com/rabbitmq/amqp091-go"
)

// runWatermill tunes Watermill's router: one subscription a slot, a generous
// prefetch, no middleware, and no headers to decode.
func runWatermill(ctx context.Context, t Trial, handle func(string, []byte)) error {
	guarded, err := t.guarded(ctx, handle)
	if err != nil {
		return err
	}
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	if err != nil {
		return err
	}
	handler := func(m *message.Message) error { return guarded(m.UUID, m.Payload) }
	if t.Broker == "memory" {
		return t.watermillInMemory(ctx, router, handler)
	}

	config := wamqp.NewDurableQueueConfig(t.BrokerURL)
	config.Marshaler = byMessageID{}
	config.Queue.Arguments = amqp.Table{"x-queue-type": t.Broker}
	config.Consume.Qos.PrefetchCount = t.prefetch() / t.Slots
	for _, queue := range t.QueueNames {
		subscriber, err := wamqp.NewSubscriber(config, watermill.NopLogger{})
		if err != nil {
			return err
		}
		for slot := range t.Slots {
			router.AddConsumerHandler(fmt.Sprint(queue, slot), queue, subscriber, handler)
		}
	}
	return router.Run(ctx)
}

// watermillInMemory gives each slot a topic, since its subscribers do not compete.
func (t Trial) watermillInMemory(ctx context.Context, router *message.Router, handler message.NoPublishHandlerFunc) error {
	channel := gochannel.NewGoChannel(gochannel.Config{Persistent: true}, watermill.NopLogger{})
	for i, m := range t.allMessages() {
		if err := channel.Publish(fmt.Sprint(i%t.Slots), message.NewMessage(m.ID, m.Body)); err != nil {
			return err
		}
	}
	for slot := range t.Slots {
		router.AddConsumerHandler(fmt.Sprint(slot), fmt.Sprint(slot), channel, handler)
	}
	return router.Run(ctx)
}

type byMessageID struct{ wamqp.DefaultMarshaler }

func (byMessageID) Unmarshal(d amqp.Delivery) (*message.Message, error) {
	return message.NewMessage(d.MessageId, d.Body), nil
}
