package scale_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/drover/drover/internal/scale"
)

func Example() {
	load := scale.Load{
		Backlog: 60_000, ArrivalRate: 200, HandlerTime: 100 * time.Millisecond, Concurrency: 16,
		FleetConcurrency: 50, TargetWait: 30 * time.Second,
	}
	for _, n := range []int{1, 2, 4, 8} {
		fmt.Println(n, load.Throughput(n), load.BacklogAfter(n, time.Minute))
	}
	fmt.Println(load.Workers())
	// Output:
	// 1 160 62400
	// 2 320 52800
	// 4 500 42000
	// 8 500 42000
	// 4 fleet_concurrency
}

func TestWorkers(t *testing.T) {
	type load = scale.Load
	// Unless a case says otherwise, a worker does 10 messages a second: 300 within the target.
	for name, c := range map[string]struct {
		change func(*load)
		want   int
		by     scale.Limit
	}{
		"idle":                  {func(*load) {}, 1, ""},
		"exactly enough":        {func(l *load) { l.Backlog = 900 }, 3, ""},
		"in flight counts":      {func(l *load) { l.Backlog, l.InFlight = 900, 1 }, 4, ""},
		"arrivals":              {func(l *load) { l.ArrivalRate = 45 }, 5, ""},
		"worker rate":           {func(l *load) { l.Backlog, l.WorkerRate = 900, 5 }, 6, ""},
		"max workers":           {func(l *load) { l.Backlog = math.MaxInt }, 50, scale.ByMaxWorkers},
		"fleet rate":            {func(l *load) { l.Backlog, l.FleetRate = 9000, 25 }, 3, scale.ByFleetRate},
		"fleet concurrency":     {func(l *load) { l.Backlog, l.FleetConcurrency = 9000, 40 }, 4, scale.ByFleetConcurrency},
		"cap that is not met":   {func(l *load) { l.Backlog, l.FleetConcurrency = 900, 30 }, 3, ""},
		"rate idles slots":      {func(l *load) { l.Backlog, l.FleetConcurrency, l.WorkerRate = 9000, 40, 5 }, 8, scale.ByFleetConcurrency},
		"slower than target":    {func(l *load) { l.Backlog, l.InFlight, l.HandlerTime = 5, 20, time.Hour }, 3, ""},
		"unknown time":          {func(l *load) { l.Backlog, l.HandlerTime = 25, 0 }, 3, ""},
		"unknown time, capped":  {func(l *load) { l.Backlog, l.HandlerTime, l.FleetRate = 9000, 0, 1 }, 3, scale.ByFleetRate},
		"nothing known but one": {func(l *load) { *l = load{Backlog: 7} }, 7, ""},
	} {
		l := load{HandlerTime: time.Second, Concurrency: 10, TargetWait: 30 * time.Second, MaxWorkers: 50}
		c.change(&l)
		if n, by := l.Workers(); n != c.want || by != c.by {
			t.Errorf("%s: got %d %q, want %d %q", name, n, by, c.want, c.by)
		}
	}
}

func TestWait(t *testing.T) {
	for _, c := range []struct {
		load  scale.Load
		wait  time.Duration
		known bool
	}{
		{scale.Load{}, 0, true},
		{scale.Load{Backlog: 120}, 0, false},
		{scale.Load{Backlog: 120, Concurrency: 2, HandlerTime: 100 * time.Millisecond}, 3 * time.Second, true},
		{scale.Load{Backlog: math.MaxInt, HandlerTime: time.Hour}, math.MaxInt64, true},
	} {
		if wait, known := c.load.Wait(2); wait != c.wait || known != c.known {
			t.Errorf("%+v: got %v %t, want %v %t", c.load, wait, known, c.wait, c.known)
		}
	}
}

func TestWorkersAgreesWithThroughput(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	maybe := func(n int) int { return random.IntN(2) * random.IntN(n) }
	for range 5000 {
		l := scale.Load{
			Backlog: maybe(100_000), InFlight: maybe(500), ArrivalRate: float64(maybe(1000)),
			HandlerTime: time.Duration(1+random.IntN(5000)) * time.Millisecond, Concurrency: 1 + random.IntN(64),
			WorkerRate: float64(maybe(200)), FleetRate: float64(maybe(2000)), FleetConcurrency: maybe(500),
			TargetWait: 30 * time.Second,
		}
		n, by := l.Workers()
		if l.Throughput(n) <= l.Throughput(n-1) {
			t.Fatalf("%+v: worker %d adds nothing", l, n)
		}
		wait, _ := l.Wait(n)
		enough := wait <= l.TargetWait && l.Throughput(n) >= l.ArrivalRate-1e-6
		plateau := l.Throughput(n+1) <= l.Throughput(n)+1e-6
		if !plateau && (!enough || by != scale.Unlimited) {
			t.Fatalf("%+v: stopped at %d (%q) though more would help", l, n, by)
		}
	}
}
