package worker_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/memory"
	"github.com/drover/drover/worker"
)

// eachOrder runs a test with an order key, and with the broker's own groups.
func eachOrder(t *testing.T, test func(r *rig, c worker.Consumer)) {
	t.Helper()
	t.Run("key", func(t *testing.T) {
		simulate(t, memory.Spec{}, func(r *rig) { test(r, worker.Consumer{Order: worker.Order{Key: "header.key"}}) })
	})
	t.Run("groups", func(t *testing.T) {
		simulate(t, memory.Spec{Grouped: true, Retry: memory.RetryInPlace}, func(r *rig) { test(r, worker.Consumer{}) })
	})
}

func (r *rig) sendKeyed(key string, seq int) {
	r.broker.Send("q", transport.Message{
		ID: key + strconv.Itoa(seq), Body: []byte(strconv.Itoa(seq)), Group: key, Headers: map[string]string{"key": key},
	})
}

func TestAFailureKeepsOrder(t *testing.T) {
	for failures, want := range map[int]string{
		2:  "[a1:1 a2:1 a2:2 a2:3 a3:1 a4:1]",
		99: "[a1:1 a2:1 a2:2 a2:3 a2:4 a2:5 a3:1 a4:1]",
	} {
		eachOrder(t, func(r *rig, c worker.Consumer) {
			for seq := range 4 {
				r.sendKeyed("a", seq+1)
			}
			r.start(c, func(_ context.Context, m *worker.Message) error {
				if m.ID == "a2" && m.Attempt <= failures {
					return errBoom
				}
				return nil
			})
			r.awaitIdle(time.Minute)
			var got []string
			for _, one := range r.allRuns() {
				got = append(got, fmt.Sprint(one.id, ":", one.attempt))
			}
			if fmt.Sprint(got) != want {
				r.Errorf("ran %v, want %v", got, want)
			}
		})
	}
}

func TestKeysRunInParallelEachInOrder(t *testing.T) {
	eachOrder(t, func(r *rig, c worker.Consumer) {
		for seq := range 30 {
			for key := range 20 {
				r.sendKeyed(string(rune('a'+key)), seq)
			}
		}
		var mu sync.Mutex
		random, done := rand.New(rand.NewPCG(3, 4)), map[string][]int{}
		handler := func(_ context.Context, m *worker.Message) error {
			mu.Lock()
			took, fails := time.Duration(random.IntN(50))*time.Millisecond, random.IntN(20) == 0
			mu.Unlock()
			if time.Sleep(took); fails {
				return errBoom
			}
			mu.Lock()
			defer mu.Unlock()
			seq, _ := strconv.Atoi(string(m.Body))
			done[m.Header("key")] = append(done[m.Header("key")], seq)
			return nil
		}
		first := r.start(c, handler)
		r.pass(500 * time.Millisecond)
		if peak := r.takePeak(); peak != 16 {
			r.Errorf("at most %d ran at once", peak)
		}
		r.start(c, handler)
		first.stop()
		r.awaitIdle(2 * time.Minute)
		for key, seqs := range done {
			if len(seqs) != 30 || !slices.IsSorted(seqs) {
				r.Errorf("key %s ran %v", key, seqs)
			}
		}
	})
}

func TestAStuckKeyStallsNoOther(t *testing.T) {
	eachOrder(t, func(r *rig, c worker.Consumer) {
		for seq := range 900 {
			r.sendKeyed("stuck", seq)
		}
		for seq := range 100 {
			r.sendKeyed("free", seq)
		}
		c.Concurrency = fixed(1)
		r.start(c, func(_ context.Context, m *worker.Message) error {
			if m.Header("key") == "stuck" {
				return worker.RetryAfter(errBoom, time.Hour)
			}
			return nil
		})
		r.pass(time.Second)
		r.wantRuns(101)
	})
}

func TestAMillionKeysLeaveNoMemory(t *testing.T) {
	if testing.Short() {
		t.Skip("a million messages")
	}
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	broker := memory.New()
	w, err := worker.New(configOf(worker.Consumer{}), worker.WithBroker("c", broker))
	if err != nil {
		t.Fatal(err)
	}
	var pending sync.WaitGroup
	var keys atomic.Int64
	w.Handle("c", func(context.Context, *worker.Message) error { pending.Done(); return nil },
		worker.OrderKey(func(*worker.Message) (string, error) { return strconv.FormatInt(keys.Add(1), 10), nil }))
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error)
	go func() { result <- w.Run(ctx) }()

	var warm int64
	for round := range 100 {
		pending.Add(10_000)
		broker.Send("q", make([]transport.Message, 10_000)...)
		if pending.Wait(); round == 4 {
			warm = heap()
		}
	}
	if grown := heap() - warm; grown > 8<<20 {
		t.Errorf("the heap grew by %d bytes", grown)
	}
	cancel()
	if err := <-result; err != nil {
		t.Error(err)
	}
}

func TestAKeyThatFailsAfterAPauseStallsNoOther(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		c := worker.Consumer{Order: worker.Order{Key: "header.key"}}
		r.sendKeyed("a", 1)
		r.sendKeyed("a", 2)
		w := r.start(c, func(_ context.Context, m *worker.Message) error {
			if time.Sleep(5 * time.Second); m.ID == "a1" {
				return worker.Unavailable(errBoom)
			}
			return nil
		})
		for _, c.Paused = range []bool{true, false} {
			r.pass(time.Second)
			if err := w.Update(configOf(c)); err != nil {
				r.Fatal(err)
			}
		}
		r.sendKeyed("b", 1)
		r.pass(10 * time.Second)
		r.wantAttempts("b1", 1)
		r.wantAttempts("a2")
	})
}

func TestAnOrderedQueueOutlastsTheLongestOutage(t *testing.T) {
	simulate(t, memory.Spec{ReceiveLimit: 20}, func(r *rig) {
		r.sendKeyed("a", 1)
		r.sendKeyed("a", 2)
		var ceiling atomic.Pointer[time.Time]
		r.start(worker.Consumer{Order: worker.Order{Key: "header.key"}}, func(_ context.Context, m *worker.Message) error {
			if time.Since(r.began) < 345*time.Minute {
				return worker.Unavailable(errBoom)
			}
			if left := time.Until(*ceiling.Load()); m.ID == "a2" && left < 15*time.Minute {
				r.Errorf("it started with %v left", left)
			}
			return nil
		}, worker.WithBroker("c", altered{Broker: r.broker, delivery: func(d *transport.Delivery) {
			d.Ceiling = time.Now().Add(30 * time.Minute)
			ceiling.Store(&d.Ceiling)
		}}))
		r.pass(346 * time.Minute)
		r.awaitIdle(time.Minute)
		r.wantDead()
	})
}

type noDeadLetter struct{ transport.Receipt }

func (noDeadLetter) DeadLetter(context.Context, transport.Failure) error {
	return errors.ErrUnsupported
}

func TestAGroupGoesOnWhenItsHeadIsLeftToTheBroker(t *testing.T) {
	simulate(t, memory.Spec{Grouped: true, Retry: memory.RetryInPlace, ReceiveLimit: 5}, func(r *rig) {
		r.send(1, "bad")
		r.send(4, "good")
		r.start(worker.Consumer{}, failBad, worker.WithBroker("c", altered{Broker: r.broker, delivery: func(d *transport.Delivery) {
			d.Receipt = noDeadLetter{d.Receipt}
		}}))
		r.pass(40 * time.Minute)
		if dead := r.broker.DeadLetters("q"); len(dead) != 1 || dead[0].ID != "1" {
			r.Errorf("dead letters: %+v", dead)
		}
	})
}

// deleting is a broker that deletes a message after 20 receives, as a quorum queue does.
type deleting struct {
	transport.Broker
	transport.Queue
}

func (d deleting) Open(ctx context.Context, opts transport.Options) (q transport.Queue, err error) {
	d.Queue, err = d.Broker.Open(ctx, opts)
	return d, err
}

func (d deleting) Info() transport.Info {
	info := d.Queue.Info()
	info.ReceiveLimit, info.DeletesAtLimit = 20, true
	return info
}

func TestOnlyTheMessageThatHoldsUpItsKeyMeetsTheDeliveryLimit(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		for seq := range 3 {
			r.sendKeyed("a", seq+1)
		}
		for range 18 {
			w := r.start(worker.Consumer{Order: worker.Order{Key: "header.key"}}, func(_ context.Context, m *worker.Message) error {
				if m.ID == "a1" {
					return worker.Unavailable(errBoom)
				}
				return nil
			}, worker.WithBroker("c", deleting{Broker: r.broker}))
			r.pass(time.Minute)
			w.stop()
		}
		r.wantDead("a1 delivery_limit")
		r.wantAttempts("a3", 1)
	})
}
