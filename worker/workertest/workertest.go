// Package workertest tests a handler with no broker, through a real worker on
// an in-memory queue.
//
// The worker runs in virtual time, so hours of backoff pass in milliseconds.
// The handler runs on the real clock, as ordinary test code: it may call an
// httptest server or a database, and what it sleeps or waits for takes real time.
package workertest

import (
	"cmp"
	"log/slog"
	"testing"
	"testing/synctest"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/worker"
)

// Consumer is the code and config under test. Only a handler is required.
type Consumer struct {
	// Handler is as for [worker.Worker.Handle].
	Handler worker.Handler
	// BatchHandler and Batch are as for [worker.Worker.HandleBatch], in place of Handler.
	BatchHandler worker.BatchHandler
	Batch        worker.Batch
	// Middleware wraps the handler, the first outermost. Around a BatchHandler
	// it runs in virtual time, and must do no I/O.
	Middleware []worker.Middleware
	// Options are key funcs, such as [worker.OrderKey].
	Options []worker.HandleOption

	// Config may be a production one, from [worker.ReadConfig]: nothing that it
	// names is contacted. Any idempotency setting turns the guard on. The
	// breaker, fleet limits and Paused are off, so that a few bad messages are
	// not taken for an outage.
	Config worker.Consumer
	// Store turns the guard on with a real store, as a handler that calls
	// pgstore.InTx needs. By default each run has an empty one in memory.
	Store idempotency.Store
}

// Message is a message to send.
type Message struct {
	// ID defaults to the message's position, from "1".
	ID string
	// Body is the payload.
	Body string
	// Headers are what the handler reads with [worker.Message.Header].
	Headers map[string]string
	// Group makes the queue a FIFO or session queue.
	Group string
}

// Run sends messages, and returns what became of each, in the same order, once
// the queue is empty. The worker's warnings go to the test's log. Run starts a
// testing/synctest bubble, so it cannot be called in one.
func (c Consumer) Run(t *testing.T, messages ...Message) []Result {
	t.Helper()
	return must(t, &trial{Consumer: c, messages: messages})
}

// RunTwice is [Consumer.Run] with a crash after each message's first success:
// the handler has had its effect, but the guard's record and the ack are lost,
// so the message runs again. Count the effects afterwards to see whether the
// handler is idempotent by itself.
func (c Consumer) RunTwice(t *testing.T, messages ...Message) []Result {
	t.Helper()
	return must(t, &trial{Consumer: c, messages: messages, crashes: true})
}

func must(t *testing.T, tr *trial) []Result {
	t.Helper()
	if err := simulate(t, tr); err != nil {
		t.Fatalf("workertest: %v", err)
	}
	return tr.results
}

func simulate(t *testing.T, tr *trial) (err error) {
	tr.log = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	tr.outside = openDoor(tr.log)
	defer tr.outside.close()
	synctest.Test(t, func(*testing.T) { err = tr.run() })
	return err
}

// offline returns c's config with nothing that reaches out or holds messages back.
func (c Consumer) offline() worker.Consumer {
	config := c.Config
	config.Queue = cmp.Or(config.Queue, "test")
	config.Broker, config.Idempotency.Store, config.Fleet = "", "", worker.Fleet{}
	config.Breaker.Disabled, config.Paused = true, false
	return config
}
