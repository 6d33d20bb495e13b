// Package scale models how a queue's throughput and wait change as workers are
// added, and how many to run. A worker's /scale endpoint and `drover plan` both
// use it.
package scale

import (
	"math"
	"time"
)

// Load describes a queue and its workers. No field may be negative.
type Load struct {
	// Backlog counts the messages that wait in the queue.
	Backlog int
	// InFlight counts the messages that all workers together hold.
	InFlight int
	// ArrivalRate is how many messages arrive each second.
	ArrivalRate float64
	// HandlerTime is the mean time of one handler run, or zero if unknown.
	HandlerTime time.Duration
	// Concurrency is how many handlers one worker runs at once. Zero counts as one.
	Concurrency int
	// WorkerRate caps one worker's messages a second. Zero is no cap.
	WorkerRate float64
	// FleetRate caps the messages a second of all workers together, as a fleet
	// limit or a downstream's quota does. Zero is no cap.
	FleetRate float64
	// FleetConcurrency caps the handlers of all workers together, as a fleet
	// limit or a downstream's capacity does. Zero is no cap.
	FleetConcurrency int
	// TargetWait is the acceptable time in the queue.
	TargetWait time.Duration
	// MaxWorkers caps the number of workers. Zero is no cap.
	MaxWorkers int
}

// Limit names what holds the number of workers below what the load needs.
type Limit string

// The limits that [Load.Workers] reports.
const (
	Unlimited    Limit = ""
	ByMaxWorkers Limit = "max_workers"
	// ByOrder is for callers whose queue feeds one worker at a time.
	ByOrder            Limit = "order"
	ByFleetRate        Limit = "fleet_rate"
	ByFleetConcurrency Limit = "fleet_concurrency"
)

// Throughput returns how many messages a second that many workers can finish.
// It is zero while HandlerTime is unknown.
func (l Load) Throughput(workers int) float64 {
	if l.HandlerTime <= 0 || workers <= 0 {
		return 0
	}
	rate := capped(float64(workers)*l.ratePerWorker(), l.FleetRate)
	return capped(rate, float64(l.FleetConcurrency)/l.HandlerTime.Seconds())
}

// Wait returns how long a message that arrives now stays in the queue. It
// reports false if there is a backlog and no known throughput to clear it.
func (l Load) Wait(workers int) (wait time.Duration, known bool) {
	if l.Backlog <= 0 {
		return 0, true
	}
	rate := l.Throughput(workers)
	if rate == 0 {
		return 0, false
	}
	nanoseconds := float64(l.Backlog) / rate * float64(time.Second)
	if nanoseconds >= math.MaxInt64 {
		return math.MaxInt64, true
	}
	return time.Duration(math.Round(nanoseconds)), true
}

// BacklogAfter returns the backlog once that many workers have run for d.
func (l Load) BacklogAfter(workers int, d time.Duration) int {
	return roundUp(float64(l.Backlog) + (l.ArrivalRate-l.Throughput(workers))*d.Seconds())
}

// Workers returns the fewest workers, at least one, that keep up with arrivals
// and get through the backlog and the work in flight within TargetWait. If
// more would not help or are not allowed, it stops there and says why.
//
// While HandlerTime is unknown, each message is taken to need a slot of its own.
func (l Load) Workers() (n int, limitedBy Limit) {
	rate := l.ratePerWorker()
	// However slow the handler, a free slot starts a message at once.
	startAtOnce := capped(l.slots(), l.WorkerRate*l.TargetWait.Seconds())
	perWorker := max(1, startAtOnce, rate*l.TargetWait.Seconds())
	need := (float64(l.Backlog) + float64(l.InFlight)) / perWorker
	if rate > 0 {
		need = max(need, l.ArrivalRate/rate)
	}
	n = max(1, roundUp(need))

	stopAt := func(workers float64, limit Limit) {
		if most := max(1, roundUp(workers)); workers > 0 && most < n {
			n, limitedBy = most, limit
		}
	}
	busySlots := l.slots()
	if rate > 0 {
		busySlots = rate * l.HandlerTime.Seconds()
		stopAt(l.FleetRate/rate, ByFleetRate)
	} else {
		// No more messages than this can start within the target.
		stopAt(l.FleetRate*l.TargetWait.Seconds()/perWorker, ByFleetRate)
	}
	stopAt(float64(l.FleetConcurrency)/busySlots, ByFleetConcurrency)
	stopAt(float64(l.MaxWorkers), ByMaxWorkers)
	return n, limitedBy
}

func (l Load) slots() float64 { return float64(max(1, l.Concurrency)) }

// ratePerWorker is what one worker can do before the fleet's caps, or zero if unknown.
func (l Load) ratePerWorker() float64 {
	if l.HandlerTime <= 0 {
		return 0
	}
	return capped(l.slots()/l.HandlerTime.Seconds(), l.WorkerRate)
}

// capped applies a limit for which zero means none.
func capped(x, limit float64) float64 {
	if limit > 0 {
		return min(x, limit)
	}
	return x
}

// roundUp returns x as a count. Rounding error just past a whole number adds nothing.
func roundUp(x float64) int {
	if x >= math.MaxInt {
		return math.MaxInt
	}
	return int(max(0, math.Ceil(x-1e-9)))
}
