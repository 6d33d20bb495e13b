package middleware

import (
	"context"
	"crypto/rand"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/internal/backoff"
	"github.com/drover/drover/internal/coalesce"
	"github.com/drover/drover/transport"
)

const (
	// storeTimeout bounds one call to the store, so that a stalled one is repeated.
	storeTimeout = 5 * time.Second
	// storeCalls is how many calls of one kind may be under way. With two, one
	// batch travels while the store works on the other.
	storeCalls = 2
	// Claims lapse during a long outage, though their work may have finished. So
	// when the store is back, every worker records what it has within
	// recordRetry, and takes no new claim for recordLead.
	recordRetry = 250 * time.Millisecond
	recordLead  = time.Second
)

// claims is the guard's line to its store. Calls made together share a round trip.
type claims struct {
	env    *Env
	config GuardConfig
	prefix string // of owner tokens
	serial atomic.Uint64
	failed atomic.Bool // a call has failed since the last claim

	claiming   *coalesce.Batcher[idempotency.Claim, idempotency.Record]
	renewing   *coalesce.Batcher[idempotency.Claim, bool]
	completing *coalesce.Batcher[idempotency.Claim, bool]
	releasing  *coalesce.Batcher[idempotency.Claim, struct{}]
}

func newClaims(env *Env, config GuardConfig) *claims {
	cs := &claims{env: env, config: config, prefix: rand.Text()[:14]}
	cs.claiming = batched(cs, cs.claimAfterRecords)
	cs.renewing = batched(cs, config.Store.Renew)
	cs.completing = batched(cs, config.Store.Complete)
	cs.releasing = batched(cs, func(ctx context.Context, batch []idempotency.Claim) ([]struct{}, error) {
		return make([]struct{}, len(batch)), config.Store.Release(ctx, batch)
	})
	return cs
}

func batched[Out any](
	cs *claims, call func(context.Context, []idempotency.Claim) ([]Out, error),
) *coalesce.Batcher[idempotency.Claim, Out] {
	return &coalesce.Batcher[idempotency.Claim, Out]{
		MaxSize:    idempotency.MaxBatch,
		MaxSending: storeCalls,
		Send: func(batch []idempotency.Claim) ([]Out, error) {
			ctx, cancel := context.WithTimeout(cs.env.Life, storeTimeout)
			defer cancel()
			results, err := call(ctx, batch)
			if err != nil {
				cs.failed.Store(true)
			}
			cs.env.Health.Report(PartStore, err)
			return results, err
		},
	}
}

func (cs *claims) claimAfterRecords(ctx context.Context, batch []idempotency.Claim) ([]idempotency.Record, error) {
	if cs.failed.Load() {
		if _, err := cs.config.Store.Check(ctx); err != nil {
			return nil, err
		}
		backoff.Sleep(ctx, recordLead)
		cs.failed.Store(false)
	}
	return cs.config.Store.Claim(ctx, batch)
}

// take asks for a key until the store answers or ctx ends.
func (cs *claims) take(ctx context.Context, key string, fingerprint uint64) (c *claim, record idempotency.Record, ok bool) {
	var owner [32]byte
	c = &claim{claims: cs}
	c.Store = cs.config.Store
	c.Claim = idempotency.Claim{
		Scope:       cs.config.Scope,
		Key:         key,
		Owner:       string(strconv.AppendUint(append(owner[:0], cs.prefix...), cs.serial.Add(1), 36)),
		Fingerprint: fingerprint,
		TTL:         cs.config.ClaimTTL,
		Retention:   cs.config.Retention,
	}
	ok = persist(ctx, func() bool {
		asked := time.Now()
		var err error
		record, err = cs.claiming.Do(c.Claim)
		c.lease.grant(asked, c.safeUntil(asked))
		return err == nil
	})
	c.tally = record.Tally
	return c, record, ok
}

// claim is a key that this worker holds.
type claim struct {
	idempotency.Held
	claims *claims
	lease  lease
	ctx    lazyContext       // ends when the claim is lost
	tally  idempotency.Tally // as it was when the key was claimed
	struck atomic.Bool
}

func (c *claim) renew(time.Time) (time.Time, error) {
	renewal := c.Claim
	renewal.Tally = c.tally
	if c.struck.Load() {
		renewal.Tally.Strikes++
	}
	asked := time.Now()
	held, err := c.claims.renewing.Do(renewal)
	if err == nil && !held {
		err = transport.ErrLeaseLost
	}
	return c.safeUntil(asked), err
}

// safeUntil stops short of the TTL. A loss is noticed only at the next tick,
// and the handler must be cancelled before another worker can claim its key.
func (c *claim) safeUntil(asked time.Time) time.Time {
	return asked.Add(c.Claim.TTL - c.Claim.TTL/10)
}

// strike records one more strike, which stands unless the claim is released or completed.
func (c *claim) strike() error {
	c.lease.suspend() // a renewal under way would save the old tally
	defer c.lease.resume()
	c.struck.Store(true)
	_, err := c.renew(time.Time{})
	return err
}

// complete records the work as done, and waits out a store outage to do so.
// If the drain timeout comes first, an ack is still the best guard against a repeat.
func (c *claim) complete() {
	c.lease.suspend()
	done, err := c.claims.completing.Do(c.Claim)
	for err != nil && backoff.Sleep(c.claims.env.Patience, recordRetry) {
		done, err = c.claims.completing.Do(c.Claim)
	}
	if !done {
		c.claims.env.Log.Warn("finished work was not recorded as done, so a duplicate may run", "key", printable(c.Claim.Key))
	}
}

func (c *claim) release(tally idempotency.Tally) {
	c.lease.suspend()
	release := c.Claim
	release.Tally = tally
	persist(c.claims.env.Patience, func() bool {
		_, err := c.claims.releasing.Do(release)
		return err == nil
	})
}
