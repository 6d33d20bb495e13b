package ops

import (
	"context"
	"sync"

	"github.com/drover/drover/transport"
)

// Stats counts one consumer's messages.
type Stats struct {
	Consumer string `json:"consumer"`
	System   string `json:"system,omitempty"`
	Queue    string `json:"queue,omitempty"`
	Backlog  Count  `json:"backlog"`
	InFlight Count  `json:"in_flight"`
	Delayed  Count  `json:"delayed"`
	Dead     Count  `json:"dead_letters"`
	// Error says why the counts are unknown, if the broker could not be asked.
	Error string `json:"error,omitempty"`
}

// Unmeasured returns c's stats with every count unknown.
func (c *Consumer) Unmeasured() Stats {
	const unknown = transport.Unknown
	return Stats{Consumer: c.Name, Backlog: unknown, InFlight: unknown, Delayed: unknown, Dead: unknown}
}

// Stats asks the broker for c's counts.
func (c *Consumer) Stats(ctx context.Context) Stats {
	stats := c.Unmeasured()
	measurer, info, err := open[transport.Measurer](ctx, c, "count messages")
	stats.System, stats.Queue = info.System, info.Name
	var depth transport.Depth
	if err == nil {
		ctx, cancel := context.WithTimeout(ctx, reachTimeout)
		defer cancel()
		depth, err = measurer.Depth(ctx)
	}
	if err != nil {
		stats.Error = Line(err.Error())
		return stats
	}
	stats.Backlog, stats.InFlight = Count(depth.Ready), Count(depth.InFlight)
	stats.Delayed, stats.Dead = Count(depth.Delayed), Count(depth.Dead)
	return stats
}

// Each calls f on all the consumers at once, so that silent servers are waited
// for together, and returns the results in order.
func Each[T any](ctx context.Context, consumers []*Consumer, f func(*Consumer, context.Context) T) []T {
	results := make([]T, len(consumers))
	var calls sync.WaitGroup
	for i, c := range consumers {
		calls.Go(func() { results[i] = f(c, ctx) })
	}
	calls.Wait()
	return results
}
