package worker_test

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/drover/drover/transport/memory"
	"github.com/drover/drover/worker"
)

func TestAnOutageDeadLettersNothing(t *testing.T) {
	for _, outage := range []time.Duration{20 * time.Second, time.Hour} {
		eachRetryMode(t, memory.Spec{ReceiveLimit: 5}, func(r *rig) {
			r.send(2000, "")
			r.start(worker.Consumer{}, func(context.Context, *worker.Message) error {
				time.Sleep(20 * time.Millisecond)
				if time.Since(r.began) < outage {
					return errBoom
				}
				return nil
			})
			r.pass(20 * time.Second)
			if calls := len(r.allRuns()); calls > 400 {
				r.Errorf("%d calls in 20s", calls)
			}
			r.pass(outage - 20*time.Second)
			r.takePeak()
			r.pass(10 * time.Second)
			if peak := r.takePeak(); peak != 16 {
				r.Errorf("10s after recovery, at most %d had run at once", peak)
			}
			r.awaitIdle(time.Minute)
			r.wantDead()
		})
	}
}

func TestTheBreakerGetsPastAStretchOfBadMessages(t *testing.T) {
	eachRetryMode(t, memory.Spec{}, func(r *rig) {
		r.send(200, "bad")
		r.send(200, "good")
		r.start(worker.Consumer{}, failBad)
		r.pass(30 * time.Second)
		if d := r.depth(); d.Ready+d.InFlight+d.Delayed+d.Dead != 200 {
			r.Errorf("after 30s the queue is %+v", d)
		}
		r.awaitIdle(2 * time.Minute)
		if dead := r.depth().Dead; dead != 200 {
			r.Errorf("%d dead letters", dead)
		}
	})
}

func TestQuickFailuresAmongSlowSuccessesLeaveTheBreakerShut(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		random := rand.New(rand.NewPCG(1, 2))
		for range 5000 {
			r.send(1, map[bool]string{true: "bad"}[random.IntN(20) == 0])
		}
		r.start(worker.Consumer{Concurrency: fixed(256)}, func(ctx context.Context, m *worker.Message) error {
			if err := failBad(ctx, m); err != nil {
				return err
			}
			return workFor(time.Second)(ctx, m)
		})
		r.awaitIdle(time.Minute)
		if n := r.logged("breaker open"); n != 0 {
			r.Errorf("it opened %d times", n)
		}
	})
}

func TestFailuresCountWhenTheBreakerIsOffOrExpired(t *testing.T) {
	for _, breaker := range []worker.Breaker{{Disabled: true}, {MaxOpen: time.Minute}} {
		simulate(t, memory.Spec{}, func(r *rig) {
			r.send(100, "")
			r.start(worker.Consumer{Breaker: breaker}, fail)
			if took := r.awaitIdle(3 * time.Minute); r.depth().Dead != 100 || took < breaker.MaxOpen {
				r.Errorf("%+v: after %v the queue is %+v", breaker, took, r.depth())
			}
		})
	}
}

func TestAFewBadMessagesDoNotHideAGoodOne(t *testing.T) {
	eachRetryMode(t, memory.Spec{}, func(r *rig) {
		r.send(12, "bad")
		r.start(worker.Consumer{}, failBad)
		r.pass(20 * time.Minute)
		r.send(1, "good")
		r.pass(6 * time.Second)
		r.wantAttempts("13", 1)
	})
}

func TestAnOldOutageDoesNotShortenANewOne(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		r.send(1, "")
		r.start(worker.Consumer{}, func(context.Context, *worker.Message) error {
			if len(r.allRuns()) == 2 {
				return worker.RetryAfter(errBoom, 7*time.Hour)
			}
			return worker.Unavailable(errBoom)
		})
		r.pass(8 * time.Hour)
		r.wantDead()
	})
}
