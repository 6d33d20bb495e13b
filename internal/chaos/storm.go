package chaos

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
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
