package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/drover/drover/internal/ops"
	"github.com/drover/drover/internal/scale"
	"github.com/drover/drover/worker"
)

const (
	// horizon is how far ahead the table gives the backlog.
	horizon = 5 * time.Minute
	// mostWorkers keeps the arithmetic in range where nothing else caps it.
	mostWorkers = 1_000_000
)

type planResult struct {
	Workers   int         `json:"workers"`
	LimitedBy scale.Limit `json:"limited_by,omitempty"`
	Rows      []planRow   `json:"rows"`

	load scale.Load
}

type planRow struct {
	Workers    int       `json:"workers"`
	Throughput float64   `json:"throughput"`
	Wait       float64   `json:"wait_seconds"`
	Backlog    ops.Count `json:"backlog_in_5m"`
}

func (a *app) planCommand() *cobra.Command {
	var load scale.Load
	cmd := &cobra.Command{
		Use:   "plan [CONSUMER]",
		Short: "Work out how many workers to run",
		Long: `Print throughput and backlog as workers are added, and the number to run. It is
the model behind a worker's /scale endpoint.

With a consumer, its config and its backlog now fill in what the flags leave
out. Without one, no config is read.`,
		Example: `  drover plan --arrival 500/s --handler-time 200ms --backlog 60000 --downstream-rate 1500/s
  drover plan payments --arrival 500/s --handler-time 200ms`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.completeConsumers,
		RunE: func(cmd *cobra.Command, names []string) error {
			if load.Backlog < 0 {
				return usagef("--backlog cannot be negative")
			}
			settings, exclusive := worker.Consumer{Scale: worker.Scale{MaxWorkers: mostWorkers}}, false
			if len(names) > 0 {
				consumers, err := a.consumers(names...)
				if err != nil {
					return err
				}
				c := consumers[0]
				settings, exclusive = c.Settings, c.Exclusive()
				if !cmd.Flags().Changed("backlog") {
					if load.Backlog, err = backlog(cmd.Context(), c); err != nil {
						return err
					}
				}
			}
			result := plan(completeLoad(load, settings.WithDefaults()), exclusive)
			return a.print(result, result.write)
		},
	}
	cmd.Flags().SortFlags = false
	addFlag(cmd, &load.HandlerTime, "handler-time", parseDuration, "the mean `duration` of one handler run (required)")
	addFlag(cmd, &load.ArrivalRate, "arrival", parseRate, "the `rate` at which messages arrive, such as 500/s")
	cmd.Flags().IntVar(&load.Backlog, "backlog", 0, "the `number` of messages that wait now")
	addFlag(cmd, &load.Concurrency, "concurrency", parseCount, "the `number` of handlers in one worker (default 16)")
	addFlag(cmd, &load.TargetWait, "wait", parseDuration, "the acceptable `duration` in the queue (default 30s)")
	addFlag(cmd, &load.FleetRate, "downstream-rate", parseRate, "the highest `rate` that the downstream takes")
	addFlag(cmd, &load.FleetConcurrency, "downstream-concurrency", parseCount, "the `number` of calls that the downstream takes at once")
	addFlag(cmd, &load.MaxWorkers, "max-workers", parseCount, "the highest `number` of workers allowed")
	cobra.CheckErr(cmd.MarkFlagRequired("handler-time"))
	return cmd
}

func backlog(ctx context.Context, c *ops.Consumer) (int, error) {
	stats := c.Stats(ctx)
	if !stats.Backlog.Known() {
		return 0, fmt.Errorf("the backlog is unknown, so give it with --backlog: %s", cmp.Or(stats.Error, "the broker would not count it"))
	}
	return int(stats.Backlog), nil
}

// completeLoad fills in what the flags left out.
func completeLoad(load scale.Load, s worker.Consumer) scale.Load {
	load.WorkerRate = float64(s.Rate)
	load.Concurrency = cmp.Or(load.Concurrency, s.Concurrency.Max)
	load.TargetWait = cmp.Or(load.TargetWait, s.Scale.TargetWait)
	load.FleetRate = cmp.Or(load.FleetRate, float64(s.Fleet.Rate))
	load.FleetConcurrency = cmp.Or(load.FleetConcurrency, s.Fleet.Concurrency)
	load.MaxWorkers = min(cmp.Or(load.MaxWorkers, s.Scale.MaxWorkers), mostWorkers)
	return load
}

func plan(load scale.Load, exclusive bool) planResult {
	n, limit := load.Workers()
	counts := []int{max(1, n-1), n, n + 1, 2 * n}
	for workers := 1; workers < n; workers *= 2 {
		counts = append(counts, workers)
	}
	slices.Sort(counts)
	if exclusive {
		n, limit, counts = 1, scale.ByOrder, []int{1}
	}

	result := planResult{Workers: n, LimitedBy: limit, load: load}
	for _, workers := range slices.Compact(counts) {
		wait, _ := load.Wait(workers) // known, since the handler time is
		result.Rows = append(result.Rows, planRow{workers, load.Throughput(workers), wait.Seconds(), ops.Count(load.BacklogAfter(workers, horizon))})
	}
	return result
}

func (r planResult) write(w io.Writer) {
	load := r.load
	fmt.Fprintf(w, "The backlog is %s, and messages arrive at %s. One worker runs %s of %s each.\n\n", ops.Count(load.Backlog),
		perSecond(load.ArrivalRate), ops.Count(load.Concurrency).Of("handler"), load.HandlerTime)
	fmt.Fprintf(w, "WORKERS\tTHROUGHPUT\tWAIT NOW\tBACKLOG IN %s\n", ops.Duration(horizon))
	for _, row := range r.Rows {
		mark := ""
		if row.Workers == r.Workers {
			mark = "  ← run this many"
		}
		wait, _ := load.Wait(row.Workers)
		fmt.Fprintf(w, "%d\t%s\t%s\t%s%s\n", row.Workers, perSecond(row.Throughput), ops.Duration(wait.Round(100*time.Millisecond)), row.Backlog, mark)
	}

	fmt.Fprintf(w, "\nRun %s", ops.Count(r.Workers).Of("worker"))
	target, most := ops.Duration(load.TargetWait), load.Throughput(r.Workers)
	switch r.LimitedBy {
	case scale.Unlimited:
		fmt.Fprintf(w, ": the fewest that keep up with arrivals and keep the wait within %s.\n", target)
	case scale.ByOrder:
		fmt.Fprintln(w, ". More would only stand by, because order.key lets one consume at a time.")
	case scale.ByMaxWorkers:
		fmt.Fprintf(w, ", the most allowed. A wait of %s needs more.\n", target)
	default:
		fmt.Fprintf(w, ". More would not help, because the downstream caps throughput at %s.\n", perSecond(most))
	}
	if most < load.ArrivalRate*(1-1e-9) {
		fmt.Fprintf(w, "Messages arrive faster than that, so the backlog grows by %s.\n", perSecond(load.ArrivalRate-most))
	}
}
