package middleware

import (
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/drover/drover/transport"
)

// The attributes that the messaging conventions lack.
const (
	// ConsumerKey names the consumer, on every span and metric.
	ConsumerKey = attribute.Key("drover.consumer")

	attemptKey = attribute.Key("drover.attempt")
	reasonKey  = attribute.Key("drover.dead_letter.reason")
)

// The values of error.type, beside the reasons that a handler can give for a dead letter.
const (
	errorNone        = ""
	errorOther       = "_OTHER"
	errorTimeout     = "timeout"
	errorPanic       = "panic"
	errorUnavailable = "unavailable"
	errorInterrupted = "interrupted"
)

var errorTypes = []string{
	errorOther, errorTimeout, errorPanic, errorUnavailable, errorInterrupted,
	ReasonPermanent, ReasonMalformed, ReasonUnknownType,
}

// telemetry traces and times one consumer's messages. Its attributes are built
// once, so a message pays only for what some provider records.
type telemetry struct {
	instruments *Instruments
	// queue holds the attributes of everything that is done on the queue.
	queue []attribute.KeyValue

	process, deadLetter spanKind
	processed, received timing
	queued              []metric.RecordOption
}

// timing holds an operation's attributes by error.type.
type timing map[string][]metric.RecordOption

func newTelemetry(instruments *Instruments, consumer string, info transport.Info) *telemetry {
	t := &telemetry{instruments: instruments, queue: queueAttributes(consumer, info)}
	process := t.operation("process", semconv.MessagingOperationTypeProcess)
	deadLetter := t.operation("dead-letter", semconv.MessagingOperationTypeSettle)
	t.process = newSpanKind("process "+info.Name, trace.SpanKindConsumer, process)
	t.deadLetter = newSpanKind("dead-letter "+info.Name, trace.SpanKindClient, deadLetter)
	t.processed = newTiming(process)
	t.received = newTiming(t.receiveAttributes())
	t.queued = []metric.RecordOption{metric.WithAttributes(ConsumerKey.String(consumer))}
	return t
}

func queueAttributes(consumer string, info transport.Info) []attribute.KeyValue {
	all := []attribute.KeyValue{
		ConsumerKey.String(consumer),
		semconv.MessagingSystemNameKey.String(info.System),
		semconv.MessagingDestinationName(info.Name),
	}
	if host, port, err := net.SplitHostPort(info.Address); err == nil {
		number, _ := strconv.Atoi(port)
		return append(all, semconv.ServerAddress(host), semconv.ServerPort(number))
	}
	if info.Address != "" {
		all = append(all, semconv.ServerAddress(info.Address))
	}
	return all
}

func (t *telemetry) operation(name string, kind attribute.KeyValue) []attribute.KeyValue {
	return append(slices.Clip(t.queue), semconv.MessagingOperationName(name), kind)
}

// ReceiveAttributes describes a receive from the consumer's queue.
func (c *Chain) ReceiveAttributes() []attribute.KeyValue { return c.telemetry.receiveAttributes() }

func (t *telemetry) receiveAttributes() []attribute.KeyValue {
	return t.operation("receive", semconv.MessagingOperationTypeReceive)
}

func newTiming(attributes []attribute.KeyValue) timing {
	byError := timing{errorNone: {metric.WithAttributes(attributes...)}}
	for _, name := range errorTypes {
		failed := append(slices.Clip(attributes), semconv.ErrorTypeKey.String(name))
		byError[name] = []metric.RecordOption{metric.WithAttributes(failed...)}
	}
	return byError
}

// step gives each handler run a span in the producer's trace, and times it.
func (t *telemetry) step(next step) step {
	return func(ctx context.Context, job *Job) outcome {
		traced, timed := t.instruments.tracing(), t.instruments.timing(ctx)
		if !traced && !timed {
			return next(ctx, job)
		}
		return t.observe(ctx, job, next, traced, timed)
	}
}

func (t *telemetry) observe(ctx context.Context, job *Job, next step, traced, timed bool) (out outcome) {
	if traced {
		ctx, job.span = t.process.start(producerContext(ctx, job), t.instruments.tracer, job)
		if job.span.IsRecording() {
			job.span.SetAttributes(attemptKey.Int(job.history.Failures + 1))
		}
		defer func() { endSpan(job.span, errorType(out), out.err) }()
	}
	if !timed {
		return next(ctx, job)
	}

	began := time.Now()
	out = next(ctx, job)
	took, attributes := time.Since(began).Seconds(), t.processed[errorType(out)]
	// A later run has also waited out its backoff, which says nothing of the backlog.
	firstRun := job.untried()
	for _, h := range t.instruments.histograms() {
		h.process.Record(ctx, took, attributes...)
		if sent := job.Delivery.SentAt; firstRun && !sent.IsZero() {
			h.queued.Record(ctx, max(began.Sub(sent).Seconds(), 0), t.queued...)
		}
	}
	return out
}

func errorType(out outcome) string {
	switch {
	case out.kind == Done:
		return errorNone
	case out.kind == Interrupted:
		return errorInterrupted
	case out.kind == Deferred:
		return errorUnavailable
	case out.kind == Dead:
		return out.reason
	case errors.Is(out.err, errTimedOut):
		return errorTimeout
	case errors.Is(out.err, errPanic):
		return errorPanic
	}
	return errorOther
}

// Receive makes one receive call. It is timed unless the broker pushes, where
// the call is no request but only a wait.
func (c *Chain) Receive(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	t, queue := c.telemetry, c.env.Queue
	if _, pushes := queue.(transport.Prefetcher); pushes || !t.instruments.timing(ctx) {
		return queue.Receive(ctx, limit)
	}
	began := time.Now()
	deliveries, err := queue.Receive(ctx, limit)
	took, failure := time.Since(began).Seconds(), errorNone
	if err != nil && ctx.Err() != nil {
		failure = errorInterrupted
	} else if err != nil {
		failure = errorOther
	}
	for _, h := range t.instruments.histograms() {
		h.operation.Record(ctx, took, t.received[failure]...)
	}
	return deliveries, err
}
