package fleet_test

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/drover/drover/idempotency/redisstore"
	"github.com/drover/drover/internal/fleet"
	"github.com/drover/drover/internal/testserver/redisserver"
)

func TestMain(m *testing.M) {
	// go-redis's redial loop outlives Close by up to a second.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"))
}

// rig is a fleet of processes that records what their handlers do.
type rig struct {
	*testing.T
	store       fleet.Store
	crash, boot func() // the store; it comes back empty
	virtual     bool
	roundTrip   time.Duration // added to each call, on average
	rate        float64
	concurrency int
	processes   []*process

	mu            sync.Mutex
	starts        []time.Time
	running, peak int
	busy          time.Duration // the sum of handler times
}

// inVirtualTime runs a test against the fake store.
func inVirtualTime(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		store := &fakeStore{}
		r := &rig{T: t, store: store, virtual: true, roundTrip: 2 * time.Millisecond}
		r.crash = func() { r.cut(true); store.empty() }
		r.boot = func() { r.cut(false) }
		test(r)
	})
}

// onBoth runs a test in virtual time, and against a Redis of its own.
func onBoth(t *testing.T, test func(*rig)) {
	t.Parallel()
	t.Run("fake", func(t *testing.T) { inVirtualTime(t, test) })
	t.Run("redis", func(t *testing.T) {
		server := redisserver.New(t, redisserver.Options{})
		client := redis.NewClient(&redis.Options{Addr: server.Addr(), ContextTimeoutEnabled: true})
		t.Cleanup(func() { client.Close() })
		test(&rig{T: t, store: redisstore.New(client), crash: server.Kill, boot: func() {
			if err := server.Restart(); err != nil {
				t.Fatal(err)
			}
		}})
	})
}

// process is a limiter, and its connection to the store.
type process struct {
	*fleet.Limiter
	rig            *rig
	cut            atomic.Bool
	calls, handled atomic.Int64
	drain, stop    func()
}

func (p *process) LeaseFleet(ctx context.Context, r fleet.Request) (fleet.Grant, error) {
	p.calls.Add(1)
	if p.cut.Load() {
		return fleet.Grant{}, errDown
	}
	random := rand.New(rand.NewPCG(uint64(r.Sequence), 1))
	leg := func() { time.Sleep(time.Duration((0.4 + random.Float64()/5) * float64(p.rig.roundTrip))) }
	leg()
	defer leg()
	return p.rig.store.LeaseFleet(ctx, r)
}

// kill ends the process without a word to the store.
func (p *process) kill() {
	p.cut.Store(true)
	p.stop()
}

func (r *rig) cut(cut bool) {
	for _, p := range r.processes {
		p.cut.Store(cut)
	}
}

// join adds a process that always has messages for each of its slots.
func (r *rig) join(slots int, work time.Duration) *process {
	p := &process{rig: r}
	p.Limiter = fleet.New(p, "payments", slog.New(slog.DiscardHandler))
	p.Set(r.rate, r.concurrency)
	leasing, stopLeasing := context.WithCancel(context.Background())
	intake, stopIntake := context.WithCancel(leasing)
	var runner, handlers sync.WaitGroup
	runner.Go(func() { p.Run(leasing) })
	for range slots {
		handlers.Go(func() {
			for intake.Err() == nil && p.Acquire(intake) == nil {
				r.handle(work)
				p.handled.Add(1)
				p.Release()
			}
		})
	}
	p.drain = func() { stopIntake(); handlers.Wait() }
	p.stop = func() { p.drain(); stopLeasing(); runner.Wait() }
	r.Cleanup(p.stop)
	r.processes = append(r.processes, p)
	return p
}

func (r *rig) joinThree(slots int, work time.Duration) {
	for range 3 {
		r.join(slots, work)
	}
}

func (r *rig) handle(work time.Duration) {
	r.mu.Lock()
	began := time.Now()
	r.starts = append(r.starts, began)
	r.running++
	r.peak = max(r.peak, r.running)
	r.mu.Unlock()
	time.Sleep(work)
	r.mu.Lock()
	r.running--
	r.busy += time.Since(began)
	r.mu.Unlock()
}

// usage is the mean starts a second and handlers at once over some time.
type usage struct{ rate, slots float64 }

func (r *rig) measure(d time.Duration) usage {
	r.mu.Lock()
	began, starts, busy := time.Now(), len(r.starts), r.busy
	r.mu.Unlock()
	time.Sleep(d)
	r.mu.Lock()
	defer r.mu.Unlock()
	took := time.Since(began).Seconds()
	return usage{float64(len(r.starts)-starts) / took, (r.busy - busy).Seconds() / took}
}

// reach checks that the coming span has at least the given usage. In real time
// a loaded machine may spoil a span, so later ones get a chance.
func (r *rig) reach(when string, span time.Duration, want usage) {
	r.Helper()
	for deadline := time.Now().Add(time.Minute); ; {
		got := r.measure(span)
		r.Logf("%s: %+.1f", when, got)
		if got.rate >= want.rate && got.slots >= want.slots {
			return
		}
		if r.virtual || time.Now().After(deadline) {
			r.Fatalf("%s: want at least %+v", when, want)
		}
	}
}

// neverAbove checks the most handlers at once so far.
func (r *rig) neverAbove(limit int) {
	r.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.peak > limit {
		r.Errorf("%d handlers ran at once, want at most %d", r.peak, limit)
	}
}

// noWindowAbove checks the starts in every sliding window so far.
func (r *rig) noWindowAbove(limit int, window time.Duration) {
	r.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	most, first := 0, 0
	for i, start := range r.starts {
		for start.Sub(r.starts[first]) >= window {
			first++
		}
		most = max(most, i-first+1)
	}
	r.Logf("most starts in %v: %d", window, most)
	if most > limit {
		r.Errorf("want at most %d", limit)
	}
}

func (r *rig) await(what string, condition func() bool) {
	r.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatal("timed out waiting for ", what)
		}
	}
}

func (r *rig) awaitStart() {
	r.Helper()
	r.await("every process to handle a message", func() bool {
		for _, p := range r.processes {
			if p.handled.Load() == 0 {
				return false
			}
		}
		return true
	})
}
