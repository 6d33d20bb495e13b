package servicebus

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/drover/drover/internal/testserver/busserver"
	"github.com/drover/drover/transport"
)

// BenchmarkDrain receives and acks a backlog with no handler, 64 at a time on each link.
func BenchmarkDrain(b *testing.B) {
	for _, rtt := range []time.Duration{0, 10 * time.Millisecond} {
		b.Run("rtt="+rtt.String(), func(b *testing.B) {
			r := newRig(b, busserver.Spec{})
			backlog := make([]transport.Message, b.N)
			for i := range backlog {
				backlog[i] = transport.Message{ID: strconv.Itoa(i), Body: make([]byte, 256)}
			}
			check(b, r.server.Send(r.name, backlog...))
			broker, proxy := r.proxy()
			q := r.openWith(broker, transport.Options{})
			proxy.SetLatency(rtt)
			ctx, stop := context.WithCancel(r.ctx)
			var left, receivers sync.WaitGroup
			left.Add(b.N)
			b.ResetTimer()
			for range q.info.MaxReceivers {
				receivers.Go(func() {
					for ctx.Err() == nil {
						deliveries, _ := q.Receive(ctx, 64)
						var acks sync.WaitGroup
						for _, d := range deliveries {
							acks.Go(func() {
								if d.Ack(r.ctx) == nil {
									left.Done()
								}
							})
						}
						acks.Wait()
					}
				})
			}
			left.Wait()
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "msg/s")
			b.StopTimer()
			stop()
			receivers.Wait()
		})
	}
}
