package memstore

import (
	"container/heap"
	"time"

	"github.com/drover/drover/idempotency"
)

type name struct{ scope, key string }

// state is what is known of a key. Its owner is empty once it is released or done.
type state struct {
	owner       string
	claimEnds   time.Time
	tally       idempotency.Tally
	done        bool
	fingerprint uint64
}

type record struct {
	state
	name    name
	expires time.Time
	index   int // in table.byExpiry
}

// table holds records until they expire.
type table struct {
	byName   map[name]*record
	byExpiry expiryHeap
}

// find returns c's record, or nil if it has none that is still retained.
func (t *table) find(c *idempotency.Claim, now time.Time) *record {
	r := t.byName[name{c.Scope, c.Key}]
	if r != nil && !now.Before(r.expires) {
		t.remove(r)
		return nil
	}
	return r
}

// put writes to r, or to a new record for c if r is nil.
func (t *table) put(c *idempotency.Claim, r *record, s state, expires time.Time) *record {
	if r != nil {
		r.state, r.expires = s, expires
		heap.Fix(&t.byExpiry, r.index)
		return r
	}
	if t.byName == nil {
		t.byName = map[name]*record{}
	}
	r = &record{state: s, name: name{c.Scope, c.Key}, expires: expires}
	t.byName[r.name] = r
	heap.Push(&t.byExpiry, r)
	return r
}

func (t *table) remove(r *record) {
	delete(t.byName, r.name)
	heap.Remove(&t.byExpiry, r.index)
	if len(t.byName) == 0 && cap(t.byExpiry) > idempotency.MaxBatch {
		*t = table{} // maps and slices never shrink by themselves
	}
}

// sweep frees up to limit expired records.
func (t *table) sweep(now time.Time, limit int) {
	for ; limit > 0 && len(t.byExpiry) > 0 && !now.Before(t.byExpiry[0].expires); limit-- {
		t.remove(t.byExpiry[0])
	}
}

// expiryHeap is a [heap.Interface] with the first record to expire on top.
type expiryHeap []*record

func (h expiryHeap) Len() int           { return len(h) }
func (h expiryHeap) Less(i, j int) bool { return h[i].expires.Before(h[j].expires) }

func (h expiryHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *expiryHeap) Push(x any) {
	r := x.(*record)
	r.index = len(*h)
	*h = append(*h, r)
}

func (h *expiryHeap) Pop() any {
	last := len(*h) - 1
	r := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	return r
}
