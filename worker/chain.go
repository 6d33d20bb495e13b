package worker

import (
	"cmp"
	"slices"

	"github.com/drover/drover/internal/payload"
	"github.com/drover/drover/middleware"
)

// chainConfig describes the runner's chain, from its settings and the program's code.
func (r *runner) chainConfig() middleware.Config {
	settings, options := r.settings.Load(), r.worker.options
	key := middleware.Key{Selector: selector(settings.Idempotency.Key), Func: r.binding.key}
	envelope, _ := payload.ParseEnvelope(settings.Envelope) // checked with the config
	return middleware.Config{
		Consumer:       r.name,
		Envelope:       envelope,
		IdempotencyKey: key,
		OrderKey:       middleware.Key{Selector: selector(settings.Order.Key), Func: r.binding.orderKey},
		Guard: middleware.GuardConfig{
			Store:         r.links.store,
			Scope:         cmp.Or(settings.Idempotency.Scope, r.env.Info.Identity),
			ClaimTTL:      settings.Idempotency.ClaimTTL,
			Retention:     settings.Idempotency.Retention,
			CompareBodies: key.Func == nil && key.Selector.IsID(),
		},
		Handler:      r.binding.handler,
		BatchHandler: r.binding.batchHandler,
		Batch:        r.binding.batch,
		Wrap:         options.wrap,
		OnDeadLetter: options.onDeadLetter,
		Slots:        &r.slots,
		Permits:      r.permits,
		BatchSlots:   &r.batchSlots,
		Meter:        &r.meter,
		Floor:        r.worker.floor,
		Instruments:  r.worker.instruments,
	}
}

// wrap puts the team's middleware around h, the first outermost.
func (o *options) wrap(h Handler) Handler {
	for _, wrap := range slices.Backward(o.middleware) {
		h = wrap(h)
	}
	return h
}

// selector returns nil for a key that is not set.
func selector(text string) *payload.Selector {
	s, err := payload.ParseSelector(text)
	if err != nil {
		return nil
	}
	return &s
}
