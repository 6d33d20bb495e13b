package middleware

import (
	"context"
	"slices"
	"time"

	"github.com/drover/drover/internal/payload"
	"github.com/drover/drover/transport"
)

// Config is what a consumer's chain is built from.
type Config struct {
	// Consumer is its name in spans and metrics.
	Consumer string

	// Envelope is taken off each message before its keys are read.
	Envelope payload.Envelope
	// IdempotencyKey and OrderKey say where those are.
	IdempotencyKey, OrderKey Key
	// Guard applies if Env.Guarded is set.
	Guard GuardConfig

	// Handler takes each message, unless BatchHandler is set.
	Handler Handler
	// BatchHandler takes several at once, within Batch.
	BatchHandler BatchHandler
	Batch        Batch
	// Wrap puts the team's own middleware around a handler.
	Wrap func(Handler) Handler
	// OnDeadLetter, if set, is told of each confirmed dead letter.
	OnDeadLetter func(context.Context, *Message, transport.Failure)

	// Slots and Permits bound the messages that run, and BatchSlots the batches.
	Slots, Permits, BatchSlots Limit
	// Meter is told of each run.
	Meter Meter

	// Floor and Instruments are shared by a worker's consumers.
	Floor       *Floor
	Instruments *Instruments
}

// Chain takes one consumer's jobs from receipt to settlement: through
// [Chain.Open], [Chain.Begin] and [Chain.Run], in that order.
type Chain struct {
	env   *Env
	first step

	identifier   *identifier
	claims       *claims // nil with the guard off
	quarantine   *quarantine
	telemetry    *telemetry
	released     released
	onDeadLetter func(context.Context, *Message, transport.Failure)
}

// step is the chain from some link down. Its context ends when the job is interrupted.
type step func(ctx context.Context, job *Job) outcome

// link puts one more step above next.
type link func(next step) step

// NewChain links the steps in their one safe order.
func NewChain(env *Env, config Config) *Chain {
	c := &Chain{
		env:          env,
		identifier:   newIdentifier(env, config),
		quarantine:   newQuarantine(env, config.Floor),
		telemetry:    newTelemetry(config.Instruments, config.Consumer, env.Info),
		onDeadLetter: config.OnDeadLetter,
	}
	if env.Guarded {
		c.claims = newClaims(env, config.Guard)
	}
	circuit := newCircuit(env)

	// A job goes down this list to its handler, and its outcome comes back up.
	links := []link{
		c.quarantine.screen,    // set aside what a dead worker was holding
		c.identifier.step,      // dead-letter what has no key
		c.claims.guard,         // claim the key, or skip work that is done
		retry,                  // spend an attempt, and pick the delay
		circuit.benchFailed,    // in an outage, what has failed waits off its slot
		c.quarantine.line,      // suspects wait their turn off their slots
		within(config.Slots),   // wait for a slot
		circuit.step,           // in an outage, let only probes through
		within(config.Permits), // wait for the rates and the fleet; last, so that permits make no burst
		unlessDraining,         // start nothing once the drain has begun
		c.quarantine.watch,     // leave evidence, should this run kill the process
		measure(config.Meter),  // time the run, for the worker's limits
		c.telemetry.step,       // trace it
	}
	c.first = handle(config.handler(env))
	for _, link := range slices.Backward(links) {
		c.first = link(c.first)
	}
	return c
}

func (config Config) handler(env *Env) Handler {
	if config.BatchHandler == nil {
		return withTimeout(recovering(env.Log, config.Wrap(config.Handler)))
	}
	// A batch is timed as a whole.
	batcher := &batcher{env: env, limits: config.Batch, handler: config.BatchHandler, slots: config.BatchSlots}
	return recovering(env.Log, config.Wrap(batcher.handle))
}

// Open makes a new job of d and reads its keys. From here on the worker must
// tend it. Handlers see the values of ctx.
func (c *Chain) Open(ctx context.Context, job *Job, d *transport.Delivery, now time.Time) {
	job.init(ctx, c.env, d, now)
	c.identifier.identify(job)
}

// Begin has start run, once the store has answered a bid for the job's key. It
// bids only if nothing will come between the start of the chain and the guard.
func (c *Chain) Begin(job *Job, start func()) {
	if c.claims == nil || job.Queued || job.Phase() == Recalled ||
		job.flaw != nil || job.Delivery.Receives > 1 || job.history.NotBefore.After(job.Received) {
		c.env.Go(start)
		return
	}
	job.bid = c.claims.newClaim(job)
	job.bid.ask(func() { c.env.Go(start) })
}
