package ops

import (
	"context"
	"strconv"
	"sync"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/drover/drover/transport"
)

// Count is a number of messages, or [transport.Unknown].
type Count int

// Known reports whether the broker gave the count.
func (n Count) Known() bool { return n >= 0 }

func (n Count) String() string {
	if !n.Known() {
		return "unknown"
	}
	return humanize.Comma(int64(n))
}

// Of returns the count and its noun, such as "1,200 dead letters".
func (n Count) Of(noun string) string {
	return n.String() + " " + english.PluralWord(int(n), noun, "")
}

// MarshalJSON writes an unknown count as null.
func (n Count) MarshalJSON() ([]byte, error) {
	if !n.Known() {
		return []byte("null"), nil
	}
	return strconv.AppendInt(nil, int64(n), 10), nil
}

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
