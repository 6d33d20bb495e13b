package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/drover/drover/internal/ops"
)

type checkResult struct {
	// Config lists the mistakes in the file. With any, no server is reached.
	Config    []string     `json:"config_errors"`
	Consumers []ops.Report `json:"consumers"`
	Errors    ops.Count    `json:"errors"`
	Warnings  ops.Count    `json:"warnings"`
}

func (a *app) checkCommand() *cobra.Command {
	var strict bool
	cmd := &cobra.Command{
		Use:   "check [CONSUMER...]",
		Short: "Validate the config, reach every broker and store, and report what is unsafe",
		Long: `Validate the config, reach every broker and store, and report missing rights and
unsafe set-ups, each with its remedy. It takes no message and creates nothing.

It exits with 1 if a worker could not run.`,
		ValidArgsFunction: a.completeConsumers,
		RunE: func(cmd *cobra.Command, names []string) error {
			result := checkResult{Config: []string{}, Consumers: []ops.Report{}}
			config, err := a.readConfig()
			if err == nil {
				err = ops.Validate(config)
			}
			if err != nil {
				for line := range strings.SplitSeq(err.Error(), "\n") {
					result.Config = append(result.Config, ops.Line(line))
				}
			} else {
				consumers, err := a.choose(config, names)
				if err != nil {
					return err
				}
				result.Consumers = ops.Each(cmd.Context(), consumers, (*ops.Consumer).Check)
			}
			if err := cmd.Context().Err(); err != nil {
				return err
			}
			result.count()
			if err := a.print(result, result.write); err != nil {
				return err
			}
			if result.Errors > 0 || strict && result.Warnings > 0 {
				return errReported
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&strict, "strict", false, "exit with 1 for warnings too")
	return cmd
}

func (r *checkResult) count() {
	r.Errors = ops.Count(len(r.Config))
	for _, report := range r.Consumers {
		for _, finding := range report.Findings {
			switch finding.Level {
			case ops.Error:
				r.Errors++
			case ops.Warning:
				r.Warnings++
			}
		}
	}
}

func (r *checkResult) write(w io.Writer) {
	for _, mistake := range r.Config {
		fmt.Fprintln(w, mistake)
	}
	for i, report := range r.Consumers {
		if i > 0 {
			fmt.Fprintln(w)
		}
		fmt.Fprintln(w, report.Consumer)
		for _, f := range report.Findings {
			// Each clause has a line, which sets a remedy apart from its problem.
			fmt.Fprintf(w, "  %-7s\t%-7s\t%s\n", f.Level, f.Subject, strings.ReplaceAll(f.Text, "; ", ";\n\t\t"))
		}
	}
	fmt.Fprintf(w, "\n%s, %s.\n", r.Errors.Of("error"), r.Warnings.Of("warning"))
}
