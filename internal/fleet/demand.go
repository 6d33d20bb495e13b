package fleet

import (
	"math"
	"time"
)

const (
	// peakWindow is how long, at least, slots are kept after their last use.
	peakWindow = 250 * time.Millisecond
	// paceWindow is the time over which the rate of starts is averaged.
	paceWindow = 100 * time.Millisecond
)

// demand predicts what a member will need from what it has just used.
type demand struct {
	peak, lastPeak int // most handlers running or waiting, in this window and the last
	windowStart    time.Time

	started int     // since updated
	pace    float64 // starts a second
	updated time.Time
}

// update ages the measures. current is the handlers running or waiting now.
func (d *demand) update(now time.Time, current int) {
	if now.Sub(d.windowStart) >= peakWindow {
		d.lastPeak, d.peak, d.windowStart = d.peak, current, now
	}
	window := paceWindow.Seconds()
	d.pace = (d.pace + float64(d.started)/window) * math.Exp(-now.Sub(d.updated).Seconds()/window)
	d.started, d.updated = 0, now
}

// slots is the recent peak and no more, since a spare slot is one that another
// member cannot use.
func (d *demand) slots() int { return max(d.peak, d.lastPeak) }

// starts is how many handlers are likely to start in the coming span.
func (d *demand) starts(span time.Duration) int { return int(d.pace * span.Seconds()) }
