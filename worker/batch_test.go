package worker_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/drover/drover/idempotency/memstore"
	"github.com/drover/drover/transport/memory"
	"github.com/drover/drover/worker"
)

// startBatches returns a func that lists the sizes of the batches so far.
func (r *rig) startBatches(c worker.Consumer, limits worker.Batch, h worker.BatchHandler) (started, func() []int) {
	var mu sync.Mutex
	var sizes []int
	w := r.startWith(c, func(w *worker.Worker) {
		w.HandleBatch("c", limits, func(ctx context.Context, batch []*worker.Message) []error {
			mu.Lock()
			sizes = append(sizes, len(batch))
			mu.Unlock()
			return h(ctx, batch)
		})
	})
	return w, func() []int {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(sizes)
	}
}

func TestABatchEndsAtItsSizeBytesOrWait(t *testing.T) {
	for _, c := range []struct {
		body string
		want []int
	}{{"x", []int{10, 10, 5}}, {strings.Repeat("x", 110), []int{9, 9, 7}}} {
		simulate(t, memory.Spec{}, func(r *rig) {
			r.send(25, c.body)
			_, sizes := r.startBatches(worker.Consumer{}, worker.Batch{Size: 10, Bytes: 1000, Wait: time.Minute},
				func(context.Context, []*worker.Message) []error { return nil })
			if took := r.awaitIdle(2 * time.Minute); took < time.Minute || !slices.Equal(sizes(), c.want) {
				r.Errorf("batches of %v in %v, want %v", sizes(), took, c.want)
			}
		})
	}
}

func TestABadMessageDoesNotFailItsNeighbours(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		r.store = memstore.New()
		for _, body := range []string{"good", "bad", "good", "panic", "good"} {
			r.send(1, body)
		}
		r.sendFirst("good")
		r.startBatches(worker.Consumer{Retry: worker.Retry{MaxAttempts: 2}}, worker.Batch{},
			func(ctx context.Context, batch []*worker.Message) (results []error) {
				for _, m := range batch {
					if string(m.Body) == "panic" {
						panic("oh no")
					}
					results = append(results, failBad(ctx, m))
				}
				return results
			})
		r.awaitIdle(time.Minute)
		r.wantDead("2 exhausted", "4 exhausted")
		r.wantRuns(3 + 2*2)
	})
}

func TestTooFewResultsFailTheBatch(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		r.send(2, "")
		r.startBatches(worker.Consumer{Retry: worker.Retry{MaxAttempts: 1}}, worker.Batch{},
			func(context.Context, []*worker.Message) []error { return []error{nil} })
		r.awaitIdle(time.Minute)
		r.wantDead("1 exhausted", "2 exhausted")
	})
}

func TestConcurrencyAndDrainApplyToWholeBatches(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		r.send(45, "")
		w, sizes := r.startBatches(worker.Consumer{Concurrency: fixed(2)}, worker.Batch{Size: 10, Wait: time.Hour},
			func(ctx context.Context, _ []*worker.Message) []error {
				if err := workFor(time.Second)(ctx, nil); err != nil {
					r.Errorf("cancelled: %v", err)
				}
				return nil
			})
		r.pass(500 * time.Millisecond)
		if got := sizes(); !slices.Equal(got, []int{10, 10}) {
			r.Errorf("running batches of %v", got)
		}
		r.pass(2 * time.Second)
		w.stop()
		if d := r.depth(); d.Ready != 5 || time.Since(r.began) > 3*time.Second {
			r.Errorf("at %v the queue is %+v", time.Since(r.began), d)
		}
	})
}

func TestATimeoutInMiddlewareFailsTheBatch(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		r.send(1, "")
		r.startWith(worker.Consumer{}, func(w *worker.Worker) {
			w.HandleBatch("c", worker.Batch{}, func(ctx context.Context, _ []*worker.Message) []error {
				return []error{workFor(time.Hour)(ctx, nil)}
			})
		}, worker.WithMiddleware(func(next worker.Handler) worker.Handler {
			return func(ctx context.Context, m *worker.Message) error {
				ctx, cancel := context.WithTimeout(ctx, time.Second)
				defer cancel()
				return next(ctx, m)
			}
		}))
		r.awaitIdle(time.Minute)
		r.wantDead("1 exhausted")
	})
}

func TestNoRerunAfterAPanicStartsWithoutItsLease(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		r.send(3, "")
		r.startBatches(worker.Consumer{}, worker.Batch{Size: 3}, func(ctx context.Context, batch []*worker.Message) []error {
			if len(batch) > 1 {
				panic("oh no")
			}
			if ctx.Err() != nil {
				r.Errorf("message %s started after its lease was lost", batch[0].ID)
			}
			time.Sleep(time.Second)
			return nil
		})
		r.pass(600 * time.Millisecond)
		r.broker.Revoke("q")
		r.awaitIdle(time.Minute)
	})
}
