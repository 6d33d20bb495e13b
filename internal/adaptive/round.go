package adaptive

import "time"

// round sums the samples taken under one limit. Times are in seconds.
type round struct {
	elapsed               time.Duration
	succeeded, overloaded int
	ticks, busiest        int     // all samples, and the sum of their Busiest
	peak                  int     // the greatest Busiest
	means                 int     // samples that had a latency
	sum, squares          float64 // of those latencies, weighted by their runs
}

func (r *round) add(s Sample) {
	r.elapsed += s.Elapsed
	r.overloaded += s.Overloaded
	r.ticks++
	r.peak = max(r.peak, s.Busiest)
	r.busiest += s.Busiest
	if s.Succeeded > 0 {
		// A coarse clock can time a run at zero.
		runs, latency := float64(s.Succeeded), max(s.Latency, time.Microsecond).Seconds()
		r.succeeded += s.Succeeded
		r.means++
		r.sum += runs * latency
		r.squares += runs * latency * latency
	}
}

func (r *round) ended() int { return r.succeeded + r.overloaded }

// running is the usual number of handlers at once.
func (r *round) running() float64 { return float64(r.busiest) / float64(r.ticks) }

// served is the mean number of handlers on their way to success, by Little's law.
func (r *round) served() float64 { return r.sum / r.elapsed.Seconds() }

func (r *round) throughput() float64 { return float64(r.succeeded) / r.elapsed.Seconds() }

func (r *round) latency() float64 { return r.sum / float64(r.succeeded) }

// spread is the variance of one run's latency, over the square of the mean.
func (r *round) spread() float64 {
	mean := r.latency()
	return max(0, r.squares-r.sum*mean) / float64(r.means-1) / (mean * mean)
}

// refused reports whether overload errors are more than strays.
func (r *round) refused() bool {
	return r.overloaded >= 3 && float64(r.overloaded) > strayOverloads*float64(r.ended())
}
