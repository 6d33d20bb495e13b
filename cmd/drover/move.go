package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/drover/drover/internal/ops"
	"github.com/drover/drover/transport"
)

// verb is a way to take letters out of the dead-letter queue, and its wording.
type verb struct {
	action            transport.Action
	name, doing, did  string
	short, long, asks string
	example           string
}

var (
	redrive = verb{
		action: transport.Redrive, name: "redrive", doing: "Redriving", did: "Redrove",
		short: "Send dead letters back to their queue",
		long: `Send dead letters back to their queue, each with its ID and a fresh set of
attempts. A letter is removed only once the broker has confirmed its copy, so a
redrive that is killed loses none, though it may leave a few in both queues.`,
		asks: "Send %s back to the queue of %s?",
		example: `  drover dlq redrive payments --error timeout --dry-run
  drover dlq redrive payments --all --limit 5
  drover dlq redrive payments --cause 5be0c1d7 --rate 200/s --yes`,
	}
	purge = verb{
		action: transport.Purge, name: "purge", doing: "Purging", did: "Purged",
		short:   "Delete dead letters for good",
		long:    `Delete dead letters for good. To keep a copy, run 'drover dlq export' first.`,
		asks:    "Delete %s of %s for good?",
		example: `  drover dlq purge payments --reason malformed --older-than 7d`,
	}
)

// move is one redrive or purge.
type move struct {
	*app
	verb
	pass             ops.Pass
	all, yes, dryRun bool
}

type moveResult struct {
	Action string `json:"action"`
	DryRun bool   `json:"dry_run"`
	ops.Tally
	Seconds float64 `json:"seconds"`
}

func (a *app) moveCommand(v verb) *cobra.Command {
	m := &move{app: a, verb: v, pass: ops.Pass{Action: v.action}}
	cmd := &cobra.Command{
		Use:   v.name + " CONSUMER",
		Short: v.short,
		Long: v.long + `

It needs a filter or --all. It shows what matches and asks, and then acts on
those very letters, and on none that has died since.`,
		Example: v.example,
		PreRunE: func(*cobra.Command, []string) error { return m.checkFlags() },
	}
	addFilterFlags(cmd, &m.pass.Filter)
	cmd.Flags().BoolVar(&m.all, "all", false, v.name+" every letter")
	addFlag(cmd, &m.pass.Filter.Limit, "limit", parseCount, v.name+" at most this `number` of letters")
	addFlag(cmd, &m.pass.Rate, "rate", parseRate, "go no faster than this `rate`, such as 200/s or 30/m")
	cmd.Flags().BoolVar(&m.dryRun, "dry-run", false, "show what matches, and change nothing")
	cmd.Flags().BoolVarP(&m.yes, "yes", "y", false, "do not ask")
	return a.onConsumer(cmd, 0, m.run)
}

func (m *move) checkFlags() error {
	switch narrows := m.pass.Filter.Narrows(); {
	case !narrows && !m.all:
		return usagef("say which letters to %s: give --cause, --reason, --error, --id, --older-than or --newer-than, or else --all", m.name)
	case narrows && m.all:
		return usagef("give a filter or --all, not both")
	case !m.yes && !m.dryRun && (!m.isTerminal(m.in) || !m.isTerminal(m.errOut)):
		return usagef("there is no terminal to ask on; see what would happen with --dry-run, then add --yes")
	}
	return nil
}

func (m *move) run(ctx context.Context, c *ops.Consumer, _ []string) error {
	if m.dryRun {
		survey, err := m.survey(ctx, c, m.pass.Filter, 0, nil)
		if err != nil && survey.Seen == 0 {
			return err
		}
		defer m.notes(survey.Tally)
		return errors.Join(incomplete("count", err), m.print(moveResult{Action: m.name, DryRun: true, Tally: survey.Tally}, func(w io.Writer) {
			writeCauses(w, c, survey)
			fmt.Fprintf(w, "\nThis would %s %s. Nothing was changed.\n", m.name, survey.Matched.Of("letter"))
		}))
	}

	total := ops.Count(transport.Unknown)
	switch {
	case !m.yes:
		agreed, err := m.ask(ctx, c)
		if err != nil {
			return err
		}
		if total = agreed; total == 0 {
			return m.print(moveResult{Action: m.name}, func(io.Writer) {})
		}
	case m.pass.Filter.Limit > 0:
		total = ops.Count(m.pass.Filter.Limit)
	case m.all:
		total = c.Stats(ctx).Dead
	}
	return m.act(ctx, c, total)
}

// ask narrows the pass to the letters that it shows, and returns how many they are.
func (m *move) ask(ctx context.Context, c *ops.Consumer) (ops.Count, error) {
	m.pass.Only = new(ops.Selection)
	survey, err := m.survey(ctx, c, m.pass.Filter, 0, m.pass.Only)
	if err != nil && (survey.Matched == 0 || ctx.Err() != nil) {
		return 0, err
	}
	if err := columns(m.errOut, func(w io.Writer) { writeCauses(w, c, survey) }); err != nil {
		return 0, err
	}
	m.notes(survey.Tally)
	if err != nil {
		m.notef("There may be more: %s", ops.Line(err.Error()))
	}
	if survey.Matched > 0 && !m.confirm(ctx, "\n"+fmt.Sprintf(m.asks, survey.Matched.Of("letter"), c.Name)) {
		return 0, cmp.Or(ctx.Err(), errors.New("not confirmed, so nothing was changed"))
	}
	return survey.Matched, nil
}

func (m *move) act(ctx context.Context, c *ops.Consumer, total ops.Count) error {
	bar := m.progress(m.doing, total)
	m.pass.Visit = func(ops.Letter) error {
		bar.step()
		return nil
	}
	tally, err := c.Sweep(ctx, m.pass)
	bar.end()
	if err != nil && tally.Matched == 0 {
		return err
	}

	took := time.Since(bar.began)
	printErr := m.print(moveResult{Action: m.name, Tally: tally, Seconds: took.Seconds()}, func(w io.Writer) {
		if tally.Matched == 0 {
			fmt.Fprintf(w, "Nothing to %s: no letter matches, and %s has %s.\n", m.name, c.Name, tally.Seen.Of("dead letter"))
			return
		}
		fmt.Fprintf(w, "%s %s of %s in %s.\n", m.did, tally.Done.Of("dead letter"), c.Name, ops.Duration(took))
	})
	switch {
	case err != nil:
		m.notef("The %s stopped early; run it again for the rest.", m.name)
	case m.yes:
		m.notes(tally)
	case tally.Done < total:
		m.notef("%s of those confirmed had gone, or are held by another reader.", total-tally.Done)
	}
	return errors.Join(err, printErr)
}
