package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/drover/drover/internal/ops"
	"github.com/drover/drover/transport"
)

type sendResult struct {
	Sent ops.Count `json:"sent"`
	ID   string    `json:"id,omitempty"`
}

func (a *app) sendCommand() *cobra.Command {
	var file, lines string
	m := transport.Message{Headers: map[string]string{}}
	cmd := &cobra.Command{
		Use:   "send CONSUMER [BODY]",
		Short: "Send test messages, or an export, to a consumer's queue",
		Long: `Send one message from an argument or a file, or many from JSON Lines.

With --jsonl, each line is one JSON body, or a record from 'drover dlq export',
which keeps its ID and headers. No line is sent until all have been checked.
Any other message gets a random ID, unless --id gives it one.`,
		Example: `  drover send payments '{"payment_id": "p-1", "amount": 500}'
  drover send payments --file payment.json --id p-2 --header account=a-7
  drover send payments --jsonl dead.jsonl`,
	}
	cmd.Flags().SortFlags = false
	addFlag(cmd, &file, "file", parseText, "send this `file` as one message; - is the standard input")
	addFlag(cmd, &lines, "jsonl", parseText, "send each line of this `file`; - is the standard input")
	addFlag(cmd, &m.ID, "id", parseText, "the `ID` of the one message")
	addFlag(cmd, &m.Group, "group", parseText, "the FIFO `group` or session")
	cmd.Flags().Func("header", "add a header, as `NAME=VALUE`; may be repeated", func(text string) error {
		name, value, ok := strings.Cut(text, "=")
		if !ok {
			return errors.New("write NAME=VALUE")
		}
		if _, given := m.Headers[name]; given {
			return errors.New("give each header only once")
		}
		m.Headers[name] = value
		return nil
	})
	return a.onConsumer(cmd, 1, func(ctx context.Context, c *ops.Consumer, body []string) error {
		path := cmp.Or(file, lines)
		switch {
		case (len(body) > 0) == (path != "") || file != "" && lines != "":
			return usagef("give exactly one of a body, --file and --jsonl")
		case lines != "" && m.ID != "":
			return usagef("--id names one message, so it cannot go with --jsonl")
		}
		source, err := a.openSource(ctx, path, body)
		if err != nil {
			return err
		}
		defer source.Close()

		if lines != "" {
			sent, err := c.SendLines(ctx, source, m)
			if err != nil && sent == 0 {
				return err
			}
			return errors.Join(err, a.print(sendResult{Sent: sent}, func(w io.Writer) {
				fmt.Fprintf(w, "Sent %s to %s.\n", sent.Of("message"), c.Name)
			}))
		}
		m.ID = cmp.Or(m.ID, rand.Text())
		if m.Body, err = ops.ReadBody(source); err != nil {
			return fmt.Errorf("read the body: %w", err)
		}
		if err := c.Send(ctx, m); err != nil {
			return err
		}
		return a.print(sendResult{1, m.ID}, func(w io.Writer) { fmt.Fprintf(w, "Sent message %s to %s.\n", ops.Line(m.ID), c.Name) })
	})
}

func (a *app) openSource(ctx context.Context, path string, body []string) (io.ReadCloser, error) {
	switch path {
	case "":
		return io.NopCloser(strings.NewReader(body[0])), nil
	case "-":
		return io.NopCloser(a.input(ctx)), nil
	}
	return os.Open(path)
}
