// Command drover checks a worker's config, counts its queues, and reads and
// mends its dead letters. See docs/cli.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"

	_ "github.com/drover/drover/idempotency/pgstore"
	_ "github.com/drover/drover/idempotency/redisstore"
	"github.com/drover/drover/internal/ops"
	_ "github.com/drover/drover/transport/memory"
	_ "github.com/drover/drover/transport/rabbitmq"
	_ "github.com/drover/drover/transport/servicebus"
	_ "github.com/drover/drover/transport/sqs"
	"github.com/drover/drover/worker"
)

const (
	exitFailed      = 1
	exitUsage       = 2
	exitInterrupted = 130
	exitPipeClosed  = 141
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)   // a second Ctrl-C ends the process at once
	signal.Ignore(syscall.SIGPIPE) // so that a sweep piped into head still hands its letters back
	logging.Disable()              // go-redis would repeat each error that it returns
	a := &app{in: os.Stdin, out: os.Stdout, errOut: os.Stderr, isTerminal: isTerminal}
	os.Exit(a.run(ctx, os.Args[1:]))
}

// app is one run of the command. Results go to out, and all else to errOut.
type app struct {
	in          io.Reader
	out, errOut io.Writer
	isTerminal  func(stream any) bool

	configPath string
	json       bool
	opened     []*ops.Consumer
}

// usageError is a mistake in the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// errReported fails a command whose output already says why.
var errReported = errors.New("already reported")

func (a *app) run(ctx context.Context, args []string) (exit int) {
	root, parsed := a.root(), false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		parsed = err == nil
		return err
	}
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	for _, c := range a.opened {
		err = errors.Join(err, c.Close())
	}

	_, misused := errors.AsType[usageError](err)
	file, _ := errors.AsType[*fs.PathError](err)
	switch {
	case err == nil:
		return 0
	case ctx.Err() != nil:
		a.notef("drover: interrupted")
		return exitInterrupted
	case file != nil && errors.Is(file, syscall.EPIPE):
		return exitPipeClosed
	case misused || !parsed:
		a.notef("drover: %s\nRun '%s --help' for usage.", ops.Lines(err.Error()), cmd.CommandPath())
		return exitUsage
	case !errors.Is(err, errReported):
		a.notef("drover: %s", ops.Lines(err.Error()))
	}
	return exitFailed
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "drover",
		Short: "Check, watch and mend the queues of a Drover worker",
		Long: `Check, watch and mend the queues of a Drover worker.

Commands read the worker's own config file, and its environment variables.
None of them creates a queue.

Exit codes: 0 done, 1 failed, 2 wrong usage, 130 interrupted.`,
		Example: `  drover check
  drover stats --watch
  drover dlq list payments
  drover dlq redrive payments --error timeout`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		root.Version = build.Main.Version
	}
	root.SetIn(a.in)
	root.SetOut(a.out)
	root.SetErr(a.errOut)
	root.PersistentFlags().StringVarP(&a.configPath, "config", "c", "drover.yaml", "the worker's config `file`")
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print results as JSON")
	root.AddCommand(a.checkCommand(), a.statsCommand(), a.dlqCommand(), a.sendCommand(), a.planCommand(), a.uiCommand())
	return root
}

func (a *app) readConfig() (worker.Config, error) {
	config, err := worker.ReadConfig(a.configPath)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w; name the worker's config file with --config", err)
	}
	return config, err
}

// consumers returns the named consumers, or all if none is named.
func (a *app) consumers(names ...string) ([]*ops.Consumer, error) {
	config, err := a.readConfig()
	if err != nil {
		return nil, err
	}
	return a.choose(config, names)
}

func (a *app) choose(config worker.Config, names []string) ([]*ops.Consumer, error) {
	log := slog.New(slog.NewTextHandler(a.errOut, &slog.HandlerOptions{Level: slog.LevelWarn}))
	consumers, err := ops.Consumers(config, log, names...)
	if err != nil {
		return nil, usageError{err}
	}
	a.opened = append(a.opened, consumers...)
	return consumers, nil
}

// onConsumer completes cmd as one whose first argument is a consumer, with at most `more` after it.
func (a *app) onConsumer(cmd *cobra.Command, more int, run func(context.Context, *ops.Consumer, []string) error) *cobra.Command {
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) == 0 {
			return errors.New("name a consumer from the config; `drover stats` lists them")
		} else if len(args)-1 > more {
			return fmt.Errorf("unexpected argument %q", args[more+1])
		}
		return nil
	}
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return a.completeConsumers(cmd, args, prefix)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		consumers, err := a.consumers(args[0])
		if err != nil {
			return err
		}
		return run(cmd.Context(), consumers[0], args[1:])
	}
	return cmd
}

func (a *app) completeConsumers(*cobra.Command, []string, string) (names []string, _ cobra.ShellCompDirective) {
	consumers, _ := a.consumers() // a config that cannot be read completes nothing
	for _, c := range consumers {
		names = append(names, c.Name)
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
