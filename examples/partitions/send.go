package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/worker"
)

const accounts = 20

// send is the producer. All that Drover needs of it is that an account always
// goes to the same queue. RabbitMQ's consistent-hash exchange does that too.
func send(ctx context.Context, config worker.Config, entries int) error {
	partitions := slices.Sorted(maps.Keys(config.Consumers))
	url := config.Consumers[partitions[0]].Broker
	if _, err := amqp.ParseURI(url); err != nil {
		return errors.New("the broker is not an AMQP URL with one host") // err would quote the password
	}
	conn, err := amqp.Dial(url)
	if err != nil {
		return err
	}
	defer conn.Close()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	if err := ch.Confirm(false); err != nil {
		return err
	}
	unrouted := ch.NotifyReturn(make(chan amqp.Return, 1))

	for i := range entries * accounts {
		e := entry{Account: fmt.Sprint("account-", i%accounts), Sequence: 1 + i/accounts}
		partition := partitions[crc32.ChecksumIEEE([]byte(e.Account))%uint32(len(partitions))]
		queue := config.Consumers[partition].Queue

		body, _ := json.Marshal(e) // cannot fail for this type
		confirm, err := ch.PublishWithDeferredConfirmWithContext(ctx, "", queue, true, false,
			amqp.Publishing{Body: body, DeliveryMode: amqp.Persistent})
		if err != nil {
			return err
		}
		if !confirm.Wait() || len(unrouted) > 0 {
			return fmt.Errorf("%s did not take an entry; start the workers first, to create it", queue)
		}
	}
	return nil
}
