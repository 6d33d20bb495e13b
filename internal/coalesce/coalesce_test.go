package coalesce

import (
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const roundTrip = 10 * time.Millisecond

var errUnlucky = errors.New("unlucky")

// server negates items, and fails a whole batch that holds 13.
type server struct {
	mu            sync.Mutex
	sizes         []int
	busy, busiest int
}

func (s *server) send(items []int) ([]int, error) {
	s.mu.Lock()
	s.sizes = append(s.sizes, len(items))
	s.busy++
	s.busiest = max(s.busiest, s.busy)
	s.mu.Unlock()
	time.Sleep(roundTrip)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.busy--

	if slices.Contains(items, 13) {
		return nil, errUnlucky
	}
	results := make([]int, len(items))
	for i, item := range items {
		results[i] = -item
	}
	return results, nil
}

// A bubble ends only when its goroutines have, so these also show that an idle
// Batcher runs none.
func TestBatches(t *testing.T) {
	for _, c := range []struct {
		name          string
		linger        time.Duration
		items, failed int
		sizes         []int
		took          time.Duration
	}{
		{"a lone item goes at once", 0, 1, 0, []int{1}, roundTrip},
		{"batches form behind a round trip", 0, 7, 0, []int{1, 4, 2}, 3 * roundTrip},
		{"a part batch lingers", time.Second, 3, 0, []int{3}, time.Second + roundTrip},
		{"a full batch does not", time.Second, 8, 0, []int{4, 4}, 2 * roundTrip},
		{"an error is for its batch alone", time.Second, 20, 4, []int{4, 4, 4, 4, 4}, 5 * roundTrip},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var s server
				var calls sync.WaitGroup
				b := Batcher[int, int]{Send: s.send, MaxSize: 4, MaxSending: 1, Linger: c.linger}
				start, failed := time.Now(), make(chan struct{}, c.items)
				for i := range c.items {
					calls.Go(func() {
						if got, err := b.Do(i); errors.Is(err, errUnlucky) {
							failed <- struct{}{}
						} else if got != -i {
							t.Errorf("item %d got %d", i, got)
						}
					})
					synctest.Wait()
				}
				calls.Wait()
				if took := time.Since(start); !slices.Equal(s.sizes, c.sizes) || took != c.took || len(failed) != c.failed {
					t.Errorf("sent %v in %v, and %d failed", s.sizes, took, len(failed))
				}
			})
		})
	}
}

func TestRandomArrivalsKeepTheLimits(t *testing.T) {
	for seed := range uint64(40) {
		synctest.Test(t, func(t *testing.T) {
			var s server
			var calls sync.WaitGroup
			random := rand.New(rand.NewPCG(seed, 0))
			b := Batcher[int, int]{
				Send: s.send, MaxSize: 1 + random.IntN(8), MaxSending: 1 + random.IntN(3), Linger: time.Duration(seed%3) * time.Millisecond,
			}
			for i := 100; i < 300; i++ {
				time.Sleep(time.Duration(random.IntN(3)) * time.Millisecond)
				calls.Go(func() {
					if got, err := b.Do(i); got != -i {
						t.Errorf("seed %d: item %d got %d, %v", seed, i, got, err)
					}
				})
			}
			calls.Wait()
			if slices.Max(s.sizes) > b.MaxSize || slices.Min(s.sizes) < 1 || s.busiest > b.MaxSending {
				t.Errorf("seed %d: sent %v, %d at once", seed, s.sizes, s.busiest)
			}
		})
	}
}
