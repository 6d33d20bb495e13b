package middleware

import (
	"sync"

	"github.com/cespare/xxhash/v2"

	"github.com/drover/drover/transport"
)

// maxReleased bounds the histories kept, since most messages return elsewhere.
const maxReleased = 4096

// released remembers the history of messages that were handed back to a broker
// that may not keep it. One that returns here keeps its attempts and its delay.
type released struct {
	mu        sync.Mutex
	histories map[releasedKey]transport.History
}

type releasedKey struct {
	id   string
	body uint64
}

func keyOf(d *transport.Delivery) releasedKey { return releasedKey{d.ID, xxhash.Sum64(d.Body)} }

func (r *released) remember(job *Job) {
	if job.history.NotBefore.Equal(job.Delivery.History.NotBefore) {
		return // nothing has happened to it here
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.histories == nil || len(r.histories) >= maxReleased {
		r.histories = map[releasedKey]transport.History{}
	}
	r.histories[keyOf(job.Delivery)] = job.history
}

func (r *released) recall(job *Job) {
	if job.Delivery.Receives < 2 {
		return
	}
	key := keyOf(job.Delivery)
	r.mu.Lock()
	defer r.mu.Unlock()
	if history, ok := r.histories[key]; ok {
		job.history = history
		delete(r.histories, key)
	}
}
