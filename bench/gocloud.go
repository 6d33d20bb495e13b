package main

import (
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"gocloud.dev/pubsub"
	"gocloud.dev/pubsub/awssnssqs"
	"gocloud.dev/pubsub/azuresb"
	"gocloud.dev/pubsub/rabbitpubsub"
)

// runGoCloud has every slot receive from one subscription.
func runGoCloud(ctx context.Context, t Trial, handle func(string, []byte)) error {
	guarded, err := t.guarded(ctx, handle)
	if err != nil {
		return err
	}
	subscription, err := t.subscribe(ctx)
	if err != nil {
		return err
	}
	defer func() {
		flush, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		_ = subscription.Shutdown(flush) // the queue is checked for leftovers
	}()
	return inParallel(ctx, t.Slots, func(ctx context.Context) error {
		m, err := subscription.Receive(ctx)
		if err != nil {
			return err
		}
		defer m.Ack()
		return guarded(m.LoggableID, m.Body)
	})
}

func (t Trial) subscribe(ctx context.Context) (*pubsub.Subscription, error) {
	switch t.Broker {
	case "sqs":
		client, err := t.sqsClient(ctx)
		if err != nil {
			return nil, err
		}
		return awssnssqs.OpenSubscription(ctx, client, t.QueueNames[0], &awssnssqs.SubscriptionOptions{Raw: true, WaitTime: time.Second}), nil
	case "servicebus":
		client, err := azuresb.NewClientFromConnectionString(t.BrokerURL, nil)
		if err != nil {
			return nil, err
		}
		receiver, err := client.NewReceiverForQueue(t.QueueNames[0], nil)
		if err != nil {
			return nil, err
		}
		return azuresb.OpenSubscription(ctx, client, receiver, nil)
	}
	conn, err := amqp.Dial(t.BrokerURL)
	if err != nil {
		return nil, err
	}
	return rabbitpubsub.OpenSubscription(conn, t.QueueNames[0], &rabbitpubsub.SubscriptionOptions{PrefetchCount: new(t.prefetch())}), nil
}
