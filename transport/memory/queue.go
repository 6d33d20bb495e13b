package memory

import (
	"bytes"
	"cmp"
	"container/list"
	"context"
	"maps"
	"sync"
	"time"

	"github.com/drover/drover/transport"
)

// queue holds the messages. Nothing happens by a timer: whoever takes the lock
// first ends the leases and delays that have run out.
type queue struct {
	name string
	spec Spec

	mu       sync.Mutex
	sequence uint64
	ready    entryHeap // what a Receive may take; of a group, only its first
	timed    entryHeap // leases that expire, and delays
	groups   map[string]*group
	dead     list.List // of *letter
	count    transport.Depth

	consumers map[*consumer]struct{} // those that have received and not closed
	active    *consumer              // the Exclusive one
	sleepers  map[chan struct{}]struct{}
}

// entry is a message on a queue. It is ready, held or delayed.
type entry struct {
	message  transport.Message // never changed
	sentAt   time.Time
	sequence uint64
	receives int
	history  transport.History
	group    *group

	lease *lease    // while it is held
	due   time.Time // when its lease or delay ends
	index int       // in its heap
}

type group struct {
	offered *entry    // its first entry, while that is in queue.ready
	behind  entryHeap // its other ready entries
	out     int       // entries held or delayed
}

func newQueue(name string, spec Spec) *queue {
	return &queue{
		name:      name,
		spec:      spec,
		ready:     entryHeap{before: bySequence},
		timed:     entryHeap{before: byDue},
		groups:    map[string]*group{},
		consumers: map[*consumer]struct{}{},
		sleepers:  map[chan struct{}]struct{}{},
	}
}

// lock locks the queue, brings it up to date, and returns the time.
func (q *queue) lock() time.Time {
	q.mu.Lock()
	now := time.Now()
	for e := q.timed.first(); e != nil && !e.due.After(now); e = q.timed.first() {
		if e.lease != nil {
			q.takeBack(e, now)
			continue
		}
		q.timed.remove(e)
		q.count.Delayed--
		if q.spec.Retry == RetryInPlace {
			q.redeliver(e, now)
			continue
		}
		// A copy joins the back of the queue, but keeps its place in a group.
		if e.group == nil {
			e.sequence = q.next()
		}
		q.restore(e)
	}
	return now
}

func (q *queue) next() uint64 {
	q.sequence++
	return q.sequence
}

func (q *queue) depth() transport.Depth {
	q.lock()
	defer q.mu.Unlock()
	depth := q.count
	depth.Dead = q.dead.Len()
	return depth
}

func (q *queue) send(messages []transport.Message) {
	now := q.lock()
	defer q.mu.Unlock()
	for _, m := range messages {
		q.append(clone(m), now)
	}
}

func clone(m transport.Message) transport.Message {
	m.Body, m.Headers = bytes.Clone(m.Body), maps.Clone(m.Headers)
	return m
}

func (q *queue) append(m transport.Message, now time.Time) {
	e := &entry{message: m, sentAt: now, sequence: q.next()}
	if q.spec.Grouped {
		name := cmp.Or(m.Group, defaultGroup)
		if q.groups[name] == nil {
			q.groups[name] = &group{behind: entryHeap{before: bySequence}}
		}
		e.message.Group, e.group = name, q.groups[name]
	} else {
		e.message.Group = ""
	}
	q.enqueue(e)
}

func (q *queue) enqueue(e *entry) {
	q.count.Ready++
	if e.group == nil {
		q.ready.add(e)
	} else if e.group.behind.add(e); e.group.out == 0 {
		q.offer(e.group)
	}
	q.wake()
}

// offer lets a Receive take the first of a group.
func (q *queue) offer(g *group) {
	if e := g.behind.first(); e != nil && g.offered == nil {
		g.behind.remove(e)
		q.ready.add(e)
		g.offered = e
	}
}

// take removes the oldest entries that may be delivered. Several may be of one
// group, which then offers no more until all of them are settled.
func (q *queue) take(limit int) []*entry {
	taken := make([]*entry, 0, min(limit, q.count.Ready))
	for e := q.ready.first(); e != nil && len(taken) < limit; e = q.ready.first() {
		q.ready.remove(e)
		q.count.Ready--
		taken = append(taken, e)
		if g := e.group; g != nil {
			g.out++
			g.offered = nil
			q.offer(g)
		}
	}
	for _, e := range taken {
		if g := e.group; g != nil && g.offered != nil {
			q.ready.remove(g.offered)
			g.behind.add(g.offered)
			g.offered = nil
		}
	}
	return taken
}

// takeBack ends an entry's lease and has it delivered again.
func (q *queue) takeBack(e *entry, now time.Time) {
	e.lease.end()
	q.redeliver(e, now)
}

func (q *queue) redeliver(e *entry, now time.Time) {
	if q.spec.ReceiveLimit == 0 || e.receives < q.spec.ReceiveLimit {
		q.restore(e)
		return
	}
	if !q.spec.NoDeadLetter {
		q.bury(e, transport.Failure{Reason: "receive_limit", Queue: q.name, Time: now})
	}
	q.forget(e)
}

// restore makes an entry that was taken ready again.
func (q *queue) restore(e *entry) {
	if e.group != nil {
		e.group.out--
	}
	q.enqueue(e)
}

// forget drops an entry that was taken, so that its group can go on.
func (q *queue) forget(e *entry) {
	g := e.group
	if g == nil {
		return
	}
	if g.out--; g.out > 0 {
		return
	}
	if g.behind.Len() == 0 {
		delete(q.groups, e.message.Group)
		return
	}
	q.offer(g)
	q.wake()
}

// sleep gives up the lock until something may have changed.
func (q *queue) sleep(ctx context.Context, now time.Time) time.Time {
	var due <-chan time.Time
	if e := q.timed.first(); e != nil {
		timer := time.NewTimer(e.due.Sub(now))
		defer timer.Stop()
		due = timer.C
	}
	// The channel is the sleeper's own, so none outlives its synctest bubble.
	woken := make(chan struct{})
	q.sleepers[woken] = struct{}{}
	q.mu.Unlock()
	select {
	case <-woken:
	case <-due:
	case <-ctx.Done():
	}
	now = q.lock()
	delete(q.sleepers, woken)
	return now
}

// wake has every waiting Receive look again.
func (q *queue) wake() {
	for sleeper := range q.sleepers {
		close(sleeper)
		delete(q.sleepers, sleeper)
	}
}
