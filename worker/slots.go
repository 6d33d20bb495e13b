package worker

import (
	"container/list"
	"context"
	"runtime"
	"sync"

	"github.com/drover/drover/internal/fleet"
)

// slots is a first-come semaphore whose size can change. Shrinking it
// interrupts nobody: the surplus goes as slots are released.
type slots struct {
	mu      sync.Mutex
	size    int
	taken   int
	waiting list.List // of chan struct{}
}

func (s *slots) Acquire(ctx context.Context) bool {
	s.mu.Lock()
	if s.taken < s.size {
		s.taken++
		s.mu.Unlock()
		return true
	}
	granted := make(chan struct{})
	entry := s.waiting.PushBack(granted)
	s.mu.Unlock()

	select {
	case <-granted:
		return true
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-granted:
		s.taken--
		s.grant()
	default:
		s.waiting.Remove(entry)
	}
	return false
}

func (s *slots) Release() {
	s.mu.Lock()
	s.taken--
	handedOver := s.waiting.Len() > 0
	s.grant()
	s.mu.Unlock()
	if handedOver {
		// The next handler starts before this message is settled. Otherwise it
		// would queue for the CPU behind those calls, with its slot idle.
		runtime.Gosched()
	}
}

func (s *slots) resize(size int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.size = size
	s.grant()
}

func (s *slots) grant() {
	for s.taken < s.size && s.waiting.Len() > 0 {
		s.taken++
		close(s.waiting.Remove(s.waiting.Front()).(chan struct{}))
	}
}

// batchSlots are the slots of a batch handler, which the fleet counts in place of messages.
type batchSlots struct {
	slots
	fleet     *fleet.Limiter // nil with no fleet store
	consuming context.Context
}

func (b *batchSlots) Acquire(ctx context.Context) bool {
	if !b.slots.Acquire(ctx) {
		return false
	}
	if b.fleet != nil && b.fleet.Acquire(ctx) != nil {
		b.slots.Release()
		return false
	}
	if b.consuming.Err() != nil {
		b.Release()
		return false
	}
	return true
}

func (b *batchSlots) Release() {
	if b.fleet != nil {
		b.fleet.Release()
	}
	b.slots.Release()
}
