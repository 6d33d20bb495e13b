package worker_test

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/memory"
	"github.com/drover/drover/worker"
)

type measuredQueue struct {
	transport.Queue
	measure func(context.Context) (transport.Depth, error)
}

func (q measuredQueue) Depth(ctx context.Context) (transport.Depth, error) { return q.measure(ctx) }

// measuredBy replaces the depth that the broker gives.
func (r *rig) measuredBy(measure func(context.Context) (transport.Depth, error)) worker.Option {
	return worker.WithBroker("c", opensBy(func(ctx context.Context, o transport.Options) (transport.Queue, error) {
		queue, err := r.broker.Open(ctx, o)
		return measuredQueue{queue, measure}, err
	}))
}

func (r *rig) reporting(ready, inFlight int) worker.Option {
	return r.measuredBy(func(context.Context) (transport.Depth, error) {
		return transport.Depth{Ready: ready, InFlight: inFlight}, nil
	})
}

func (r *rig) wantScale(w started, fields string) {
	r.Helper()
	if _, body := fetch(w.Worker, "/scale"); !strings.Contains(body, fields) {
		r.Errorf("/scale gave %s, want %s in it", body, fields)
	}
}

func TestScaleSignal(t *testing.T) {
	for name, c := range map[string]struct {
		settings worker.Consumer
		want     string
	}{
		"unlimited": {worker.Consumer{},
			`{"consumers":{"c":{"backlog":3600,"in_flight":16,"rate_per_worker":40,"expected_wait_seconds":90,"workers":4}}}`},
		"capped":    {worker.Consumer{Scale: worker.Scale{MaxWorkers: 2}}, `"workers":2,"limited_by":"max_workers"`},
		"rate":      {worker.Consumer{Rate: 10}, `"rate_per_worker":10,"expected_wait_seconds":360,"workers":13}`},
		"adaptive":  {worker.Consumer{Concurrency: worker.Concurrency{Min: 4, Max: 256}}, `"rate_per_worker":10,`},
		"paused":    {worker.Consumer{Paused: true}, `"rate_per_worker":null,"expected_wait_seconds":null,"workers":1,"limited_by":"paused"`},
		"exclusive": {worker.Consumer{Order: worker.Order{Key: "body.k"}}, `"workers":1,"limited_by":"order"`},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, memory.Spec{}, func(r *rig) {
				r.send(1, `{"k":1}`)
				w := r.start(c.settings, workFor(400*time.Millisecond), r.reporting(3600, 16))
				r.pass(time.Minute)
				r.wantScale(w, c.want)
			})
		})
	}
}

func TestScaleCountsEveryMessageOfABatch(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		r.send(2000, "")
		w := r.startWith(worker.Consumer{Concurrency: fixed(2)}, func(w *worker.Worker) {
			w.HandleBatch("c", worker.Batch{Size: 10}, func(context.Context, []*worker.Message) []error {
				time.Sleep(time.Second)
				return nil
			})
		})
		r.pass(time.Minute)
		_, body := fetch(w.Worker, "/scale")
		if !strings.Contains(body, `"rate_per_worker":20`) && !strings.Contains(body, `"rate_per_worker":19.`) {
			r.Errorf("/scale gave %s for 20 messages a second", body)
		}
	})
}

func TestOpenBreakerStaysReadyAndAsksForOneWorker(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		r.send(500, "")
		w := r.start(worker.Consumer{}, fail)
		r.pass(5 * time.Second)
		r.wantScale(w, `"workers":1,"limited_by":"breaker"`)
		r.wantPage(w, "/readyz", 200, "c: ready")
		r.wantMetrics(w, map[string]string{"drover_breaker_open": "1"})
	})
}

func TestScaleFallsBackOnWhatThisWorkerHolds(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		r.send(3, "")
		w := r.start(worker.Consumer{}, workFor(20*time.Second), r.reporting(0, transport.Unknown))
		r.pass(5 * time.Second)
		r.wantScale(w, `"backlog":0,"in_flight":3,`)
	})
}

func TestDepthIsSharedBoundedAndNeverGuessed(t *testing.T) {
	const unknown = `"backlog":null,"in_flight":0,"rate_per_worker":null,"expected_wait_seconds":null,"workers":null}`
	simulate(t, memory.Spec{}, func(r *rig) {
		var calls atomic.Int64
		w := r.start(worker.Consumer{}, succeed, r.measuredBy(func(ctx context.Context) (transport.Depth, error) {
			switch calls.Add(1) {
			case 1:
				time.Sleep(time.Second)
				return transport.Depth{Ready: 7}, nil
			case 2:
				return transport.Depth{}, errBoom
			}
			<-ctx.Done()
			return transport.Depth{}, ctx.Err()
		}))
		r.pass(time.Minute)

		var callers sync.WaitGroup
		for range 10 {
			callers.Go(func() { r.wantScale(w, `"backlog":7`) })
		}
		callers.Wait()
		r.wantMetrics(w, map[string]string{"drover_backlog": "7"})

		r.pass(10 * time.Second)
		r.wantScale(w, unknown)
		r.wantMetrics(w, map[string]string{"drover_backlog": "", "drover_dead_letter_depth": "", "drover_ready": "1"})

		r.pass(10 * time.Second)
		asked := time.Now()
		r.wantScale(w, unknown)
		r.wantScale(w, unknown)
		if waited := time.Since(asked); waited != 2*time.Second || calls.Load() != 3 {
			r.Errorf("callers waited %v on a silent broker, which had %d calls; want 2s and 3", waited, calls.Load())
		}
	})
}
