package ui

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/drover/drover/internal/ops"
	"github.com/drover/drover/internal/wait"
)

const (
	sampleInterval = 2 * time.Second
	// A chart widens from minSpan to maxSpan as samples come.
	minSpan, maxSpan = time.Minute, 10 * time.Minute
	// The size of the viewBox in templates/cards.html.
	chartWidth, chartHeight = 600, 100
)

// watched is a consumer and its recent backlog.
type watched struct {
	*ops.Consumer

	mu      sync.Mutex
	latest  ops.Stats
	samples []sample
}

type sample struct {
	at      time.Time
	backlog ops.Count
}

func (w *watched) watch(ctx context.Context) {
	for live := true; live; live = wait.Sleep(ctx, sampleInterval) {
		stats, now := w.Stats(ctx), time.Now()
		w.mu.Lock()
		w.latest = stats
		w.samples = slices.DeleteFunc(append(w.samples, sample{now, stats.Backlog}), func(s sample) bool { return now.Sub(s.at) > maxSpan })
		w.mu.Unlock()
	}
}

type card struct {
	ops.Stats
	Chart chart
}

// Card is what the templates show of the consumer.
func (w *watched) Card() card {
	w.mu.Lock()
	defer w.mu.Unlock()
	return card{w.latest, draw(w.samples)}
}

// chart holds SVG paths. An unknown backlog leaves a gap in them.
type chart struct {
	Line, Area string
	Peak       ops.Count
	Span       string
}

func draw(samples []sample) chart {
	if len(samples) == 0 {
		return chart{}
	}
	end := samples[len(samples)-1].at
	span := max(minSpan, end.Sub(samples[0].at))
	c := chart{Peak: slices.MaxFunc(samples, func(a, b sample) int { return int(a.backlog - b.backlog) }).backlog, Span: ops.Duration(span)}

	var line, area strings.Builder
	for i, s := range samples {
		if !s.backlog.Known() {
			continue
		}
		x := chartWidth * (1 - float64(end.Sub(s.at))/float64(span))
		y := chartHeight * (1 - 0.92*float64(s.backlog)/float64(max(1, c.Peak)))
		if i == 0 || !samples[i-1].backlog.Known() {
			fmt.Fprintf(&line, "M%.1f %.1f", x, y)
			fmt.Fprintf(&area, "M%.1f %d", x, chartHeight)
		}
		fmt.Fprintf(&line, "L%.1f %.1f", x, y)
		fmt.Fprintf(&area, "L%.1f %.1f", x, y)
		if i == len(samples)-1 || !samples[i+1].backlog.Known() {
			fmt.Fprintf(&area, "V%dZ", chartHeight)
		}
	}
	c.Line, c.Area = line.String(), area.String()
	return c
}
