package worker

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/semconv/v1.45.0/messagingconv"

	"github.com/drover/drover/middleware"
	"github.com/drover/drover/transport"
)

const outcomeKey = attribute.Key("drover.outcome")

// metrics are read from the worker's own counts when they are collected, so
// they cost a message nothing.
type metrics struct {
	consumed, sent                               metric.Int64Observable
	outcomes, duplicates, deadLettered, stranded metric.Int64Observable
	leasesRenewed, leasesLost                    metric.Int64Observable
	reconnects, reloadFailures                   metric.Int64Observable

	inFlight, held, limit    metric.Int64Observable
	backlog, deadLetterDepth metric.Int64Observable
	breakerOpen              metric.Int64Observable
	ready, paused            metric.Int64Observable
	reloadFailing            metric.Int64Observable
}

func (w *Worker) registerMetrics(meter metric.Meter) (metric.Registration, error) {
	var all []metric.Observable
	var errs []error
	keep := func(instrument metric.Int64Observable, err error) metric.Int64Observable {
		all, errs = append(all, instrument), append(errs, err)
		return instrument
	}
	counter := func(name, unit, about string) metric.Int64Observable {
		return keep(meter.Int64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(about)))
	}
	gauge := func(name, unit, about string) metric.Int64Observable {
		return keep(meter.Int64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(about)))
	}
	var consumed messagingconv.ClientConsumedMessages
	var sent messagingconv.ClientSentMessages

	m := &metrics{
		consumed:       counter(consumed.Name(), consumed.Unit(), consumed.Description()),
		sent:           counter(sent.Name(), sent.Unit(), sent.Description()),
		outcomes:       counter("drover.outcomes", "{outcome}", "Passes of a message through the worker, by how they ended."),
		duplicates:     counter("drover.duplicates.skipped", "{message}", "Messages not run because their work was done."),
		deadLettered:   counter("drover.dead_lettered", "{message}", "Messages that this worker moved to the dead-letter queue."),
		stranded:       counter("drover.stranded", "{message}", "Times that a message had nowhere to be dead-lettered."),
		leasesRenewed:  counter("drover.leases.renewed", "{lease}", "Renewals of the broker's leases."),
		leasesLost:     counter("drover.leases.lost", "{lease}", "Leases that the broker took back."),
		reconnects:     counter("drover.reconnects", "{reconnect}", "Recoveries from a broker outage."),
		reloadFailures: counter("drover.reload.failures", "{failure}", "Config changes that were refused."),

		inFlight:        gauge("drover.in_flight", "{message}", "Messages in this worker's handlers."),
		held:            gauge("drover.held", "{message}", "Messages that this worker has received and not settled."),
		limit:           gauge("drover.concurrency.limit", "{handler}", "Handlers that may run at once now."),
		backlog:         gauge("drover.backlog", "{message}", "Messages that wait in the queue for any worker."),
		deadLetterDepth: gauge("drover.dead_letter.depth", "{message}", "Messages in the dead-letter queue."),
		breakerOpen:     gauge("drover.breaker.open", "", "1 while the breaker lets only probes run."),
		ready:           gauge("drover.ready", "", "1 while the consumer is really consuming."),
		paused:          gauge("drover.paused", "", "1 while the config pauses the consumer."),
		reloadFailing:   gauge("drover.reload.failing", "", "1 while the latest config change stands refused."),
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		o.ObserveInt64(m.reloadFailures, w.reloadFailures.Load())
		o.ObserveInt64(m.reloadFailing, oneIf(w.reloadFailing.Load()))
		for name, depth := range w.depths(ctx) {
			m.observe(o, w.consumers[name], depth)
		}
		return nil
	}, all...)
}

func (m *metrics) observe(o metric.Observer, c *consumer, depth transport.Depth) {
	name := middleware.ConsumerKey.String(c.name)
	labels := metric.WithAttributes(name)
	observe := func(instrument metric.Int64Observable, value int64) {
		if value != transport.Unknown {
			o.ObserveInt64(instrument, value, labels)
		}
	}

	for kind := range c.stats.Outcomes {
		outcome := outcomeKey.String(middleware.Kind(kind).String())
		o.ObserveInt64(m.outcomes, c.stats.Outcomes[kind].Load(), metric.WithAttributes(name, outcome))
	}
	observe(m.duplicates, c.stats.Outcomes[middleware.Duplicate].Load())
	observe(m.deadLettered, c.stats.DeadLettered.Load())
	observe(m.stranded, c.stats.Stranded.Load())
	observe(m.leasesRenewed, c.stats.LeasesRenewed.Load())
	observe(m.leasesLost, c.stats.LeasesLost.Load())
	observe(m.breakerOpen, oneIf(c.stats.BreakerOpen.Load()))
	observe(m.ready, oneIf(c.notReady() == nil))
	observe(m.paused, oneIf(c.settings.Load().Paused))
	observe(m.backlog, int64(depth.Ready))
	observe(m.deadLetterDepth, int64(depth.Dead))

	r := c.runner.Load()
	if r == nil {
		return
	}
	running, _ := r.meter.now()
	observe(m.inFlight, int64(running))
	observe(m.held, int64(r.held.size()))
	observe(m.limit, int64(r.plan.Load().slots))
	observe(m.reconnects, r.reconnects.Load())
	o.ObserveInt64(m.consumed, r.consumed.Load(), metric.WithAttributes(r.chain.ReceiveAttributes()...))
	// Copies go to queues of the adapter's choosing, so they name no destination.
	o.ObserveInt64(m.sent, c.stats.Copies.Load(), metric.WithAttributes(name,
		semconv.MessagingSystemNameKey.String(r.env.Info.System), semconv.MessagingOperationName("send")))
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}
