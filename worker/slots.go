package worker

import (
	"container/list"
	"context"
	"sync"
)

// slots is a first-come semaphore whose size can change. Shrinking it
// interrupts nobody: the surplus goes as slots are released.
type slots struct {
	mu      sync.Mutex
	size    int
	taken   int
	waiting list.List // of chan struct{}
}

func (s *slots) acquire(ctx context.Context) bool {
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

func (s *slots) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taken--
	s.grant()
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
