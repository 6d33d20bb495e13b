package worker

import (
	"cmp"
	"slices"

	"github.com/drover/drover/internal/payload"
	"github.com/drover/drover/middleware"
)

// assemble builds the chain in its one safe order. Read it from the bottom up
// to follow a delivery in, and from the top down to follow its outcome out.
func (r *runner) assemble() {
	settings, env := r.settings.Load(), r.env
	key := middleware.Key{Selector: selector(settings.Idempotency.Key), Func: r.binding.key}
	orderKey := middleware.Key{Selector: selector(settings.Order.Key), Func: r.binding.orderKey}
	envelope, _ := payload.ParseEnvelope(settings.Envelope) // checked with the config
	r.identifier = middleware.NewIdentifier(env, envelope, key, orderKey)
	r.quarantine = middleware.NewQuarantine(env, r.worker.floor)
	r.telemetry = middleware.NewTelemetry(r.worker.instruments, r.name, env.Info)
	breaker := middleware.NewBreaker(env)

	step := middleware.Handle(r.handler())
	step = r.telemetry.Step(step)
	step = r.meter.step(step)
	step = r.quarantine.Watch(step)
	step = r.gate.pace(step)
	step = breaker.Step(step)
	step = r.gate.slot(step)
	step = r.quarantine.Line(step)
	step = breaker.Bench(step)
	step = middleware.Retry(env, step)
	if env.Guarded {
		r.guard = middleware.NewGuard(env, middleware.GuardConfig{
			Store:         r.links.store,
			Scope:         cmp.Or(settings.Idempotency.Scope, env.Info.Identity),
			ClaimTTL:      settings.Idempotency.ClaimTTL,
			Retention:     settings.Idempotency.Retention,
			CompareBodies: key.Func == nil && key.Selector.IsID(),
		})
		step = r.guard.Step(step)
	}
	step = r.identifier.Step(step)
	step = r.quarantine.Screen(step)
	r.settler = &middleware.Settler{
		Env:          env,
		Next:         step,
		Quarantine:   r.quarantine,
		Telemetry:    r.telemetry,
		OnDeadLetter: r.worker.options.onDeadLetter,
	}
}

// handler is the team's handler inside the team's middleware.
func (r *runner) handler() Handler {
	h := r.binding.handler
	if h == nil {
		h = (&middleware.Batcher{
			Env:     r.env,
			Limits:  r.binding.batch,
			Handler: r.binding.batchHandler,
			Acquire: r.gate.acquireBatch,
			Release: r.gate.releaseBatch,
		}).Handle
	}
	for _, wrap := range slices.Backward(r.worker.options.middleware) {
		h = wrap(h)
	}
	h = middleware.Recover(r.log, h)
	if r.binding.handler == nil {
		return h // a batch is timed as a whole
	}
	return middleware.Timeout(h)
}

// selector returns nil for a key that is not set.
func selector(text string) *payload.Selector {
	s, err := payload.ParseSelector(text)
	if err != nil {
		return nil
	}
	return &s
}
