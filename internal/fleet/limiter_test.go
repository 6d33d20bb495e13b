package fleet_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/drover/drover/internal/fleet"
)

const ms = time.Millisecond

func TestRate(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.rate = 300
		r.joinThree(16, 5*ms)
		r.awaitStart()
		r.reach("three processes", 3*time.Second, usage{rate: 285})
		r.processes[0].kill()
		r.reach("one killed", 3*time.Second, usage{rate: 285})
		r.crash()
		r.await("the outage to be reported", func() bool { return r.processes[1].Err() != nil })
		r.boot()
		r.await("the outage to end", func() bool { return r.processes[1].Err() == nil })
		time.Sleep(fleet.RateRecovery)
		r.reach("store restarted", 2*time.Second, usage{rate: 285})
		r.noWindowAbove(330, time.Second)
	})
}

func TestConcurrency(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.concurrency = 10
		r.joinThree(16, 20*ms)
		r.awaitStart()
		r.reach("three processes", 2*time.Second, usage{slots: 9})
		r.processes[0].kill()
		time.Sleep(fleet.LeaseTTL)
		r.reach("one killed", 2*time.Second, usage{slots: 9})
		r.neverAbove(10)
	})
}

// The first process's handlers outlast its lease, and the restart.
func TestRestartRespectsRunningHandlers(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.concurrency = 10
		slow := r.join(4, 9*time.Second)
		r.join(16, 20*ms)
		r.await("all slots to fill", func() bool { r.mu.Lock(); defer r.mu.Unlock(); return r.running == 10 })
		r.crash()
		time.Sleep(fleet.Trust + 200*ms)
		if got := r.measure(300 * ms); got.rate > 0 {
			r.Errorf("%v starts a second on an expired lease", got.rate)
		}
		r.boot()
		slow.cut.Store(true)
		time.Sleep(time.Second)
		slow.cut.Store(false)
		time.Sleep(fleet.Recovery - 500*ms)
		r.reach("store restarted", time.Second, usage{slots: 4})
		r.neverAbove(10)
	})
}

func TestLongOutageRespectsRunningHandlers(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.concurrency = 10
		r.join(4, time.Hour)
		fast := r.join(16, 20*ms)
		time.Sleep(10 * time.Second)
		r.cut(true)
		time.Sleep(time.Minute)
		if err := fast.Err(); !errors.Is(err, errDown) {
			r.Errorf("Err() = %v in an outage", err)
		}
		fast.cut.Store(false)
		time.Sleep(2 * time.Second)
		r.cut(false)
		time.Sleep(2 * time.Second)
		r.reach("store back", time.Second, usage{slots: 5.5})
		r.neverAbove(10)
	})
}

func TestRateOnSlowNetworksAndLargeFleets(t *testing.T) {
	for _, roundTrip := range []time.Duration{ms, 20 * ms, 150 * ms} {
		for _, processes := range []int{1, 3, 30} {
			t.Run(fmt.Sprint(roundTrip, "/", processes), func(t *testing.T) {
				inVirtualTime(t, func(r *rig) {
					r.rate, r.roundTrip = 300, roundTrip
					for range processes {
						r.join(16, 5*ms)
					}
					time.Sleep(10 * time.Second)
					r.reach("steady", 10*time.Second, usage{rate: 285})
					r.noWindowAbove(330, time.Second)
				})
			})
		}
	}
}

func TestSlowRate(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.rate = 30.0 / 60
		r.joinThree(4, 5*ms)
		r.reach("30/m", 5*time.Minute, usage{rate: 0.49})
		r.noWindowAbove(31, time.Minute)
		r.noWindowAbove(1, 1900*ms)
		for i, p := range r.processes {
			if n := p.handled.Load(); n < 45 {
				r.Errorf("process %d handled %d of 150", i, n)
			}
		}
	})
}

func TestBothLimits(t *testing.T) {
	for work, want := range map[time.Duration]usage{5 * ms: {rate: 285}, 100 * ms: {slots: 9}} {
		inVirtualTime(t, func(r *rig) {
			r.rate, r.concurrency = 300, 10
			r.joinThree(16, work)
			r.awaitStart()
			r.reach(work.String(), 10*time.Second, want)
			r.neverAbove(10)
			r.noWindowAbove(330, time.Second)
		})
	}
}

func TestLateJoinerGetsItsShare(t *testing.T) {
	for _, limits := range []usage{{rate: 300}, {slots: 10}} {
		inVirtualTime(t, func(r *rig) {
			r.rate, r.concurrency = limits.rate, int(limits.slots)
			early := r.join(64, 20*ms)
			time.Sleep(10 * time.Second)
			before := early.handled.Load()
			late := r.join(16, 20*ms)
			time.Sleep(3 * time.Second)
			if got, other := late.handled.Load(), early.handled.Load()-before; got < other*8/10 {
				r.Errorf("under %+v the late process handled %d and the early one %d", limits, got, other)
			}
		})
	}
}

func TestMoreProcessesThanSlotsTakeTurns(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.concurrency = 2
		r.joinThree(4, 20*ms)
		r.awaitStart()
		r.neverAbove(2)
	})
}

func TestUnusedSlotsReturnAtOnce(t *testing.T) {
	for name, end := range map[string]func(*process){"idle": func(p *process) { p.drain() }, "stopped": func(p *process) { p.stop() }} {
		inVirtualTime(t, func(r *rig) {
			r.rate, r.concurrency = 10_000, 10
			quiet := r.join(16, 20*ms)
			r.join(16, 20*ms)
			time.Sleep(5 * time.Second)
			end(quiet)
			time.Sleep(time.Second)
			calls := quiet.calls.Load()
			r.reach(name, 10*time.Second, usage{slots: 9.9})
			if n := quiet.calls.Load() - calls; n > 0 {
				r.Errorf("%s process made %d calls", name, n)
			}
		})
	}
}

func TestLimitsThatDoNotBind(t *testing.T) {
	for _, rate := range []float64{80_000, 1e6} {
		inVirtualTime(t, func(r *rig) {
			r.rate, r.concurrency = rate, 1000
			p := r.join(60, ms)
			time.Sleep(fleet.Recovery + time.Second)
			calls := p.calls.Load()
			r.reach("60,000/s offered", time.Second, usage{rate: 59_000})
			if n := p.calls.Load() - calls; n > 60 {
				r.Errorf("%d calls in a second", n)
			}
		})
	}
}

func TestSetWhileRunning(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.joinThree(8, 20*ms)
		r.reach("no limits", time.Second, usage{slots: 23})
		if n := r.processes[0].calls.Load(); n > 0 {
			r.Errorf("%d calls with no limits set", n)
		}
		for _, step := range []struct{ set, want usage }{
			{usage{rate: 1.0 / 3600}, usage{}},
			{usage{rate: 200}, usage{200, 4}},
			{usage{rate: 50}, usage{50, 1}},
			{usage{slots: 12}, usage{600, 12}},
			{usage{slots: 3}, usage{150, 3}},
			{usage{}, usage{1200, 24}},
		} {
			for _, p := range r.processes {
				p.Set(step.set.rate, int(step.set.slots))
				time.Sleep(100 * ms)
			}
			time.Sleep(time.Second)
			if got := r.measure(5 * time.Second); got.rate < 0.95*step.want.rate || got.rate > 1.02*step.want.rate {
				r.Errorf("under %+v got %+v, want %+v", step.set, got, step.want)
			}
		}
	})
}

func TestCancelledAcquireHoldsNothing(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.concurrency = 1
		p := r.join(0, 0)
		if err := p.Acquire(r.Context()); err != nil {
			r.Fatal(err)
		}
		// Each wait ends at the very moment that the slot comes free.
		for range 100 {
			ctx, cancel := context.WithTimeout(r.Context(), time.Second)
			time.AfterFunc(time.Second, p.Release)
			err := p.Acquire(ctx)
			cancel()
			if err != nil {
				ctx, cancel = context.WithTimeout(r.Context(), time.Second)
				err = p.Acquire(ctx)
				cancel()
			}
			if err != nil {
				r.Fatal("the slot was lost: ", err)
			}
		}
	})
}

func BenchmarkAcquire(b *testing.B) {
	for name, limits := range map[string]usage{"no limits": {}, "not binding": {1e9, 1000}} {
		b.Run(name, func(b *testing.B) {
			l := fleet.New(&fakeStore{members: map[string]fakeMember{}}, "payments", slog.Default())
			l.Set(limits.rate, int(limits.slots))
			go l.Run(b.Context())
			for b.Loop() {
				if err := l.Acquire(b.Context()); err != nil {
					b.Fatal(err)
				}
				l.Release()
			}
		})
	}
}
