package middleware

import (
	"context"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/drover/drover/transport"
)

// spanKind is what all the spans of one operation share.
type spanKind struct {
	name       string
	options    []trace.SpanStartOption
	attributes []attribute.KeyValue
}

func newSpanKind(name string, kind trace.SpanKind, attributes []attribute.KeyValue) spanKind {
	return spanKind{name, []trace.SpanStartOption{trace.WithSpanKind(kind)}, attributes}
}

// start sets attributes after sampling, so that a dropped span does not copy them.
func (k *spanKind) start(ctx context.Context, tracer trace.Tracer, job *Job) (context.Context, trace.Span) {
	ctx, span := tracer.Start(ctx, k.name, k.options...)
	if span.IsRecording() {
		span.SetAttributes(k.attributes...)
		span.SetAttributes(semconv.MessagingMessageBodySize(len(job.Delivery.Body)))
		if job.view.ID != "" {
			span.SetAttributes(semconv.MessagingMessageID(printable(job.view.ID)))
		}
	}
	return ctx, span
}

func endSpan(span trace.Span, errorType string, err error) {
	if errorType != errorNone && span.IsRecording() {
		description := errorType
		if err != nil {
			description = Describe(err)
		}
		span.SetAttributes(semconv.ErrorTypeKey.String(errorType))
		span.SetStatus(codes.Error, description)
	}
	span.End()
}

// traceDeadLetter starts the span of a move to the dead-letter queue: under
// the run that failed, or under the producer if the message never ran here.
func (t *telemetry) traceDeadLetter(job *Job, failure transport.Failure) (end func(error)) {
	if !t.instruments.tracing() {
		return func(error) {}
	}
	parent := producerContext(&job.ctx, job)
	if job.span != nil {
		parent = trace.ContextWithSpan(parent, job.span)
	}
	_, span := t.deadLetter.start(parent, t.instruments.tracer, job)
	span.SetAttributes(reasonKey.String(failure.Reason), attemptKey.Int(failure.Attempts))
	span.AddEvent("dead letter", trace.WithAttributes(semconv.ExceptionMessage(failure.Error)))
	return func(err error) {
		if err != nil {
			endSpan(span, errorOther, err)
		} else {
			span.End()
		}
	}
}

// producerContext adds the trace that a message came with. W3C trace context
// is read whatever the program's propagator is.
func producerContext(ctx context.Context, job *Job) context.Context {
	if trace.SpanContextFromContext(ctx).IsValid() {
		// A span around Run would gather every message into one endless trace.
		ctx = trace.ContextWithSpanContext(ctx, trace.SpanContext{})
	}
	ctx = otel.GetTextMapPropagator().Extract(ctx, headers{job})
	if trace.SpanContextFromContext(ctx).IsValid() {
		return ctx
	}
	return propagation.TraceContext{}.Extract(ctx, headers{job})
}

// headers lets a propagator read a message. A delivery cannot list its headers.
type headers struct{ job *Job }

func (h headers) Get(name string) string { return h.job.view.Header(name) }
func (headers) Set(string, string)       {}
func (headers) Keys() []string           { return nil }
