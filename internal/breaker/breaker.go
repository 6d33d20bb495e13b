// Package breaker tells an outage from bad messages. It is arithmetic only:
// the caller brings the clock and the lock.
//
// The two look alike until something succeeds. So the breaker opens on a run of
// different messages failing for the first time, and any success closes it.
package breaker

import "time"

const (
	// It opens when this many first runs in a row fail,
	inARow = 5
	// or this many of any window in a row.
	inWindow, window = 16, 20

	// Quick probes get past a stretch of bad messages. Once that many have
	// failed it is an outage, and slow probes spare whatever is down.
	quickProbes   = 300
	quickInterval = 100 * time.Millisecond
	slowInterval  = 5 * time.Second

	// ProbeRest is how long a failed probe stays away, so that every quick
	// probe is a different message.
	ProbeRest = quickProbes * quickInterval

	// remembered bounds the failures kept while the breaker is closed.
	remembered = 4096
)

// State is the breaker's position.
type State int

const (
	// Closed lets everything run.
	Closed State = iota
	// Open lets only probes run, and their failures spend no attempt.
	Open
	// Expired has been open too long. Failures count until something succeeds.
	Expired
)

// Breaker is closed when zero.
type Breaker struct {
	state     State
	failed    map[uint64]bool
	openedAt  time.Time
	probes    int
	nextProbe time.Time
}

// State returns the breaker's position.
func (b *Breaker) State() State { return b.state }

// Admit returns zero if a message may run now, or else how long to wait.
func (b *Breaker) Admit(now time.Time, maxOpen time.Duration) time.Duration {
	if b.state == Open && now.Sub(b.openedAt) >= maxOpen {
		b.state = Expired
	}
	if b.state != Open {
		return 0
	}
	if wait := b.nextProbe.Sub(now); wait > 0 {
		return wait
	}
	b.probes++
	b.nextProbe = now.Add(quickInterval)
	if b.probes >= quickProbes {
		b.nextProbe = now.Add(slowInterval)
	}
	return 0
}

// Fail records that a message's first run failed. Runs are numbered as they
// start, because quick failures overtake slow successes and would otherwise
// look like a run.
func (b *Breaker) Fail(run uint64, now time.Time) {
	if b.state != Closed {
		return
	}
	if b.failed == nil || len(b.failed) >= remembered {
		b.failed = map[uint64]bool{}
	}
	b.failed[run] = true
	if b.mostFailed(run, inARow) == inARow || b.mostFailed(run, window) >= inWindow {
		*b = Breaker{state: Open, openedAt: now, nextProbe: now.Add(quickInterval)}
	}
}

// Delay puts off the next probe until at least t.
func (b *Breaker) Delay(t time.Time) {
	if b.state == Open && t.After(b.nextProbe) {
		b.nextProbe = t
	}
}

// Close closes an open or expired breaker.
func (b *Breaker) Close() {
	if b.state != Closed {
		*b = Breaker{}
	}
}

// mostFailed returns the most failures in any size runs in a row that include run.
func (b *Breaker) mostFailed(run, size uint64) int {
	most, count := 0, 0
	for i := range 2*size - 1 {
		entering := run - size + 1 + i
		if b.failed[entering] {
			count++
		}
		if i >= size && b.failed[entering-size] {
			count--
		}
		most = max(most, count)
	}
	return most
}
