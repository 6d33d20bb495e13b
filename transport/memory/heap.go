package memory

import "container/heap"

// entryHeap orders entries. An entry is in one heap at a time.
type entryHeap struct {
	entries []*entry
	before  func(a, b *entry) bool
}

func bySequence(a, b *entry) bool { return a.sequence < b.sequence }

func byDue(a, b *entry) bool {
	if order := a.due.Compare(b.due); order != 0 {
		return order < 0
	}
	return bySequence(a, b)
}

func (h *entryHeap) add(e *entry)    { heap.Push(h, e) }
func (h *entryHeap) remove(e *entry) { heap.Remove(h, e.index) }

// first returns nil if the heap is empty.
func (h *entryHeap) first() *entry {
	if len(h.entries) == 0 {
		return nil
	}
	return h.entries[0]
}

func (h *entryHeap) Len() int           { return len(h.entries) }
func (h *entryHeap) Less(i, j int) bool { return h.before(h.entries[i], h.entries[j]) }

func (h *entryHeap) Swap(i, j int) {
	h.entries[i], h.entries[j] = h.entries[j], h.entries[i]
	h.entries[i].index, h.entries[j].index = i, j
}

func (h *entryHeap) Push(x any) {
	e := x.(*entry)
	e.index = len(h.entries)
	h.entries = append(h.entries, e)
}

func (h *entryHeap) Pop() any {
	last := len(h.entries) - 1
	e := h.entries[last]
	h.entries[last] = nil
	h.entries = h.entries[:last]
	return e
}
