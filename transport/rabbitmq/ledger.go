package rabbitmq

import (
	"cmp"
	"container/list"
	"slices"
	"sync"
	"time"

	"github.com/drover/drover/transport"
)

// stragglerLinger is how long an ack waits for an earlier delivery to finish.
// Under load most are only a moment behind, and each frame costs the broker.
const stragglerLinger = 20 * time.Millisecond

// ledger is a channel's unsettled deliveries. It turns their outcomes into as
// few frames as it can.
type ledger struct {
	mu      sync.Mutex
	entries list.List // of *entry in tag order: all that the broker counts as unsettled
	lastTag uint64
	queued  []*entry // finished, and still in entries
	// batch is how many settlements are worth sending without lingering. It is
	// a small share of the window, so that the broker never runs out of credit.
	batch  int
	wakeAt int
}

type entry struct {
	tag     uint64
	place   *list.Element // nil once out of the ledger
	outcome outcome
	passed  time.Time // when a flush first had to leave it behind
}

type outcome uint8

const (
	held outcome = iota
	acked
	requeued
)

type frame struct {
	tag               uint64
	multiple, requeue bool
}

// urgency is how much a flush must send.
type urgency int

const (
	whenWorthIt urgency = iota
	lingered
	everything
)

func (l *ledger) setWindow(window int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.batch = max(1, window/8)
}

// enter reports false if a tag was skipped.
func (l *ledger) enter(e *entry, tag uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if tag != l.lastTag+1 {
		return false
	}
	l.lastTag = tag
	e.tag, e.place = tag, l.entries.PushBack(e)
	return true
}

// unsettledAfter counts the deliveries past a tag that the broker has not been told of.
func (l *ledger) unsettledAfter(tag uint64) (n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for at := l.entries.Back(); at != nil && at.Value.(*entry).tag > tag; at = at.Prev() {
		n++
	}
	return n
}

// queue notes an outcome, and says whether it is time to look at what is due.
func (l *ledger) queue(e *entry, o outcome) (due bool, _ error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e.outcome != held { // a tag sent twice would close the channel
		return false, transport.ErrLeaseLost
	}
	e.outcome = o
	l.queued = append(l.queued, e)
	n := len(l.queued)
	return n == 1 || n >= l.wakeAt || n == l.entries.Len(), nil
}

// plan takes the settlements that are due out of the ledger, as frames in tag order.
func (l *ledger) plan(frames []frame, u urgency) (_ []frame, waiting int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if n := len(l.queued); u == whenWorthIt && n < l.batch && n < l.entries.Len() {
		l.wakeAt = l.batch
		return frames, n
	}
	// One frame covers each run of like outcomes at the front. It names the
	// run's last tag, which is in the ledger and so still unsettled.
	for at := l.entries.Front(); at != nil && at.Value.(*entry).outcome != held; at = l.entries.Front() {
		e := l.entries.Remove(at).(*entry)
		e.place = nil
		next := frame{tag: e.tag, multiple: true, requeue: e.outcome == requeued}
		if n := len(frames); n > 0 && frames[n-1].requeue == next.requeue {
			frames = frames[:n-1]
		}
		frames = append(frames, next)
	}
	l.queued = slices.DeleteFunc(l.queued, func(e *entry) bool { return e.place == nil })

	// The rest finished behind a delivery that is still held.
	if u == everything || l.batch == 1 || len(l.queued) >= 4*l.batch || l.stragglersDue() {
		slices.SortFunc(l.queued, func(a, b *entry) int { return cmp.Compare(a.tag, b.tag) })
		for _, e := range l.queued {
			l.entries.Remove(e.place)
			e.place = nil
			frames = append(frames, frame{tag: e.tag, requeue: e.outcome == requeued})
		}
		clear(l.queued)
		l.queued = l.queued[:0]
	}
	l.wakeAt = len(l.queued) + l.batch
	return frames, len(l.queued)
}

func (l *ledger) stragglersDue() bool {
	now := time.Now()
	for _, e := range slices.Backward(l.queued) {
		if !e.passed.IsZero() {
			break
		}
		e.passed = now
	}
	return len(l.queued) > 0 && now.Sub(l.queued[0].passed) >= stragglerLinger
}
