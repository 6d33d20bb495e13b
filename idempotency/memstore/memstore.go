// Package memstore keeps idempotency records in this process's memory, for
// tests and demos. They are lost when it ends, and no other process sees them.
//
// Importing it registers memory://NAME, which gives everyone in the process
// the same store for the same NAME.
package memstore

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/drover/drover/idempotency"
)

var named sync.Map // NAME to *Store

func init() {
	idempotency.Register("memory", func(url string) (idempotency.Store, error) {
		_, name, _ := strings.Cut(url, "://")
		store, _ := named.LoadOrStore(name, New())
		return store.(*Store), nil
	})
}

// Store is an [idempotency.Store] in memory. It starts no goroutine, so it
// works under testing/synctest.
type Store struct {
	mu      sync.Mutex
	records table
}

// New returns an empty store.
func New() *Store { return &Store{} }

// Check has nothing to warn of.
func (s *Store) Check(ctx context.Context) ([]string, error) { return nil, ctx.Err() }

// Claim implements [idempotency.Store].
func (s *Store) Claim(ctx context.Context, claims []idempotency.Claim) ([]idempotency.Record, error) {
	return answer(ctx, s, claims, func(c *idempotency.Claim, r *record, now time.Time) idempotency.Record {
		var tally idempotency.Tally
		switch {
		case r == nil:
		case r.done:
			return idempotency.Record{State: idempotency.Done, Fingerprint: r.fingerprint}
		case r.owner == "" || r.owner == c.Owner:
			tally = r.tally
		case now.Before(r.claimEnds):
			return idempotency.Record{State: idempotency.Busy}
		default:
			tally = r.tally
			tally.Lapses++
		}
		s.hold(c, r, tally, now)
		return idempotency.Record{State: idempotency.Claimed, Tally: tally}
	})
}

// Renew implements [idempotency.Store].
func (s *Store) Renew(ctx context.Context, claims []idempotency.Claim) ([]bool, error) {
	return answer(ctx, s, claims, func(c *idempotency.Claim, r *record, now time.Time) bool {
		if r != nil && r.owner != c.Owner {
			return false
		}
		s.hold(c, r, c.Tally, now)
		return true
	})
}

// Complete implements [idempotency.Store].
func (s *Store) Complete(ctx context.Context, claims []idempotency.Claim) ([]bool, error) {
	records, err := answer(ctx, s, claims, func(c *idempotency.Claim, r *record, now time.Time) *record {
		if r == nil || !r.done && (r.owner == "" || r.owner == c.Owner) {
			return s.records.put(c, r, state{done: true, fingerprint: c.Fingerprint}, now.Add(c.Retention))
		}
		return r
	})
	if err != nil {
		return nil, err
	}
	// Read afterwards, since a later claim in the batch may finish a refused key.
	s.mu.Lock()
	defer s.mu.Unlock()
	done := make([]bool, len(records))
	for i, r := range records {
		done[i] = r.done
	}
	return done, nil
}

// Release implements [idempotency.Store].
func (s *Store) Release(ctx context.Context, claims []idempotency.Claim) error {
	_, err := answer(ctx, s, claims, func(c *idempotency.Claim, r *record, now time.Time) (_ struct{}) {
		switch {
		case r == nil || r.owner != c.Owner:
		case c.Tally == idempotency.Tally{}:
			s.records.remove(r)
		default:
			s.records.put(c, r, state{tally: c.Tally}, now.Add(c.Retention))
		}
		return
	})
	return err
}

// Close does nothing, and the store stays usable.
func (s *Store) Close() error { return nil }

func (s *Store) hold(c *idempotency.Claim, r *record, tally idempotency.Tally, now time.Time) {
	held := state{owner: c.Owner, claimEnds: now.Add(c.TTL), tally: tally}
	s.records.put(c, r, held, now.Add(max(c.TTL, c.Retention)))
}

// answer applies step to each claim and its record, which is nil if there is none.
func answer[T any](ctx context.Context, s *Store, claims []idempotency.Claim, step func(*idempotency.Claim, *record, time.Time) T) ([]T, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	answers := make([]T, len(claims))
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	// Freeing faster than a call can add keeps up, with no long pause.
	s.records.sweep(now, 16+2*len(claims))
	for i := range claims {
		answers[i] = step(&claims[i], s.records.find(&claims[i], now), now)
	}
	return answers, nil
}
