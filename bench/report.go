package main

import (
	"bytes"
	"cmp"
	"fmt"
	"html"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/drover/drover/internal/scale"
)

// standings are a case's results, by contender.
type standings struct {
	Case
	results map[string][]Result
}

func median[T cmp.Ordered](results []Result, field func(Result) T) T {
	values := make([]T, len(results))
	for i, r := range results {
		values[i] = field(r)
	}
	slices.Sort(values)
	return values[len(values)/2]
}

func (s standings) rate(contender string) float64 {
	return median(s.results[contender], func(r Result) float64 { return r.PerSecond })
}

func (s standings) ran() []string {
	return slices.DeleteFunc(slices.Clone(s.Contenders), func(name string) bool { return s.results[name] == nil })
}

func printHeader(w io.Writer) {
	fmt.Fprintln(w, "| Case | Contender | Messages/s | Drover ÷ this | CPU µs/message | Peak MiB | Also |")
	fmt.Fprintln(w, "|---|---|--:|--:|--:|--:|---|")
}

func (s standings) print(w io.Writer) {
	_, name, _ := strings.Cut(s.Name, " ")
	if s.Slots > 0 {
		name += fmt.Sprintf(" (%s, concurrency %d)", s.Broker, s.Slots)
	}
	ran := s.ran()
	for _, contender := range ran {
		results := s.results[contender]
		rate, ratio, cpu := fmt.Sprintf("%.0f", s.rate(contender)), "", ""
		if s.Idle > 0 {
			rate = ""
		} else if s.DeadLetters == 0 {
			cpu = fmt.Sprintf("%.1f", median(results, func(r Result) float64 { return r.CPU.Seconds() * 1e6 }))
		}
		if contender != ran[0] {
			ratio = fmt.Sprintf("%.2f", s.rate(ran[0])/s.rate(contender))
		}
		memory := ""
		if peak := median(results, func(r Result) int { return r.PeakMemory >> 20 }); peak > 0 {
			memory = fmt.Sprint(peak)
		}
		fmt.Fprintf(w, "| %s | %s | %s | %s | %s | %s | %s |\n", name, contender, rate, ratio, cpu, memory, strings.Join(s.notes(contender), "; "))
		name = ""
	}
}

func (s standings) notes(contender string) (notes []string) {
	results := s.results[contender]
	note := func(applies bool, format string, field func(Result) float64) {
		if applies {
			notes = append(notes, fmt.Sprintf(format, median(results, field)))
		}
	}
	note(s.Work > 0 && s.Downstream == 0, "slots %.0f%% busy", func(r Result) float64 { return 100 * r.Busy })
	note(s.Broker == "sqs", "%.2f requests/message", func(r Result) float64 { return r.Requests })
	note(s.Broker == "sqs", "%.0f held", func(r Result) float64 { return float64(r.MostHeld) })
	note(s.Arrivals > 0, "p99 %.2f ms", func(r Result) float64 { return float64(r.P99) / float64(time.Millisecond) })
	note(s.Idle > 0, "%.2f%% of a core", func(r Result) float64 { return 100 * r.CPU.Seconds() })
	note(s.Downstream > 0, "the model predicts %.0f", func(Result) float64 {
		load := scale.Load{HandlerTime: s.Work, Concurrency: s.Slots, FleetConcurrency: s.Downstream}
		return load.Throughput(Trial{Contender: contender}.workers())
	})
	return notes
}

// drawChart draws a bar for each contender in the headline cases.
func drawChart(all []standings) []byte {
	all = slices.DeleteFunc(all, func(s standings) bool { return !strings.HasPrefix(s.Name, "headline") })
	var most float64
	for _, s := range all {
		for _, contender := range s.ran() {
			most = max(most, s.rate(contender))
		}
	}

	var body bytes.Buffer
	y := 10
	for _, s := range all {
		y += 24
		fmt.Fprintf(&body, `<text x="12" y="%d" font-weight="bold">RabbitMQ %s, messages/s</text>`+"\n",
			y-8, html.EscapeString(strings.TrimPrefix(s.Name, "headline ")))
		for _, contender := range s.ran() {
			width, colour := int(520*s.rate(contender)/most), "#b6bec8"
			if contender == "drover" {
				colour = "#1f6feb"
			}
			fmt.Fprintf(&body, `<text x="92" y="%d" text-anchor="end">%s</text><rect x="100" y="%d" width="%d" height="16" fill="%s"/><text x="%d" y="%[1]d">%.0[7]f</text>`+"\n",
				y+13, contender, y, width, colour, 106+width, s.rate(contender))
			y += 20
		}
		y += 8
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="700" height="%d" font-family="sans-serif" font-size="13">`+
		"\n"+`<rect width="100%%" height="100%%" fill="white"/>`+"\n%s</svg>\n", y, &body)
}
