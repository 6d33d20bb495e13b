package chaos

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"
)

// storm injects a rig's faults, which may overlap.
type storm struct {
	faults []fault
	// deck holds those still to come, so that every kind has its turn.
	deck    []fault
	dice    *rand.Rand
	log     func(string)
	apart   sync.RWMutex
	running sync.WaitGroup

	mu       sync.Mutex
	injected map[string]int
	problems error
}

func newStorm(r *rig, dice *rand.Rand, skip func(fault) bool) *storm {
	faults := r.workerFaults()
	for _, c := range r.consumers {
		faults = slices.Concat(faults, c.queue.faults, c.store.faults)
	}
	return &storm{faults: slices.DeleteFunc(faults, skip), dice: dice, log: r.log, injected: map[string]int{}}
}

// strike starts the next fault.
func (s *storm) strike() {
	if len(s.deck) == 0 {
		s.deck = slices.Clone(s.faults)
		s.dice.Shuffle(len(s.deck), func(i, j int) { s.deck[i], s.deck[j] = s.deck[j], s.deck[i] })
	}
	f, dice := s.deck[0], rand.New(rand.NewPCG(s.dice.Uint64(), 0))
	s.deck = s.deck[1:]
	s.running.Go(func() {
		turn := s.apart.RLocker()
		if f.alone {
			turn = &s.apart
		}
		turn.Lock()
		defer turn.Unlock()
		if f.on != nil {
			f.on.Lock()
			defer f.on.Unlock()
		}
		s.log(f.name)
		err := f.inject(dice)
		s.log(f.name + " is over")
		s.count(f.name, err)
	})
}

func (s *storm) count(name string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.injected[name]++
	} else {
		s.problems = errors.Join(s.problems, fmt.Errorf("could not inject %q: %w", name, err))
	}
}

// calm waits until every fault is over.
func (s *storm) calm() error {
	s.running.Wait()
	return s.problems
}

// mixed returns messages that take about work each. Among them are duplicates,
// flaky and bad ones, and a few that outlast their lease.
func mixed(dice *rand.Rand, ordered bool, work time.Duration) func(int) (task, int) {
	return func(int) (task, int) {
		t := task{Work: between(dice, 0, 2*work)}
		if ordered {
			t.Key = "k" + strconv.Itoa(dice.IntN(100))
		}
		switch roll := dice.IntN(1000); {
		case roll < 2:
			t.Doom = fails
		case roll < 4:
			t.Doom = refused
		case roll < 20:
			t.Flakes = 1 + roll%2
		case roll < 22:
			t.Work = between(dice, lease/2, lease*3/2)
		}
		if dice.IntN(10) == 0 {
			return t, 2
		}
		return t, 1
	}
}
