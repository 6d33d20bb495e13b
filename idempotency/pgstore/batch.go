package pgstore

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/drover/drover/idempotency"
)

// Claim implements [idempotency.Store].
func (s *Store) Claim(ctx context.Context, claims []idempotency.Claim) ([]idempotency.Record, error) {
	return s.run(ctx, claimSQL, claims)
}

// Renew implements [idempotency.Store].
func (s *Store) Renew(ctx context.Context, claims []idempotency.Claim) ([]bool, error) {
	records, err := s.run(ctx, renewSQL, claims)
	if err != nil {
		return nil, err
	}
	held := make([]bool, len(claims))
	for i, record := range records {
		held[i] = record.State == idempotency.Claimed
	}
	return held, nil
}

// Complete implements [idempotency.Store].
func (s *Store) Complete(ctx context.Context, claims []idempotency.Claim) ([]bool, error) {
	records, err := s.run(ctx, completeSQL, claims)
	if err != nil {
		return nil, err
	}
	// Going backwards, a key's last answer is known by the time of its first.
	done := make([]bool, len(claims))
	finished := make(map[name]bool, len(claims))
	for i := len(claims) - 1; i >= 0; i-- {
		n := name{claims[i].Scope, claims[i].Key}
		done[i] = finished[n] || records[i].State == idempotency.Done
		finished[n] = done[i]
	}
	return done, nil
}

// Release implements [idempotency.Store].
func (s *Store) Release(ctx context.Context, claims []idempotency.Claim) error {
	_, err := s.run(ctx, releaseSQL, claims)
	return err
}

type name struct{ scope, key string }

// run returns what a statement left of each key, or Busy where it was refused.
// An upsert may write a row only once, so a key's repeats wait for later rounds.
func (s *Store) run(ctx context.Context, sql string, claims []idempotency.Claim) ([]idempotency.Record, error) {
	var rounds []*round
	repeats := make(map[name]int, len(claims))
	for i := range claims {
		n := name{claims[i].Scope, claims[i].Key}
		if repeats[n] == len(rounds) {
			rounds = append(rounds, &round{positions: map[name]int{}})
		}
		rounds[repeats[n]].add(i, &claims[i])
		repeats[n]++
	}
	records := make([]idempotency.Record, len(claims))
	for _, round := range rounds {
		if err := s.send(ctx, sql, round, records); err != nil {
			return nil, explain(err)
		}
	}
	return records, nil
}

// round is claims of distinct keys, as the columns of one statement.
type round struct {
	positions map[name]int // in the batch

	scopes, keys                   [][]byte
	owners                         []string
	fingerprints, ttls, retentions []int64
	failures, lapses, strikes      []int64
}

func (r *round) add(position int, c *idempotency.Claim) {
	r.positions[name{c.Scope, c.Key}] = position
	r.scopes = append(r.scopes, []byte(c.Scope))
	r.keys = append(r.keys, []byte(c.Key))
	r.owners = append(r.owners, c.Owner)
	r.fingerprints = append(r.fingerprints, int64(c.Fingerprint))
	r.ttls = append(r.ttls, c.TTL.Microseconds())
	r.retentions = append(r.retentions, c.Retention.Microseconds())
	r.failures = append(r.failures, int64(c.Tally.Failures))
	r.lapses = append(r.lapses, int64(c.Tally.Lapses))
	r.strikes = append(r.strikes, int64(c.Tally.Strikes))
}

func (s *Store) send(ctx context.Context, sql string, r *round, records []idempotency.Record) (err error) {
	s.startPruning()
	defer func() { s.leaveIfReadOnly(err) }()
	rows, err := s.guard.Query(ctx, sql, r.scopes, r.keys, r.owners, r.fingerprints, r.ttls, r.retentions, r.failures, r.lapses, r.strikes)
	if err != nil {
		return err
	}
	var scope, key []byte
	var tally idempotency.Tally
	var fingerprint *int64
	_, err = pgx.ForEachRow(rows, []any{&scope, &key, &tally.Failures, &tally.Lapses, &tally.Strikes, &fingerprint}, func() error {
		record := idempotency.Record{State: idempotency.Claimed, Tally: tally}
		if fingerprint != nil {
			record = idempotency.Record{State: idempotency.Done, Fingerprint: uint64(*fingerprint)}
		}
		records[r.positions[name{string(scope), string(key)}]] = record
		return nil
	})
	return err
}
