package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/internal/ops"
	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver"
	"github.com/drover/drover/internal/testserver/busserver"
	"github.com/drover/drover/internal/testserver/pgserver"
	"github.com/drover/drover/internal/testserver/rabbitserver"
	"github.com/drover/drover/internal/testserver/redisserver"
	"github.com/drover/drover/internal/testserver/sqsserver"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/worker"
)

// brokers each make a queue, and return the broker's URL and the queue's name.
var brokers = map[string]func(t *testing.T) (url, queue string){
	"RabbitMQ": func(t *testing.T) (string, string) {
		server := rabbitserver.Shared(t)
		queue, err := server.NewQueue(rabbitserver.Quorum)
		testkit.Must(t, err)
		return server.URL(), queue
	},
	"SQS": func(t *testing.T) (string, string) {
		server := sqsserver.Shared(t)
		return server.BrokerURL(), server.TestQueue(t, sqsserver.Spec{Lease: 6 * time.Second}).Name
	},
	"ServiceBus": func(t *testing.T) (string, string) {
		server := busserver.Shared(t)
		queue, err := server.NewQueue(busserver.Spec{})
		testkit.Must(t, err)
		return server.URL(), queue
	},
}

func on(url, queue string) string { return fmt.Sprintf("broker: %q, queue: %q", url, queue) }

var oneDeadLetter = regexp.MustCompile(`(?m)^drover_dead_lettered_total\{.*\} 1$`)

func TestOnCallStory(t *testing.T) {
	t.Parallel()
	for name, newQueue := range brokers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCLI(t, on(newQueue(t))+", retry: {max_attempts: 2, initial_delay: 100ms}")
			c.expect(0, "check", "reached queue", "0 errors")

			var fixed atomic.Bool
			var handled atomic.Pointer[worker.Message]
			w, err := worker.Load(c.config, worker.WithLogger(slog.New(slog.DiscardHandler)))
			testkit.Must(t, err)
			w.Handle("jobs", func(_ context.Context, m *worker.Message) error {
				if !fixed.Load() {
					return errors.New("unknown currency XAU")
				}
				handled.Store(&worker.Message{ID: m.ID, Attempt: m.Attempt, Body: fmt.Appendf(nil, "%s %s", m.Header("account"), m.Body)})
				return nil
			})
			metricRose := func() bool {
				reply := httptest.NewRecorder()
				w.HTTPHandler().ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/metrics", nil))
				return oneDeadLetter.Match(reply.Body.Bytes())
			}
			ctx, stop := context.WithCancel(t.Context())
			var running sync.WaitGroup
			defer running.Wait()
			defer stop()
			running.Go(func() {
				if err := w.Run(ctx); err != nil {
					t.Error(err)
				}
			})

			if metricRose() {
				t.Fatal("the metric rose before anything was sent")
			}
			c.expect(0, `send jobs {"currency":"XAU"} --id pay-1 --header account=a-7`)
			testkit.Eventually(t, "the metric to rise", metricRose)
			c.expect(0, "stats --json", `"dead_letters":1`)
			c.expect(0, "dlq list jobs", "1 dead letter", "pay-1", "exhausted", "unknown currency XAU")
			c.expect(0, "dlq show jobs pay-1", "a-7", `"currency": "XAU"`, "Attempts  2")

			fixed.Store(true)
			c.typing(strings.NewReader("y\n")).expect(0, "dlq redrive jobs --error currency", "Redrove 1 dead letter")
			testkit.Eventually(t, "the redriven message to succeed", func() bool { return handled.Load() != nil })
			if m := handled.Load(); m.ID != "pay-1" || m.Attempt != 1 || string(m.Body) != `a-7 {"currency":"XAU"}` {
				t.Errorf("handled %s, attempt %d: %s", m.ID, m.Attempt, m.Body)
			}
			c.expect(0, "dlq list jobs", "no dead letters")
		})
	}
}

func TestLookingCreatesNothing(t *testing.T) {
	t.Parallel()
	for name, newQueue := range brokers {
		t.Run(name, func(t *testing.T) {
			url, _ := newQueue(t)
			missing := on(url, testserver.Name())
			newCLI(t, missing+", create: true").expect(0, "check", "does not exist yet")
			newCLI(t, missing).expect(exitFailed, "check", "create: true")
		})
	}
}

func TestCheckFindsUnsafeServers(t *testing.T) {
	t.Parallel()
	sqs := sqsserver.Shared(t)
	tight := on(sqs.BrokerURL(), sqs.TestQueue(t, sqsserver.Spec{MaxReceiveCount: 5}).Name)
	newCLI(t, tight+", timeout: 13h").expect(0, "check", "raise it to 8 or more", "over the 11h59m")
	newCLI(t, tight+", order: {key: header.a}").expect(exitFailed, "check", "order.scope: process")

	redis := redisserver.New(t, redisserver.Options{Config: []string{"maxmemory 64mb", "maxmemory-policy allkeys-lru"}})
	newCLI(t, fmt.Sprintf("%s, idempotency: {store: %q}, fleet: {store: %[2]q}", tight, redis.URL())).expect(0, "check", "allkeys-lru", "fleet    reached")
	newCLI(t, fmt.Sprintf("%s, idempotency: {store: %q}", tight, pgserver.Shared(t))).expect(exitFailed, "check", "error    guard")

	_, queue := brokers["RabbitMQ"](t)
	narrow, err := rabbitserver.Shared(t).ConsumeOnlyURL()
	testkit.Must(t, err)
	newCLI(t, on(narrow, queue)).expect(0, "check", "may not publish")
}

func TestSubscriptionIsNotRedriven(t *testing.T) {
	t.Parallel()
	server := busserver.Shared(t)
	topic, err := server.NewTopic(busserver.Spec{}, "a", "b")
	testkit.Must(t, err)
	newCLI(t, on(server.URL(), topic+"/subscriptions/a")).expect(exitFailed, "dlq redrive jobs --all --yes", "reach the other subscriptions")
	newCLI(t, on(server.URL(), topic+"/subscriptions/a")).expect(exitFailed, "send jobs {} --id p-1", "message p-1 was not confirmed")
}

func TestPartialExportSaysSo(t *testing.T) {
	t.Parallel()
	server := sqsserver.Shared(t)
	queue := server.TestQueue(t, sqsserver.Spec{FIFO: true})
	testkit.Must(t, queue.DeadLetter.Fill(11, func(i int) transport.Message { return transport.Message{Group: "g", Body: fmt.Append(nil, i)} }))
	path := filepath.Join(t.TempDir(), "dead.jsonl")
	newCLI(t, on(server.BrokerURL(), queue.Name)).expect(exitFailed, "dlq export jobs --output "+path, path+" may lack letters", "out of reach")
}

func TestSharedDeadLetterQueueOnSQS(t *testing.T) {
	t.Parallel()
	server := sqsserver.Shared(t)
	theirs, ours := server.TestQueue(t, sqsserver.Spec{}), server.TestQueue(t, sqsserver.Spec{NoDeadLetter: true})
	testkit.Must(t, theirs.Send(transport.Message{Body: []byte("theirs")}))
	broker, err := transport.FromURL(server.BrokerURL())
	testkit.Must(t, err)
	queue, err := broker.Open(t.Context(), transport.Options{Queue: theirs.Name})
	testkit.Must(t, err)
	defer queue.Close(t.Context())
	testkit.Eventually(t, "their dead letter", func() bool {
		deliveries, err := queue.Receive(t.Context(), 1)
		testkit.Must(t, err)
		return len(deliveries) > 0 && deliveries[0].DeadLetter(t.Context(), transport.Failure{Reason: "permanent", Queue: theirs.Name}) == nil
	})
	c := newCLI(t, on(server.BrokerURL(), ours.Name)+", dead_letter: "+theirs.DeadLetter.Name)
	c.expect(0, "dlq purge jobs --all --yes", "Nothing to purge", "Skipped about 1 letter")
	if n, err := theirs.DeadLetter.Count(); n != 1 {
		t.Errorf("their dead-letter queue has %d, %v", n, err)
	}
}

func TestStoppedRedriveLosesNothing(t *testing.T) {
	t.Parallel()
	const letters = 3000
	for name, signal := range map[string]syscall.Signal{"kill -9": syscall.SIGKILL, "Ctrl-C": syscall.SIGINT} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := rabbitserver.Shared(t)
			url, queue := brokers["RabbitMQ"](t)
			testkit.Must(t, server.Declare(queue+".dlq", amqp.Table{"x-queue-type": "quorum"}))
			testkit.Must(t, server.Publish(queue+".dlq", letters, func(i int) amqp.Publishing { return amqp.Publishing{MessageId: fmt.Sprint(i)} }))
			ready := func(queue string) int {
				state, err := server.Inspect(queue)
				testkit.Must(t, err)
				return state.Messages
			}

			c := newCLI(t, on(url, queue))
			cmd, process := c.start("dlq redrive jobs --all --yes --rate 400/s")
			testkit.Eventually(t, "half of the redrive", func() bool { return ready(queue) >= letters/2 })
			process.Signal(signal)
			<-process.Exited()
			if out := process.Output(); signal == syscall.SIGINT && (cmd.ProcessState.ExitCode() != exitInterrupted || !strings.Contains(out, "Redrove ")) {
				t.Errorf("%v after\n%s", cmd.ProcessState, out)
			}
			testkit.Eventually(t, "the held letters to return", func() bool { return ready(queue)+ready(queue+".dlq") >= letters })
			var rest moveResult
			if c.decode("dlq redrive jobs --all --yes", &rest); rest.Done == 0 || rest.Done >= letters || ready(queue+".dlq") > 0 {
				t.Errorf("the second run moved %v of %v", rest.Done, ops.Count(letters))
			}

			copies, ids := ready(queue), map[string]bool{}
			testkit.Must(t, server.Channel(func(ch *amqp.Channel) error {
				deliveries, err := ch.Consume(queue, "", true, false, false, false, nil)
				for i := 0; err == nil && i < copies; i++ {
					ids[(<-deliveries).MessageId] = true
				}
				return err
			}))
			if len(ids) != letters || signal == syscall.SIGINT && copies != letters {
				t.Errorf("the queue has %d copies of %d messages, want %d", copies, len(ids), letters)
			}
		})
	}
}
