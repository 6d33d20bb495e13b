package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/drover/drover/idempotency/memstore"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/memory"
	"github.com/drover/drover/worker"
)

const (
	queue   = "payments"
	workers = 3
)

var payments = []payment{
	{"pay-1", 1999, "good"},
	{"pay-2", 4500, "flaky"},
	{"pay-3", 1250, "good"},
	{"pay-1", 1999, "good"}, // sent again by its producer
	{"pay-4", -500, "good"},
	{"pay-5", 8900, "busy"},
	{"pay-6", 300, "good"},
	{"pay-7", 7200, "broken"},
	{"pay-8", 2600, "good"},
	{"pay-3", 1250, "good"}, // and another
}

func messages() []transport.Message {
	var all []transport.Message
	for i, p := range payments {
		body, _ := json.Marshal(p) // cannot fail for this type
		all = append(all, transport.Message{ID: fmt.Sprintf("msg-%02d", i+1), Body: body})
	}
	return all
}

// demo runs competing workers over the payments, on a broker and a store in memory.
func demo(ctx context.Context, out io.Writer) error {
	broker, store, provider := memory.New(), memstore.New(), newProvider()
	broker.Send(queue, messages()...)
	config := worker.Config{Consumers: map[string]worker.Consumer{"payments": {
		Queue:       queue,
		Concurrency: worker.Concurrency{Max: 1},
		Retry:       worker.Retry{MaxAttempts: 3, InitialDelay: 200 * time.Millisecond},
		Idempotency: worker.Idempotency{Key: "body.payment_id"},
	}}}
	fmt.Fprintf(out, "%d workers compete for %d messages.\n\n", workers, len(payments))

	var succeeded sync.Map // of message IDs
	note := func(next worker.Handler) worker.Handler {
		return func(ctx context.Context, m *worker.Message) error {
			err := next(ctx, m)
			if err == nil {
				succeeded.Store(m.ID, true)
			}
			return err
		}
	}

	group, ctx := errgroup.WithContext(ctx)
	running, stop := context.WithCancel(ctx)
	defer stop()
	for i := range workers {
		w, err := worker.New(config,
			worker.WithBroker("payments", broker),
			worker.WithStore("payments", store),
			worker.WithLogger(slog.New(slog.DiscardHandler)),
			worker.WithMiddleware(narrate(fmt.Sprint("worker ", i+1), out), note))
		if err != nil {
			return err
		}
		w.Handle("payments", charge(provider))
		group.Go(func() error { return w.Run(running) })
	}
	for left(broker) > 0 && ctx.Err() == nil {
		time.Sleep(20 * time.Millisecond)
	}
	stop()
	if err := group.Wait(); err != nil {
		return err
	}
	if n := left(broker); n > 0 {
		return fmt.Errorf("stopped with %d messages still on the queue", n)
	}
	return report(out, &succeeded, broker.DeadLetters(queue), provider)
}

func left(broker *memory.Broker) int {
	depth := broker.Depth(queue)
	return depth.Ready + depth.InFlight + depth.Delayed
}

// narrate is middleware that prints a line for each run of the handler.
func narrate(who string, out io.Writer) worker.Middleware {
	lines := log.New(out, who+"  ", 0)
	return func(next worker.Handler) worker.Handler {
		return func(ctx context.Context, m *worker.Message) error {
			err := next(ctx, m)
			result := "charged"
			if errors.Is(err, errThrottled) {
				result = "throttled, which spends no attempt"
			} else if err != nil {
				result = "failed: " + err.Error()
			}
			lines.Printf("%s  %s  attempt %d  %s", plain(m.ID), plain(m.IdempotencyKey), m.Attempt, result)
			return err
		}
	}
}

// plain keeps a producer's text from steering the terminal.
func plain(text string) string { return strings.Trim(strconv.Quote(text), `"`) }

// report prints how each message ended, and the tally.
func report(out io.Writer, succeeded *sync.Map, letters []transport.DeadLetter, provider *provider) error {
	failures := map[string]worker.Failure{}
	for _, letter := range letters {
		failures[letter.ID] = letter.Failure
	}

	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nMESSAGE\tPAYMENT\t AMOUNT\tOUTCOME")
	duplicates := 0
	for i, m := range messages() {
		outcome := "charged"
		if f, dead := failures[m.ID]; dead {
			outcome = fmt.Sprintf("dead-lettered on attempt %d (%s): %s", f.Attempts, f.Reason, f.Error)
		} else if _, ok := succeeded.Load(m.ID); !ok {
			outcome = "skipped as a duplicate"
			duplicates++
		}
		fmt.Fprintf(table, "%s\t%s\t%7.2f\t%s\n", m.ID, payments[i].ID, float64(payments[i].Cents)/100, outcome)
	}

	cents := 0
	for _, amount := range provider.charged {
		cents += amount
	}
	fmt.Fprintf(table, "\n%d charged (%.2f in all), %d duplicates skipped, %d dead-lettered, %d sent to the provider again once charged.\n",
		len(provider.charged), float64(cents)/100, duplicates, len(letters), provider.repeats)
	return table.Flush()
}
