// Package adaptive finds how many handlers a downstream can serve at once. It
// is arithmetic only: the caller measures, and enforces the result.
//
// Up to the downstream's capacity, the knee, latency stays at its unloaded
// value. Past it the downstream either queues, and latency grows in step with
// the limit, or it refuses. Against a queue the limit rests a little past the
// knee, where a change in capacity shows either way. Against refusals it rests
// just below.
//
// Slower handlers may mean less capacity or slower work. A probe tells which:
// it lowers the limit until that no longer lowers latency.
package adaptive

import (
	"math"
	"time"
)

// Latencies as multiples of the unloaded one.
const (
	probeBelow = 0.8  // faster than unloaded: the estimate is wrong
	growBelow  = 1.28 // little queues
	aim        = 1.4  // far enough from both 1 and 2 to be safe from noise
	probeAbove = 1.75 // too much queues, or the work has become slower
	agreement  = 1.18 // two measures within this factor are the same
)

const (
	// probeDepth is the part of the supposed knee that a probe goes down to. It
	// is low enough that latency would fall clearly if the knee were lower.
	probeDepth = 0.7
	// probeEvery is how many rounds pass between routine probes, which so cost
	// about 2% of throughput.
	probeEvery = 50
	// strayOverloads is the share of overload errors that is ignored.
	strayOverloads = 0.05
	// After refusals the limit rests for restRounds, then grows by firstStep,
	// and by twice as much each round that it gets away with it.
	restRounds = 4
	firstStep  = 0.04
	// A round needs minRuns runs over minMeans samples. It then lasts until its
	// mean latency is known to within precision, or for maxRuns runs.
	minRuns   = 16
	minMeans  = 4
	maxRuns   = 4000
	precision = 0.05
	// firstSpread is how much runs are taken to vary until that is measured.
	firstSpread = 0.1
	// busyShare is how much of the limit must be in use for it to grow.
	busyShare = 0.75
)

// Sample describes the handler runs that ended in one tick.
type Sample struct {
	// Elapsed is the length of the tick.
	Elapsed time.Duration
	// Succeeded and Overloaded count the runs that ended well, and those that
	// timed out or found the downstream unavailable.
	Succeeded, Overloaded int
	// Latency is the mean time of the runs that succeeded.
	Latency time.Duration
	// Busiest is the most handlers that ran at once.
	Busiest int
}

// Limit is a concurrency limit that adapts. It is not safe for concurrent use.
type Limit struct {
	min, max, value int

	round    round
	settling bool // runs that began under the previous limit are still ending
	previous int  // the limit before the last change

	latency  float64 // of the last round, in seconds
	unloaded float64 // zero until first measured
	spread   float64 // smoothed over rounds

	depth      int     // steps that the current probe has taken, or zero
	throughput float64 // before the last of them
	sinceProbe int     // rounds

	step float64 // the next growth, as a fraction of value
	rest int     // rounds to go before growing
}

// New returns a limit that starts at lowest and stays between it and highest.
func New(lowest, highest int) *Limit {
	lowest = max(1, lowest)
	return &Limit{min: lowest, max: max(lowest, highest), value: lowest, previous: lowest, step: aim - 1, spread: firstSpread}
}

// Value returns how many handlers may run at once.
func (l *Limit) Value() int { return l.value }

// Observe takes in one tick, and may change Value.
func (l *Limit) Observe(s Sample) {
	if s.Elapsed <= 0 || s.Busiest+s.Succeeded+s.Overloaded == 0 {
		return
	}
	r := &l.round
	r.add(s)
	grew := l.value > l.previous
	lasted := r.elapsed.Seconds() >= l.latency
	switch {
	case grew && r.refused():
		l.backOff(float64(l.previous))
	case l.settling:
		// After a cut, the first new runs still queue behind the old ones.
		if lasted && r.ended() >= r.peak+min(r.peak, l.value, max(0, l.previous-l.value)) {
			l.settling, l.round = false, round{}
		}
	case r.refused():
		if lasted {
			running := min(r.running(), float64(l.value))
			l.backOff(min(max(r.served(), running/2), math.Floor(running*0.9)))
		}
	case l.measured():
		l.latency = r.latency()
		if l.depth > 0 {
			l.continueProbe()
		} else {
			l.steer()
		}
	}
}

// measured reports whether the round has seen enough to act on.
func (l *Limit) measured() bool {
	r := &l.round
	if r.succeeded < minRuns || r.means < minMeans {
		return false
	}
	// A round that has missed the slow runs so far looks both fast and certain,
	// so earlier rounds have a say in how much runs vary.
	doubt := math.Sqrt(max(l.spread, r.spread()) / float64(r.succeeded))
	plainlySlow := l.unloaded > 0 && r.latency()*(1-3*doubt) > probeAbove*l.unloaded
	precise := doubt <= precision || r.succeeded >= maxRuns
	return plainlySlow || precise && r.elapsed.Seconds() >= r.latency()
}

func (l *Limit) steer() {
	if l.unloaded == 0 {
		l.unloaded = l.latency
	}
	l.sinceProbe++
	l.rest = max(0, l.rest-1)
	ratio, value := l.latency/l.unloaded, float64(l.value)
	busy := l.round.running() >= busyShare*value
	inDoubt := ratio < probeBelow || ratio >= growBelow && l.sinceProbe >= probeEvery
	if ratio > probeBelow && ratio < probeAbove {
		// A change of level is not spread, so one round may raise it only so far.
		l.spread += (min(l.round.spread(), 4*l.spread+firstSpread) - l.spread) / 8
	}
	switch {
	case ratio > probeAbove, inDoubt && busy:
		l.descend()
	case ratio < growBelow && busy && l.rest == 0:
		l.set(max(value+1, value*min(1+l.step, aim/ratio)))
		l.step = min(2*l.step, aim-1)
	default:
		l.set(value)
	}
}

// descend takes a probe one step down, to well under where the knee should be.
func (l *Limit) descend() {
	running := min(l.round.running(), float64(l.value))
	l.depth++
	l.sinceProbe, l.throughput = 0, l.round.throughput()
	l.set(probeDepth * min(running, l.throughput*l.unloaded))
}

// continueProbe ends the probe once a step down has cost throughput: nothing
// queues any more, so this round's latency is the unloaded one.
func (l *Limit) continueProbe() {
	underKnee := l.round.running()/l.latency < l.throughput/agreement
	ratio := l.latency / l.unloaded
	// The round that set off the probe may have caught a change halfway, so
	// it takes a second step to prove that the work has become slower.
	if l.value > l.min && (!underKnee || ratio > agreement && l.depth == 1) {
		l.descend()
		return
	}
	if ratio < agreement && ratio > 1/agreement {
		l.unloaded = (l.unloaded + l.latency) / 2
	} else {
		l.unloaded = l.latency
	}
	l.depth = 0
	l.set(l.throughput * l.unloaded * (1 + l.step))
}

func (l *Limit) backOff(to float64) {
	l.depth, l.step, l.rest = 0, firstStep, restRounds
	l.set(to)
}

// set begins a new round under the given limit.
func (l *Limit) set(value float64) {
	l.previous = l.value
	l.value = int(math.Round(min(max(value, float64(l.min)), float64(l.max))))
	l.settling, l.round = l.value != l.previous, round{}
}
