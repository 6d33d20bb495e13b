package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/drover/drover/internal/ops"
	"github.com/drover/drover/transport"
)

const (
	// errorWidth is how much of an error fits in a table.
	errorWidth = 100
	// shownCauses is how many causes fit on a screen.
	shownCauses = 15
)

func (a *app) dlqCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dlq",
		Short: "List, show, export, redrive and purge dead letters",
		Long: `List, show, export, redrive and purge a consumer's dead letters.

All five take the same filters, and a letter must meet every one given.
Letters of other queues that share the dead-letter queue are left alone.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(a.listCommand(), a.showCommand(), a.exportCommand(), a.moveCommand(redrive), a.moveCommand(purge))
	return cmd
}

func (a *app) listCommand() *cobra.Command {
	var filter ops.Filter
	listed := 20
	cmd := &cobra.Command{
		Use:   "list CONSUMER",
		Short: "Group dead letters by cause, and list the first few",
		Example: `  drover dlq list payments
  drover dlq list payments --reason exhausted --newer-than 2h`,
	}
	addFilterFlags(cmd, &filter)
	addFlag(cmd, &listed, "limit", parseCount, "list this `number` of letters; the counts cover them all (default 20)")
	return a.onConsumer(cmd, 0, func(ctx context.Context, c *ops.Consumer, _ []string) error {
		survey, err := a.survey(ctx, c, filter, listed, nil)
		if err != nil && survey.Seen == 0 {
			return err
		}
		defer a.notes(survey.Tally)
		return errors.Join(incomplete("list", err), a.print(survey, func(w io.Writer) {
			writeCauses(w, c, survey)
			if survey.Matched == 0 {
				return
			}
			fmt.Fprintln(w, "\nID\tDIED\tATTEMPTS\tCAUSE\tERROR")
			for _, e := range survey.Letters {
				fmt.Fprintf(w, "%s\t%s\t%d\t%s\t%s\n", e.ID, ops.Ago(e.Time), e.Attempts, e.Cause, ops.Short(e.Error, errorWidth))
			}
			if more := survey.Matched - ops.Count(len(survey.Letters)); more > 0 {
				fmt.Fprintf(w, "… and %s more; raise --limit, or narrow with --cause\n", more)
			}
		}))
	})
}

// survey shows its progress, since a deep queue takes a while to read. It adds
// what matches to selection, unless that is nil.
func (a *app) survey(ctx context.Context, c *ops.Consumer, filter ops.Filter, listed int, selection *ops.Selection) (ops.Survey, error) {
	bar := a.progress("Found", transport.Unknown)
	defer bar.end()
	return c.Survey(ctx, filter, listed, func(l ops.Letter) {
		bar.step()
		if selection != nil {
			selection.Add(l)
		}
	})
}

func incomplete(what string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the %s is incomplete: %w", what, err)
}

func writeCauses(w io.Writer, c *ops.Consumer, s ops.Survey) {
	switch {
	case s.Seen == 0:
		fmt.Fprintf(w, "%s has no dead letters.\n", c.Name)
	case s.Limited:
		fmt.Fprintf(w, "%s: stopped at --limit, with %s matched and more unread\n", c.Name, s.Matched.Of("dead letter"))
	case s.Matched == s.Seen:
		fmt.Fprintf(w, "%s: %s\n", c.Name, s.Seen.Of("dead letter"))
	default:
		fmt.Fprintf(w, "%s: %s of %s matched\n", c.Name, s.Matched, s.Seen.Of("dead letter"))
	}
	if s.Matched == 0 {
		return
	}
	fmt.Fprintln(w, "\nCOUNT\tCAUSE\tREASON\tFIRST\tLAST\tERROR")
	rest := s.Matched
	for _, cause := range s.Causes[:min(len(s.Causes), shownCauses)] {
		rest -= cause.Count
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\n", cause.Count, cause.Name, cause.Reason,
			ops.Ago(cause.Oldest), ops.Ago(cause.Newest), ops.Short(cause.Error, errorWidth))
	}
	if rest > 0 {
		fmt.Fprintf(w, "… and %s with other causes\n", rest.Of("letter"))
	}
}

func (a *app) showCommand() *cobra.Command {
	var filter ops.Filter
	cmd := &cobra.Command{
		Use:   "show CONSUMER [ID...]",
		Short: "Show dead letters in full: error, headers and body",
		Long: `Show dead letters in full: error, headers and body. With no ID, show the first
that matches the filters. With --json, print lines of an export.

It exits with 1 if none matches.`,
		Example: `  drover dlq show payments pay-1042
  drover dlq show payments --cause 5be0c1d7 --limit 3`,
	}
	addFilterFlags(cmd, &filter)
	addFlag(cmd, &filter.Limit, "limit", parseCount, "show at most this `number` of letters (default 1, or all with the IDs)")
	return a.onConsumer(cmd, math.MaxInt-1, func(ctx context.Context, c *ops.Consumer, ids []string) error {
		filter.IDs = append(filter.IDs, ids...)
		if len(filter.IDs) == 0 {
			filter.Limit = cmp.Or(filter.Limit, 1)
		}
		separator := ""
		tally, err := c.Sweep(ctx, ops.Pass{Filter: filter, Visit: func(l ops.Letter) error {
			if a.json {
				return l.Export(a.out)
			}
			fmt.Fprint(a.out, separator)
			separator = "\n---\n"
			return writeLetter(a.out, l)
		}})
		a.notes(tally)
		if err == nil && tally.Matched == 0 {
			err = fmt.Errorf("no letter matches; %s has %s", c.Name, tally.Seen.Of("dead letter"))
		}
		return err
	})
}

func writeLetter(out io.Writer, l ops.Letter) error {
	died := "unknown"
	if at := l.Failure.Time; !at.IsZero() {
		died = at.UTC().Format(time.RFC3339) + ", " + ops.Ago(at)
	}
	body, kind := ops.Body(l.Body)
	err := columns(out, func(w io.Writer) {
		for _, field := range [][2]string{
			{"ID", cmp.Or(l.ID, "(none)")}, {"Ref", l.Ref()}, {"Group", l.Group}, {"Queue", l.Failure.Queue}, {"Died", died},
			{"Attempts", fmt.Sprint(l.Failure.Attempts)}, {"Reason", l.Reason()}, {"Error", l.Failure.Error},
		} {
			if field[1] != "" {
				fmt.Fprintf(w, "%s\t%s\n", field[0], ops.Line(field[1]))
			}
		}
		if len(l.Headers) > 0 {
			fmt.Fprintln(w, "\nHeaders")
		}
		for _, name := range slices.Sorted(maps.Keys(l.Headers)) {
			fmt.Fprintf(w, "  %s\t%s\n", ops.Line(name), ops.Line(l.Headers[name]))
		}
	})
	if err == nil {
		_, err = fmt.Fprintf(out, "\nBody (%s, %s)\n%s\n", kind, ops.Count(len(l.Body)).Of("byte"), body)
	}
	return err
}

func (a *app) exportCommand() *cobra.Command {
	var filter ops.Filter
	var path string
	cmd := &cobra.Command{
		Use:   "export CONSUMER",
		Short: "Write dead letters as JSON Lines, and leave them where they are",
		Long: `Write dead letters as JSON Lines, and leave them where they are. Every byte of
each ID, header and body is kept, and 'drover send --jsonl' reads the result.`,
		Example: `  drover dlq export payments --output dead.jsonl
  drover dlq export payments --reason permanent | jq -r .body`,
	}
	addFilterFlags(cmd, &filter)
	addFlag(cmd, &filter.Limit, "limit", parseCount, "export at most this `number` of letters")
	addFlag(cmd, &path, "output", parseText, "write to this new `file`, which only you can read; - is the standard output")
	return a.onConsumer(cmd, 0, func(ctx context.Context, c *ops.Consumer, _ []string) error {
		out, finish := a.out, func() error { return nil }
		toFile := path != "" && path != "-"
		if toFile {
			// An earlier export may be the only copy of letters that were since purged.
			file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
			if err != nil {
				return err
			}
			out, finish = file, func() error { return errors.Join(file.Sync(), file.Close()) }
		}
		buffer := bufio.NewWriterSize(out, 64<<10)
		tally, err := c.Sweep(ctx, ops.Pass{Filter: filter, Visit: func(l ops.Letter) error { return l.Export(buffer) }})
		if err = cmp.Or(err, buffer.Flush(), finish()); err != nil {
			switch {
			case toFile && tally.Matched == 0:
				return errors.Join(err, os.Remove(path))
			case toFile:
				a.notef("The export stopped early, so %s may lack letters. Do not purge what it lacks.", ops.Line(path))
			}
			return incomplete("export", err)
		}
		a.notef("Exported %s of %s.", tally.Matched.Of("dead letter"), c.Name)
		a.notes(tally)
		return nil
	})
}
