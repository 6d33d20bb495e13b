package servicebus

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver/busserver"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/worker"
)

// BenchmarkBacklog runs 64 handlers over a 10 ms round trip, and reports the
// rate once they are warm. Run it with -benchtime 1x.
func BenchmarkBacklog(b *testing.B) {
	const handlers, warmUp, span = 64, 8 * time.Second, 3 * time.Second
	for _, c := range []struct {
		work              time.Duration
		backlog, sessions int
	}{
		{5 * time.Millisecond, 160_000, 0},
		{20 * time.Millisecond, 40_000, 0},
		{100 * time.Millisecond, 10_000, 0},
		{100 * time.Millisecond, 20_000, 100},
		{100 * time.Millisecond, 6_000, 6_000},
	} {
		b.Run(fmt.Sprintf("work=%v/sessions=%d", c.work, c.sessions), func(b *testing.B) {
			r := newRig(b, busserver.Spec{Sessions: c.sessions > 0})
			defer func() { testkit.Must(b, r.server.Delete(r.name)) }()
			backlog, body := make([]transport.Message, c.backlog), make([]byte, 256)
			for i := range backlog {
				backlog[i] = transport.Message{ID: strconv.Itoa(i), Body: body, Group: strconv.Itoa(i % max(c.sessions, 1))}
			}
			testkit.Must(b, r.server.Send(r.name, backlog...))
			broker, proxy := r.proxy()
			proxy.SetLatency(10 * time.Millisecond)

			w, err := worker.New(worker.Config{Consumers: map[string]worker.Consumer{
				"bench": {Queue: r.name, Concurrency: worker.Concurrency{Min: handlers, Max: handlers}},
			}}, worker.WithBroker("bench", broker), worker.WithLogger(slog.New(slog.DiscardHandler)))
			testkit.Must(b, err)
			var handled atomic.Int64
			w.Handle("bench", func(context.Context, *worker.Message) error {
				time.Sleep(c.work)
				handled.Add(1)
				return nil
			})
			ctx, stop := context.WithCancel(r.ctx)
			go func() {
				defer stop()
				time.Sleep(warmUp)
				before, start := handled.Load(), time.Now()
				time.Sleep(span)
				rate := float64(handled.Load()-before) / time.Since(start).Seconds()
				b.ReportMetric(rate, "msg/s")
				b.ReportMetric(100*rate*c.work.Seconds()/handlers, "%limit")
				b.ReportMetric(float64(r.counts().Released), "released")
			}()
			testkit.Must(b, w.Run(ctx))
		})
	}
}
