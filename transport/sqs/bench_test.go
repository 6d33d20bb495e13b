package sqs_test

import (
	"bytes"
	"context"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver/sqsserver"
	"github.com/drover/drover/transport"
)

// BenchmarkDrain receives and acks a backlog of 256-byte messages over a 10 ms round trip.
func BenchmarkDrain(b *testing.B) {
	server := sqsserver.Shared(b)
	remote := server.TestQueue(b, sqsserver.Spec{})
	body := bytes.Repeat([]byte("x"), 256)
	testkit.Must(b, remote.Fill(b.N, func(int) transport.Message { return transport.Message{Body: body} }))
	broker, err := transport.FromURL(server.BrokerURL())
	testkit.Must(b, err)
	q, err := broker.Open(b.Context(), transport.Options{Queue: remote.URL})
	testkit.Must(b, err)
	defer q.Close(context.Background())
	remote.SetLatency(10 * time.Millisecond)
	remote.ResetStats()
	b.ReportAllocs()
	b.ResetTimer()

	var asked atomic.Int64
	var work errgroup.Group
	for range 32 {
		work.Go(func() error {
			for asked.Add(10)-10 < int64(b.N) {
				deliveries, err := q.Receive(b.Context(), 10)
				if err != nil {
					return err
				}
				for _, d := range deliveries {
					work.Go(func() error { return ack(d) })
				}
			}
			return nil
		})
	}
	testkit.Must(b, work.Wait())
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "messages/s")
	b.ReportMetric(float64(remote.Stats().Total())/float64(b.N), "requests/message")
}
