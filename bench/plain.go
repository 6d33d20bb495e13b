package main

import (
	"context"
	"errors"
	"net/http"
	"net/url"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"
)

// delivery is a message and the way to ack it.
type delivery struct {
	id   string
	body []byte
	ack  func() error
}

// runPlain is what a team writes with the SDK alone: a pool of goroutines fed
// by batched receives, each acking its own message.
func runPlain(ctx context.Context, t Trial, handle func(string, []byte)) error {
	guarded, err := t.guarded(ctx, handle)
	if err != nil {
		return err
	}
	if t.Broker == "classic" || t.Broker == "quorum" {
		return t.consumeAMQP(ctx, false, t.Slots, func(d *amqp.Delivery) error {
			return errors.Join(guarded(d.MessageId, d.Body), d.Ack(false))
		})
	}

	feed := t.feedFromSQS
	if t.Broker == "servicebus" {
		feed = t.feedFromServiceBus
	}
	deliveries := make(chan delivery, t.Slots)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return feed(ctx, deliveries) })
	group.Go(func() error {
		return inParallel(ctx, t.Slots, func(ctx context.Context) error {
			d, err := next(ctx, deliveries)
			if err != nil {
				return err
			}
			return errors.Join(guarded(d.id, d.body), d.ack())
		})
	})
	return group.Wait()
}

// runCeiling acks nothing: it is as fast as RabbitMQ can deliver.
func runCeiling(ctx context.Context, t Trial, handle func(string, []byte)) error {
	return t.consumeAMQP(ctx, true, 1, func(d *amqp.Delivery) error {
		handle(d.MessageId, d.Body)
		return nil
	})
}

func (t Trial) consumeAMQP(ctx context.Context, autoAck bool, slots int, handle func(*amqp.Delivery) error) error {
	conn, err := amqp.Dial(t.BrokerURL)
	if err != nil {
		return err
	}
	defer conn.Close()
	group, ctx := errgroup.WithContext(ctx)
	for _, queue := range t.QueueNames {
		ch, err := conn.Channel()
		if err != nil {
			return err
		}
		if err := ch.Qos(t.prefetch(), 0, false); err != nil {
			return err
		}
		deliveries, err := ch.Consume(queue, "", autoAck, false, false, false, nil)
		if err != nil {
			return err
		}
		for range slots {
			group.Go(func() error {
				for d := range deliveries {
					if err := handle(&d); err != nil {
						return err
					}
				}
				return nil
			})
		}
	}
	<-ctx.Done()
	return errors.Join(conn.Close(), group.Wait())
}

func (t Trial) sqsClient(ctx context.Context) (*sqs.Client, error) {
	broker, err := url.Parse(t.BrokerURL)
	if err != nil {
		return nil, err
	}
	pool := awshttp.NewBuildableClient().WithTransportOptions(func(pool *http.Transport) {
		pool.MaxIdleConns, pool.MaxIdleConnsPerHost = 1000, 1000
	})
	aws, err := config.LoadDefaultConfig(ctx, config.WithRegion(broker.Host), config.WithHTTPClient(pool),
		config.WithBaseEndpoint(broker.Query().Get("endpoint")))
	return sqs.NewFromConfig(aws), err
}

func (t Trial) feedFromSQS(ctx context.Context, to chan<- delivery) error {
	client, err := t.sqsClient(ctx)
	if err != nil {
		return err
	}
	queue := &t.QueueNames[0]
	return inParallel(ctx, max(t.Slots/8, 1), func(ctx context.Context) error {
		out, err := client.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{QueueUrl: queue, MaxNumberOfMessages: 10, WaitTimeSeconds: 10})
		if err != nil {
			return err
		}
		for _, m := range out.Messages {
			to <- delivery{*m.MessageId, []byte(*m.Body), func() error {
				_, err := client.DeleteMessage(ctx, &sqs.DeleteMessageInput{QueueUrl: queue, ReceiptHandle: m.ReceiptHandle})
				return err
			}}
		}
		return nil
	})
}

func (t Trial) feedFromServiceBus(ctx context.Context, to chan<- delivery) error {
	client, err := azservicebus.NewClientFromConnectionString(t.BrokerURL, nil)
	if err != nil {
		return err
	}
	receiver, err := client.NewReceiverForQueue(t.QueueNames[0], nil)
	if err != nil {
		return err
	}
	return inParallel(ctx, 1, func(ctx context.Context) error {
		messages, err := receiver.ReceiveMessages(ctx, 2*t.Slots, nil)
		for _, m := range messages {
			to <- delivery{m.MessageID, m.Body, func() error { return receiver.CompleteMessage(ctx, m, nil) }}
		}
		return err
	})
}

// inParallel has n goroutines repeat step until one fails or ctx ends.
func inParallel(ctx context.Context, n int, step func(context.Context) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for range n {
		group.Go(func() error {
			for ctx.Err() == nil {
				if err := step(ctx); err != nil && ctx.Err() == nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

func next(ctx context.Context, from <-chan delivery) (delivery, error) {
	select {
	case d := <-from:
		return d, nil
	case <-ctx.Done():
		return delivery{}, ctx.Err()
	}
}
