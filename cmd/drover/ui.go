package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/drover/drover/internal/ui"
)

func (a *app) uiCommand() *cobra.Command {
	var port uint16
	cmd := &cobra.Command{
		Use:   "ui [CONSUMER...]",
		Short: "Serve a local page of backlogs and dead letters",
		Long: `Serve a page of backlogs and dead letters on 127.0.0.1, until Ctrl-C.

The link that it prints holds a token, new for each run. Whoever has it on this
machine can read messages and redrive them.`,
		ValidArgsFunction: a.completeConsumers,
		RunE: func(cmd *cobra.Command, names []string) error {
			consumers, err := a.consumers(names...)
			if err != nil {
				return err
			}
			return ui.Serve(cmd.Context(), port, consumers, func(url string) error {
				return a.print(map[string]string{"url": url}, func(w io.Writer) { fmt.Fprintf(w, "Open %s\nCtrl-C stops it.\n", url) })
			})
		},
	}
	cmd.Flags().Uint16Var(&port, "port", 0, "listen on this `port` (default any that is free)")
	return cmd
}
