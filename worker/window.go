package worker

import (
	"math"
	"time"
)

const (
	// horizon is how far ahead a worker fetches: it holds what it expects to
	// start within this time. That covers the round trips to the broker and the
	// store, and leaves the rest of the backlog to other workers.
	horizon = 100 * time.Millisecond
	// maxAhead and maxAheadBytes cap that. More buys no speed.
	maxAhead      = 2000
	maxAheadBytes = 16 << 20

	// maxParked and maxParkedBytes bound the messages that wait off their slots,
	// for their key, a delay or another worker's claim. Past them intake stops.
	maxParked      = 1000
	maxParkedBytes = 64 << 20

	// throttleTicks is how long the window stays small after a limit last held
	// a job back, so that it does not flap.
	throttleTicks = 10
)

// plan is how much a runner should hold.
type plan struct {
	// slots is the concurrency limit.
	slots int
	// capacity is how many messages the slots take, with no rate or fleet limit.
	capacity int
	// usable is how many messages can run at once, and ahead how many more to fetch.
	usable, ahead int
	// parkable is how many parked messages leave their place to others.
	parkable int
}

func (p *plan) window() int { return p.usable + p.ahead }

// observation is what one tick saw.
type observation struct {
	elapsed time.Duration
	flow    flow
	runs    runs
	// throttled says that the breaker, a rate or the fleet held a job back.
	throttled bool
}

// limits are the settings that bear on the window.
type limits struct {
	slots    int
	batch    Batch
	rate     float64 // zero for none
	fleetCap int     // zero for none
}

// window sizes what a runner holds to the work it does. It is arithmetic only.
type window struct {
	ahead     float64
	bodySize  float64 // zero until a message has been seen
	throttled int     // ticks to go
}

func (w *window) next(seen observation, l limits) *plan {
	if seen.flow.received > 0 {
		// Larger bodies count at once, and smaller ones by degrees.
		size := 1 + float64(seen.flow.receivedBytes)/float64(seen.flow.received)
		w.bodySize = max(size, (size+w.bodySize)/2)
	}
	w.throttled = max(w.throttled-1, 0)
	if seen.throttled {
		w.throttled = throttleTicks
	}

	usable := w.usable(seen.runs.running, l)
	mostAhead := w.fit(max(maxAhead, l.slots), maxAheadBytes)
	if l.rate > 0 {
		mostAhead = min(mostAhead, int(l.rate*horizon.Seconds()))
	}
	if seen.elapsed > 0 && (seen.runs.running > 0 || seen.runs.ended > 0 || seen.flow.finished > 0) {
		// Aiming past the cap gets there in a tick, and leaves it in a few.
		w.ahead += (min(w.startsAhead(seen, usable), 3*float64(mostAhead)) - w.ahead) / 3
	}
	w.ahead = min(w.ahead, float64(mostAhead))

	return &plan{
		slots:    l.slots,
		capacity: w.capacity(l),
		usable:   usable,
		ahead:    int(w.ahead + 0.9),
		parkable: w.fit(max(maxParked, 2*usable), maxParkedBytes),
	}
}

func (w *window) capacity(l limits) int {
	return l.slots * max(w.fit(l.batch.Size, l.batch.Bytes), 1)
}

func (w *window) usable(running int, l limits) int {
	usable := w.capacity(l)
	if l.fleetCap > 0 {
		usable = min(usable, l.fleetCap)
	}
	if l.rate > 0 {
		usable = min(usable, running+int(math.Ceil(l.rate)))
	}
	if w.throttled > 0 {
		usable = min(usable, running+running/4+1)
	}
	return usable
}

// startsAhead estimates how many messages could start within the horizon.
func (w *window) startsAhead(seen observation, usable int) float64 {
	ticks := seen.elapsed.Seconds() / horizon.Seconds()
	pace := float64(seen.runs.ended) / ticks
	if seen.runs.ended == 0 && seen.runs.running == 0 {
		pace = float64(seen.flow.finished) / ticks // nothing but duplicates
	}
	if w.throttled > 0 {
		return pace
	}
	// Scale up from the slots that were busy to all that could be. Long runs
	// that end together count in full, or they would look like a quick pace.
	busy := max(max(seen.runs.occupied, seen.runs.time).Seconds()/seen.elapsed.Seconds(), 0.001)
	return pace * float64(usable) / busy
}

// fit returns how many messages fit in both a count and a number of bytes.
// Until it has seen a body it assumes the worst.
func (w *window) fit(count, bytes int) int {
	if w.bodySize == 0 {
		return 0
	}
	return min(count, int(float64(bytes)/w.bodySize))
}
