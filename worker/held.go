package worker

import (
	"container/list"
	"context"
	"sync"
	"sync/atomic"

	"github.com/drover/drover/internal/wait"
)

// held is every message that a runner has received and not yet let go of.
type held struct {
	count   atomic.Int64
	emptied wait.Signal
	// rushed is raised when rushAt messages have finished since the flow was read.
	rushed wait.Signal

	mu     sync.Mutex
	tasks  list.List // in order of arrival
	lanes  lanes
	flow   flow
	rushAt int
}

// flow is what came and went since it was last read.
type flow struct {
	received, receivedBytes int
	finished                int
}

func (h *held) size() int { return int(h.count.Load()) }

// add reports whether nothing was held before.
func (h *held) add(tasks []*task) (first bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, t := range tasks {
		t.entry = h.tasks.PushBack(t)
		h.lanes.join(t)
		h.flow.receivedBytes += len(t.Delivery.Body)
	}
	h.flow.received += len(tasks)
	return h.count.Swap(int64(h.tasks.Len())) == 0
}

func (h *held) remove(t *task, finished bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.tasks.Remove(t.entry)
	h.lanes.leave(t, finished)
	if finished {
		if h.flow.finished++; h.flow.finished == h.rushAt {
			h.rushed.Raise()
		}
	}
	if t.left != nil {
		close(t.left)
	}
	if h.count.Add(-1) == 0 {
		h.emptied.Raise()
	}
}

// each visits the tasks, oldest first.
func (h *held) each(visit func(*task)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for entry := h.tasks.Front(); entry != nil; entry = entry.Next() {
		visit(entry.Value.(*task))
	}
}

func (h *held) takeFlow() (f flow) {
	h.mu.Lock()
	defer h.mu.Unlock()
	f, h.flow = h.flow, flow{}
	return f
}

func (h *held) setRush(n int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.rushAt = n
}

func (h *held) awaitEmpty(ctx context.Context) {
	for h.size() > 0 {
		if !h.emptied.Wait(ctx) {
			return
		}
	}
}
