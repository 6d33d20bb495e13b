package worker_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/drover/drover/transport/memory"
	"github.com/drover/drover/worker"
)

func TestConcurrencyFollowsTheFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "drover.yaml")
	simulate(t, memory.Spec{}, func(r *rig) {
		write := func(concurrency int) {
			text := fmt.Appendf(nil, "consumers:\n  c:\n    queue: q\n    concurrency: %d\n", concurrency)
			if err := os.WriteFile(path, text, 0o600); err != nil {
				r.Fatal(err)
			}
		}
		write(16)
		w, err := worker.Load(path, worker.WithBroker("c", r.broker), worker.WithMiddleware(r.record(1)),
			worker.WithLogger(slog.New(slog.NewTextHandler(r, nil))))
		if err != nil {
			r.Fatal(err)
		}
		w.Handle("c", workFor(50*time.Millisecond))
		r.send(20_000, "")
		ctx, cancel := context.WithCancel(r.Context())
		result := make(chan error)
		go func() { result <- w.Run(ctx) }()

		for _, step := range [][2]int{{16, 16}, {4, 4}, {48, 48}, {-3, 48}} {
			write(step[0])
			r.pass(2 * time.Second)
			r.takePeak()
			if r.pass(time.Second); r.takePeak() != step[1] {
				r.Errorf("2s after concurrency became %d, it was not %d", step[0], step[1])
			}
		}
		cancel()
		if err := <-result; err != nil {
			r.Error(err)
		}
		if r.logged("config changed") != 2 || r.logged("config not reloaded") != 1 || r.logged("attempt failed") != 0 {
			r.Errorf("the log is:\n%s", r.log.String())
		}
		r.wantRuns(20_000 - r.depth().Ready)
	})
}

func TestRateAndPauseApplyLive(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		r.send(5000, "")
		w := r.start(worker.Consumer{Rate: 1.0 / 3600}, succeed)
		for _, step := range []struct {
			next        worker.Consumer
			rate, holds int
		}{
			{worker.Consumer{Rate: 200}, 200, 50},
			{worker.Consumer{Rate: 200, Paused: true}, 0, 0},
			{worker.Consumer{Rate: 2}, 2, 3},
		} {
			r.pass(time.Second)
			if err := w.Update(configOf(step.next)); err != nil {
				r.Fatal(err)
			}
			r.pass(time.Second)
			before := len(r.allRuns())
			r.pass(5 * time.Second)
			if got := len(r.allRuns()) - before; got < 5*step.rate-1 || got > 5*step.rate+1 || r.depth().InFlight > step.holds {
				r.Errorf("at %d/s, %d ran in 5s and %d are held", step.rate, got, r.depth().InFlight)
			}
		}
	})
}

func TestAChangeThatNeedsARestartSaysSo(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		w := r.start(worker.Consumer{}, succeed)
		err := w.Update(configOf(worker.Consumer{DeadLetter: "other"}))
		if err == nil || !strings.Contains(err.Error(), "restart") || !strings.Contains(err.Error(), "dead_letter") {
			r.Errorf("got %v", err)
		}
	})
}

func TestConcurrencyAdaptsToTheDownstream(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		const unloaded = 100 * time.Millisecond
		var capacity, inside, calls, spent atomic.Int64
		capacity.Store(20)
		r.send(60_000, "")
		r.start(worker.Consumer{Concurrency: worker.Concurrency{Min: 4, Max: 256}}, func(context.Context, *worker.Message) error {
			defer inside.Add(-1)
			took := max(unloaded, unloaded*time.Duration(inside.Add(1))/time.Duration(capacity.Load()))
			time.Sleep(took)
			calls.Add(1)
			spent.Add(int64(took))
			return nil
		})
		for _, n := range []int64{20, 100, 10} {
			capacity.Store(n)
			r.pass(30 * time.Second)
			calls.Store(0)
			spent.Store(0)
			r.pass(10 * time.Second)
			share, latency := float64(calls.Load())/float64(n*100), time.Duration(spent.Load()/calls.Load())
			r.Logf("capacity %d: %.0f%% of the best throughput at %v", n, 100*share, latency)
			if share < 0.9 || latency > 2*unloaded {
				r.Fail()
			}
		}
	})
}
