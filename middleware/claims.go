package middleware

import (
	"context"
	"crypto/rand"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/internal/coalesce"
	"github.com/drover/drover/internal/wait"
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
		wait.Sleep(ctx, recordLead)
		cs.failed.Store(false)
	}
	return cs.config.Store.Claim(ctx, batch)
}

func (cs *claims) newClaim(job *Job) *claim {
	var owner [32]byte
	c := &claim{claims: cs}
	c.Store = cs.config.Store
	c.Claim = idempotency.Claim{
		Scope:     cs.config.Scope,
		Key:       job.key,
		Owner:     string(strconv.AppendUint(append(owner[:0], cs.prefix...), cs.serial.Add(1), 36)),
		TTL:       cs.config.ClaimTTL,
		Retention: cs.config.Retention,
	}
	if cs.config.CompareBodies {
		c.Claim.Fingerprint = xxhash.Sum64(job.view.Body) | 1 // zero means none
	}
	return c
}

// claim is this worker's bid for a key, and then its hold on it.
type claim struct {
	idempotency.Held
	claims *claims
	lease  lease
	ctx    lazyContext // ends when the claim is lost
	// Record is the store's answer, once answered.
	idempotency.Record
	answered bool
	struck   atomic.Bool
}

// ask makes one bid, and calls then whether or not the store answered.
func (c *claim) ask(then func()) {
	asked := time.Now()
	c.lease.grant(asked, c.safeUntil(asked))
	c.claims.claiming.Add(c.Claim, func(record idempotency.Record, err error) {
		c.Record, c.answered = record, err == nil
		then()
	})
}

// await bids until the store has answered or ctx ends.
func (c *claim) await(ctx context.Context) bool {
	return c.answered || persist(ctx, func() bool {
		done := make(chan struct{})
		c.ask(func() { close(done) })
		<-done
		return c.answered
	})
}

func (c *claim) renew(time.Time) (time.Time, error) {
	renewal := c.Claim
	renewal.Tally = c.Tally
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

// complete records the work as done and then calls next. It waits out a store
// outage, but past the drain timeout an ack is still the best guard against a repeat.
func (c *claim) complete(next func()) {
	env := c.claims.env
	c.claims.completing.Add(c.Claim, func(done bool, err error) {
		if done {
			env.Go(next)
			return
		}
		env.Go(func() {
			for err != nil && wait.Sleep(env.Patience, recordRetry) {
				done, err = c.claims.completing.Do(c.Claim)
			}
			if !done {
				env.Log.Warn("finished work was not recorded as done, so a duplicate may run", "key", printable(c.Claim.Key))
			}
			next()
		})
	})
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
