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
	"github.com/drover/drover/internal/wait"
)

type statsResult struct {
	Time      time.Time   `json:"time"`
	Consumers []ops.Stats `json:"consumers"`
}

func (a *app) statsCommand() *cobra.Command {
	var watch bool
	var interval time.Duration
	cmd := &cobra.Command{
		Use:   "stats [CONSUMER...]",
		Short: "Count each consumer's backlog, messages in flight, delayed messages and dead letters",
		Long: `Count each consumer's backlog, messages in flight, delayed messages and dead
letters. A count that the broker does not give is "unknown", or null in JSON.

It exits with 1 if a broker could not be asked.`,
		ValidArgsFunction: a.completeConsumers,
		RunE: func(cmd *cobra.Command, names []string) error {
			consumers, err := a.consumers(names...)
			if err != nil {
				return err
			}
			ctx := cmd.Context()
			if watch || interval > 0 {
				return a.watch(ctx, consumers, cmp.Or(interval, 2*time.Second))
			}
			result := measure(ctx, consumers)
			if err := ctx.Err(); err != nil {
				return err
			}
			if err := a.print(result, result.write); err != nil {
				return err
			}
			if slices.ContainsFunc(result.Consumers, func(s ops.Stats) bool { return s.Error != "" }) {
				return errReported
			}
			return nil
		},
	}
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "keep counting until Ctrl-C; with --json, a line each time")
	addFlag(cmd, &interval, "interval", parseDuration, "watch, with this `duration` between counts (default 2s)")
	return cmd
}

func measure(ctx context.Context, consumers []*ops.Consumer) statsResult {
	stats := ops.Each(ctx, consumers, (*ops.Consumer).Stats)
	return statsResult{time.Now(), stats}
}

// watch prints counts until ctx ends, which is no failure.
func (a *app) watch(ctx context.Context, consumers []*ops.Consumer, interval time.Duration) error {
	for ; ; wait.Sleep(ctx, interval) {
		result := measure(ctx, consumers)
		if ctx.Err() != nil {
			return nil
		}
		if err := a.print(result, func(w io.Writer) { result.writeFrame(w, a.isTerminal(a.out)) }); err != nil {
			return err
		}
	}
}

func (r statsResult) writeFrame(w io.Writer, redraw bool) {
	if redraw {
		fmt.Fprint(w, clearScreen)
	}
	fmt.Fprintln(w, r.Time.Format(time.TimeOnly))
	r.write(w)
	fmt.Fprintln(w)
}

func (r statsResult) write(w io.Writer) {
	fmt.Fprintln(w, "CONSUMER\tBROKER\tQUEUE\tBACKLOG\tIN FLIGHT\tDELAYED\tDEAD LETTERS")
	for _, s := range r.Consumers {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n",
			s.Consumer, cmp.Or(s.System, "-"), cmp.Or(ops.Line(s.Queue), "-"), s.Backlog, s.InFlight, s.Delayed, s.Dead)
	}
	for _, s := range r.Consumers {
		if s.Error != "" {
			fmt.Fprintf(w, "\n%s: %s\n", s.Consumer, s.Error)
		}
	}
}
