package worker_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/drover/drover/idempotency/memstore"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/memory"
	"github.com/drover/drover/worker"
)

const (
	producerTrace = "0123456789abcdef0123456789abcdef"
	producerSpan  = "0123456789abcdef"
	traceparent   = "00-" + producerTrace + "-" + producerSpan + "-01"
)

func recordSpans() (*tracetest.SpanRecorder, worker.Option) {
	spans := tracetest.NewSpanRecorder()
	return spans, worker.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)))
}

func attributeOf(span sdktrace.ReadOnlySpan, key attribute.Key) string {
	set := attribute.NewSet(span.Attributes()...)
	value, _ := set.Value(key)
	return fmt.Sprint(value.AsInterface())
}

func TestRetriesAndDeadLetterJoinTheProducersTrace(t *testing.T) {
	eachRetryMode(t, memory.Spec{}, func(r *rig) {
		spans, traced := recordSpans()
		r.broker.Send("q", transport.Message{ID: "a\x1b[2J", Headers: map[string]string{"traceparent": traceparent}})
		r.start(worker.Consumer{Retry: worker.Retry{MaxAttempts: 2}}, func(ctx context.Context, _ *worker.Message) error {
			trace.SpanFromContext(ctx).SetAttributes(attribute.Bool("seen", true))
			return errors.New("bad\n\xff")
		}, traced)
		r.awaitIdle(time.Minute)

		ended := spans.Ended()
		if len(ended) != 3 {
			r.Fatalf("%d spans, want 3", len(ended))
		}
		for i, span := range ended[:2] {
			got := fmt.Sprintln(span.Name(), span.SpanKind(), span.SpanContext().TraceID(), span.Parent().SpanID(), span.Status(),
				attributeOf(span, "drover.attempt"), attributeOf(span, "error.type"), attributeOf(span, "seen"),
				attributeOf(span, "messaging.message.id"), attributeOf(span, "messaging.system.name"))
			want := fmt.Sprintln("process q consumer", producerTrace, producerSpan, "{Error bad \ufffd}", i+1, "_OTHER true a\ufffd[2J memory")
			if got != want {
				r.Errorf("span is %q, want %q", got, want)
			}
		}
		last := ended[2]
		if last.Name() != "dead-letter q" || !last.Parent().Equal(ended[1].SpanContext()) ||
			attributeOf(last, "drover.dead_letter.reason") != "exhausted" {
			r.Errorf("the last span is %s under %v, with %v", last.Name(), last.Parent().SpanID(), last.Attributes())
		}
	})
}

func TestTraceContextInAndAroundAnEnvelope(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		spans, traced := recordSpans()
		r.broker.Send("q",
			transport.Message{Body: []byte(`{"specversion":"1.0","id":"1","source":"s","type":"t","data":{},"traceparent":"` + traceparent + `"}`)},
			transport.Message{Body: []byte("no envelope"), Headers: map[string]string{"traceparent": traceparent}})
		r.start(worker.Consumer{Envelope: "cloudevents"}, succeed, traced)
		r.awaitIdle(time.Minute)

		var got []string
		for _, span := range spans.Ended() {
			got = append(got, fmt.Sprint(span.Name(), " ", span.Parent().SpanID(), " ", span.Status().Code))
		}
		slices.Sort(got)
		if want := []string{"dead-letter q " + producerSpan + " Unset", "process q " + producerSpan + " Unset"}; !slices.Equal(got, want) {
			r.Errorf("spans are %q, want %q", got, want)
		}
	})
}

func TestMetricsTellWhatHappened(t *testing.T) {
	simulate(t, memory.Spec{Lease: 3 * time.Second}, func(r *rig) {
		r.store = memstore.New()
		settings := worker.Consumer{Timeout: 10 * time.Second, Retry: worker.Retry{MaxAttempts: 1}}
		w := r.startWith(settings, func(w *worker.Worker) {
			w.HTTPHandler()
			w.Handle("c", func(ctx context.Context, m *worker.Message) error {
				switch m.ID {
				case "panics":
					panic("secret")
				case "refused":
					return worker.Permanent(errors.New("secret"))
				case "hangs":
					<-ctx.Done()
				}
				return ctx.Err()
			})
		})
		for _, id := range []string{"secret", "secret", "panics", "refused", "hangs"} {
			r.broker.Send("q", transport.Message{ID: id})
		}
		r.pass(5 * time.Second)
		r.wantMetrics(w, map[string]string{"drover_in_flight": "1", "drover_held": "1", "drover_concurrency_limit": "16"})
		r.pass(time.Minute)
		if w.Update(worker.Config{}) == nil {
			r.Fatal("an empty config was accepted")
		}

		r.wantMetrics(w, map[string]string{
			`drover_outcomes_total "done"`:                         "1",
			`drover_outcomes_total "dead"`:                         "3",
			`messaging_process_duration_seconds_count "panic"`:     "1",
			`messaging_process_duration_seconds_count "permanent"`: "1",
			`messaging_process_duration_seconds_sum "timeout"`:     "10",
			"messaging_client_consumed_messages_total":             "5",
			"drover_queue_wait_seconds_count":                      "4",
			"drover_duplicates_skipped_total":                      "1",
			"drover_dead_lettered_total":                           "3",
			"drover_dead_letter_depth":                             "3",
			"drover_backlog":                                       "0",
			"drover_held":                                          "0",
			"drover_ready":                                         "1",
			"drover_reload_failures_total":                         "1",
			"drover_reload_failing":                                "1",
		})
		_, page := fetch(w.Worker, "/metrics")
		if strings.Contains(page, "secret") || !strings.Contains(page, "go_goroutines") {
			r.Errorf("/metrics has message text, or lacks the runtime:\n%s", page)
		}
		if renewed := sampleOf(page, "drover_leases_renewed_total"); renewed == "" || renewed == "0" {
			r.Errorf("%q leases were renewed for a handler that outlasted its lease", renewed)
		}
		if err := w.Update(configOf(settings)); err != nil {
			r.Fatal(err)
		}
		r.wantMetrics(w, map[string]string{"drover_reload_failures_total": "1", "drover_reload_failing": "0"})
	})
}

func TestOwnMeterProviderWorksBesideTheEndpointUntilRunReturns(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		reader := sdkmetric.NewManualReader()
		collect := func() (names []string) {
			var data metricdata.ResourceMetrics
			if err := reader.Collect(r.Context(), &data); err != nil {
				r.Fatal(err)
			}
			for _, m := range data.ScopeMetrics[0].Metrics {
				names = append(names, m.Name)
			}
			return names
		}
		r.send(1, "")
		r.pass(time.Minute)
		w := r.startWith(worker.Consumer{}, func(w *worker.Worker) {
			w.HTTPHandler()
			w.Handle("c", succeed)
		}, worker.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))))
		r.awaitIdle(time.Minute)

		r.wantMetrics(w, map[string]string{
			"messaging_process_duration_seconds_count": "1",
			`drover_queue_wait_seconds_bucket "30"`:    "0",
			`drover_queue_wait_seconds_bucket "120"`:   "1",
		})
		if names := collect(); !slices.Contains(names, "messaging.process.duration") || !slices.Contains(names, "drover.ready") {
			r.Errorf("the provider has %q", names)
		}
		w.stop()
		if names := collect(); slices.Contains(names, "drover.ready") {
			r.Errorf("after Run the provider still has %q", names)
		}
	})
}

// wantMetrics checks samples, each named as for sampleOf.
func (r *rig) wantMetrics(w started, want map[string]string) {
	r.Helper()
	_, page := fetch(w.Worker, "/metrics")
	for series, value := range want {
		if got := sampleOf(page, series); got != value {
			r.Errorf("%s is %q, want %q", series, got, value)
		}
	}
}

// sampleOf returns the value of `NAME` or `NAME "LABEL VALUE"`, or "" if there is none.
func sampleOf(page, series string) string {
	name, label, _ := strings.Cut(series, " ")
	for line := range strings.Lines(page) {
		if (strings.HasPrefix(line, name+"{") || strings.HasPrefix(line, name+" ")) && strings.Contains(line, label) {
			return strings.TrimSpace(line[strings.LastIndex(line, " "):])
		}
	}
	return ""
}
