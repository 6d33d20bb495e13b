package worker

import (
	"context"

	"github.com/drover/drover/internal/scale"
	"github.com/drover/drover/transport"
)

// The states in which a second worker would do nothing.
const (
	byPause   scale.Limit = "paused"
	byBreaker scale.Limit = "breaker"
)

// scaleReport is the body of /scale.
type scaleReport struct {
	Consumers map[string]scaleSignal `json:"consumers"`
}

// scaleSignal has nil for what is unknown: a zero would scale the fleet down.
type scaleSignal struct {
	Backlog       *int        `json:"backlog"`
	InFlight      int         `json:"in_flight"`
	RatePerWorker *float64    `json:"rate_per_worker"`
	ExpectedWait  *float64    `json:"expected_wait_seconds"`
	Workers       *int        `json:"workers"`
	LimitedBy     scale.Limit `json:"limited_by,omitempty"`
}

func (w *Worker) scaleReport(ctx context.Context) scaleReport {
	report := scaleReport{Consumers: map[string]scaleSignal{}}
	for name, depth := range w.depths(ctx) {
		report.Consumers[name] = w.consumers[name].scaleSignal(depth)
	}
	return report
}

func (c *consumer) scaleSignal(depth transport.Depth) scaleSignal {
	load := c.load(depth)
	s := scaleSignal{InFlight: load.InFlight}
	if rate := load.Throughput(1); rate > 0 {
		s.RatePerWorker = &rate
	}
	if depth.Ready != transport.Unknown {
		workers, limit := load.Workers()
		s.Backlog, s.Workers, s.LimitedBy = &load.Backlog, &workers, limit
		if wait, known := load.Wait(1); known {
			s.ExpectedWait = new(wait.Seconds())
		}
	}

	switch settings, r := c.settings.Load(), c.runner.Load(); {
	case settings.Paused:
		s.Workers, s.LimitedBy = new(1), byPause
	case c.stats.BreakerOpen.Load():
		s.Workers, s.LimitedBy = new(1), byBreaker
	case r != nil && r.links.exclusive:
		s.Workers, s.LimitedBy = new(1), scale.ByOrder
	}
	return s
}

// load takes this worker to be like all the others.
func (c *consumer) load(depth transport.Depth) scale.Load {
	settings := c.settings.Load()
	load := scale.Load{
		Backlog:          max(depth.Ready, 0),
		InFlight:         max(depth.InFlight, 0),
		WorkerRate:       float64(settings.Rate),
		FleetRate:        float64(settings.Fleet.Rate),
		FleetConcurrency: settings.Fleet.Concurrency,
		TargetWait:       settings.Scale.TargetWait,
		MaxWorkers:       settings.Scale.MaxWorkers,
	}
	r := c.runner.Load()
	if r == nil {
		return load
	}
	if depth.InFlight == transport.Unknown {
		load.InFlight = r.held.size()
	}
	// The mean was measured at the present limit, not at concurrency.max. In a
	// batch it includes the wait for the batch's slot, so those who wait count too.
	running, mean := r.meter.now()
	load.HandlerTime, load.Concurrency = mean, r.plan.Load().capacity
	if r.binding.batchHandler != nil {
		load.Concurrency = max(load.Concurrency, running)
	}
	return load
}
