package sqs_test

import (
	"context"
	"sync"
	"testing"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver"
	"github.com/drover/drover/internal/testserver/sqsserver"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/sqs"
	"github.com/drover/drover/transport/transporttest"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	client := cloud
	if client == nil {
		client = sqsserver.Shared(t).Client()
	}
	var kinds sync.WaitGroup // they mostly wait, so they share one parallel slot
	for name, fifo := range map[string]bool{"standard": false, "fifo": true} {
		kinds.Go(func() { t.Run(name, func(t *testing.T) { transporttest.Run(t, target(client, fifo)) }) })
	}
	kinds.Wait()
}

func target(client *awssqs.Client, fifo bool) transporttest.Target {
	// This is the longest lease with polls of one second. They come out of the
	// lease, and the rest must last through the pauses of a busy machine.
	const lease = 5 * time.Second
	return transporttest.Target{
		Lease:   lease,
		Creates: !fifo, // a FIFO name cannot end in "-missing"
		NewQueue: func(t *testing.T) (transport.Broker, transport.Options) {
			url, deadURL, err := sqsserver.CreateQueue(client, testserver.Name(), sqsserver.Spec{Lease: lease, FIFO: fifo})
			testkit.Must(t, err)
			t.Cleanup(func() {
				for _, url := range []string{url, deadURL, url + "-missing", url + "-missing-dlq"} {
					_, _ = client.DeleteQueue(context.Background(), &awssqs.DeleteQueueInput{QueueUrl: &url}) // the last two may not exist
				}
			})
			return sqs.New(client), transport.Options{Queue: url}
		},
	}
}
