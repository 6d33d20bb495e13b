package worker_test

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/idempotency/memstore"
	"github.com/drover/drover/internal/ledger"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/memory"
	"github.com/drover/drover/worker"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the simulation's first seed")
	schedules = flag.Uint64("schedules", 2000, "how many seeds the simulation runs")
)

// TestSimulation runs fleets of workers through random faults in virtual time.
// A seed fixes the set-up and the faults; the Go scheduler varies the rest.
func TestSimulation(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*schedules; seed++ {
		synctest.Test(t, func(t *testing.T) {
			s := newSimulation(t, seed)
			if violations := s.run(); len(violations) > 0 || t.Failed() {
				s.describe()
				t.Errorf("%v\n%+v, guarded %v, batches %v\nrerun with -run TestSimulation -seed %d -schedules 1 -count 100",
					violations, s.spec, s.ledger.Guarded, s.batches, seed)
			}
		})
	}
}

func TestSimulationCatchesBrokenPromises(t *testing.T) {
	for rule, sabotage := range map[ledger.Rule]func(*simulation){
		ledger.Lost:       func(s *simulation) { s.ackEarly = true },
		ledger.Overlapped: func(s *simulation) { s.unfenced = true },
	} {
		caught := false
		for seed := uint64(1); seed < 200 && !caught; seed++ {
			synctest.Test(t, func(t *testing.T) {
				s := newSimulation(t, seed)
				sabotage(s)
				for _, v := range s.run() {
					caught = caught || v.Rule == rule
				}
			})
		}
		if !caught {
			t.Errorf("no schedule showed %q", rule)
		}
	}
}

type simulation struct {
	*testing.T
	seed     uint64
	random   *rand.Rand // for the test's own goroutine
	broker   *memory.Broker
	store    idempotency.Store
	spec     memory.Spec
	consumer worker.Consumer
	batches  bool
	fleet    []*process
	faults   []string
	exits    sync.WaitGroup

	ackEarly, unfenced bool

	mu     sync.Mutex
	dice   *rand.Rand // for the workers' goroutines
	ledger ledger.Ledger
	failed map[string]bool
}

func newSimulation(t *testing.T, seed uint64) *simulation {
	random := rand.New(rand.NewPCG(seed, 0))
	s := &simulation{
		T: t, seed: seed, random: random, dice: rand.New(rand.NewPCG(seed, 1)),
		broker: memory.New(), store: memstore.New(), failed: map[string]bool{},
		batches: random.IntN(4) == 0,
		ledger:  ledger.Ledger{Guarded: random.IntN(2) == 0, Recorded: map[string]time.Time{}, Dead: map[string]bool{}},
		spec: memory.Spec{
			Lease: time.Second,
			Retry: []memory.RetryMode{memory.RetryByCopy, memory.RetryInPlace, memory.RetryUnsupported}[random.IntN(3)],
		},
		consumer: worker.Consumer{
			Concurrency: fixed(1 + random.IntN(6)),
			Retry:       worker.Retry{MaxAttempts: 2, InitialDelay: 200 * time.Millisecond},
			Breaker:     worker.Breaker{MaxOpen: 2 * time.Second},
		},
	}
	if s.ledger.Guarded {
		s.consumer.Idempotency.ClaimTTL = time.Second
	}
	switch random.IntN(3) {
	case 0:
		s.spec.Grouped = true
	case 1:
		s.consumer.Order.Key = "header.key"
	}
	s.broker.Declare("q", s.spec)
	return s
}

func (s *simulation) run() []ledger.Violation {
	for range 2 {
		s.fleet = append(s.fleet, s.spawn())
	}
	for range 6 {
		s.send(1 + s.random.IntN(5))
		time.Sleep(time.Duration(s.random.IntN(400)) * time.Millisecond)
		s.inject()
	}
	for deadline := time.Now().Add(5 * time.Minute); ; time.Sleep(200 * time.Millisecond) {
		d := s.broker.Depth("q")
		if d.Ready+d.InFlight+d.Delayed == 0 {
			break
		}
		if time.Now().After(deadline) {
			s.Errorf("stalled at %+v", d)
			break
		}
	}
	for _, p := range s.fleet {
		p.drain()
	}
	s.exits.Wait()
	time.Sleep(time.Minute) // what a killed worker left running ends

	for _, letter := range s.broker.DeadLetters("q") {
		s.ledger.Dead[letter.ID] = true
	}
	return s.ledger.Check().Violations
}

func (s *simulation) describe() {
	s.Logf("sent %v, with %q", s.ledger.Sent, s.faults)
	for _, run := range s.ledger.Runs {
		s.Logf("%s ran %s to %s, succeeded %v", run.ID, run.Start.Format("04:05.000"), run.End.Format("04:05.000"), run.Succeeded)
	}
}

func (s *simulation) send(n int) {
	for range n {
		m := ledger.Message{ID: strconv.Itoa(len(s.ledger.Sent)), Bad: s.random.IntN(10) == 0}
		if s.spec.Grouped || s.consumer.Order.Key != "" {
			m.Key = fmt.Sprint("k", s.random.IntN(3))
		}
		s.ledger.Sent = append(s.ledger.Sent, m)
		sent := transport.Message{ID: m.ID, Group: m.Key, Headers: map[string]string{"key": m.Key}, Body: strconv.AppendBool(nil, m.Bad)}
		s.broker.Send("q", sent)
		if s.random.IntN(4) == 0 {
			s.broker.Send("q", sent)
		}
	}
}

func (s *simulation) inject() {
	i := s.random.IntN(len(s.fleet))
	p, outage := s.fleet[i], time.Duration(s.random.IntN(2000))*time.Millisecond
	fault := s.random.IntN(7)
	s.faults = append(s.faults, fmt.Sprintf("%s fault %d on worker %d for %v", time.Now().Format("04:05.000"), fault, i, outage))
	switch fault {
	case 0:
		p.kill()
		s.fleet[i] = s.spawn()
	case 1:
		p.drain()
		s.fleet[i] = s.spawn()
	case 2:
		s.broker.Revoke("q")
	case 3:
		p.brokerLink.fail(outage)
	case 4:
		p.storeLink.fail(outage)
	case 5:
		next := s.consumer
		next.Concurrency = fixed(1 + s.random.IntN(6))
		p.update(next)
	case 6:
		next := s.consumer
		next.Paused = true
		p.update(next)
		time.Sleep(outage / 4)
		p.update(s.consumer)
	}
}

func (s *simulation) spawn() *process {
	p := &process{simulation: s, brokerLink: &link{simulation: s}, storeLink: &link{simulation: s}}
	p.alive, p.die = context.WithCancel(context.Background())
	opts := []worker.Option{worker.WithBroker("c", p), worker.WithLogger(slog.New(slog.DiscardHandler))}
	if s.ledger.Guarded {
		opts = append(opts, worker.WithStore("c", linkedStore{s.store, p.storeLink}))
	}
	var err error
	if p.worker, err = worker.New(configOf(s.consumer), opts...); err != nil {
		s.Fatal(err)
	}
	if s.batches {
		p.worker.HandleBatch("c", worker.Batch{Size: 3}, p.handleBatch)
	} else {
		p.worker.Handle("c", func(ctx context.Context, m *worker.Message) error {
			return p.handleBatch(ctx, []*worker.Message{m})[0]
		})
	}

	ctx, cancel := context.WithCancel(p.alive)
	p.drain = cancel
	s.exits.Go(func() {
		if err := p.worker.Run(ctx); err != nil {
			s.Error(err)
		}
	})
	return p
}

// handleBatch works for a while, and stops as soon as it is cancelled or killed.
func (p *process) handleBatch(ctx context.Context, batch []*worker.Message) []error {
	start := time.Now()
	select {
	case <-time.After(time.Duration(1+p.roll(3)*p.roll(400)) * time.Millisecond):
	case <-ctx.Done():
	case <-p.alive.Done():
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	results := make([]error, len(batch))
	for i, m := range batch {
		// Where attempts are counted by receives, a flaky message could rightly run out of them.
		flaky := !p.failed[m.ID] && p.dice.IntN(5) == 0 && (p.ledger.Guarded || p.spec.Retry != memory.RetryInPlace)
		if ctx.Err() != nil || p.alive.Err() != nil || string(m.Body) == "true" || flaky {
			results[i], p.failed[m.ID] = errBoom, true
		}
		if p.alive.Err() == nil || start.Before(p.diedAt) {
			p.ledger.Runs = append(p.ledger.Runs, ledger.Run{ID: m.ID, Start: start, End: time.Now(), Succeeded: results[i] == nil})
		}
	}
	return results
}

func (s *simulation) roll(n int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.dice.IntN(n)
}
