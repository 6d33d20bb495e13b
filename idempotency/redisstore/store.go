// Package redisstore keeps idempotency records in Redis 6.2 or later: a single
// node, a master under Sentinel, or a Cluster.
//
// Importing it registers redis:// and rediss://. See docs/redis.md for the URL
// forms, the rights needed and the stored formats.
package redisstore

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/drover/drover/idempotency"
)

// Store is an [idempotency.Store] in Redis.
type Store struct {
	client     redis.UniversalClient
	ownsClient bool
	// sharded is set where one script call may not name several keys.
	sharded atomic.Bool
}

// New returns a store on the team's own client, which Close leaves open.
func New(client redis.UniversalClient) *Store {
	s := &Store{client: client}
	_, single := client.(*redis.Client)
	s.sharded.Store(!single)
	return s
}

// Claim implements [idempotency.Store].
func (s *Store) Claim(ctx context.Context, claims []idempotency.Claim) ([]idempotency.Record, error) {
	records := slices.Repeat([]idempotency.Record{{State: idempotency.Claimed}}, len(claims))
	if err := s.run(ctx, claimScript, claims, func(i int, reply string) { records[i] = parseRecord(reply) }); err != nil {
		return nil, err
	}
	return records, nil
}

// Renew implements [idempotency.Store].
func (s *Store) Renew(ctx context.Context, claims []idempotency.Claim) ([]bool, error) {
	return s.ask(ctx, renewScript, claims)
}

// Complete implements [idempotency.Store].
func (s *Store) Complete(ctx context.Context, claims []idempotency.Claim) ([]bool, error) {
	done, err := s.ask(ctx, completeScript, claims)
	if slices.Contains(done, false) {
		// A refused key may have been finished by its holder, later in the batch.
		finished := map[name]bool{}
		for i := range claims {
			if done[i] {
				finished[nameOf(&claims[i])] = true
			}
		}
		for i := range claims {
			done[i] = finished[nameOf(&claims[i])]
		}
	}
	return done, err
}

// Release implements [idempotency.Store].
func (s *Store) Release(ctx context.Context, claims []idempotency.Claim) error {
	_, err := s.ask(ctx, releaseScript, claims)
	return err
}

// Close closes the client if the store opened it.
func (s *Store) Close() error {
	if !s.ownsClient {
		return nil
	}
	return s.client.Close()
}

// ask runs a script that replies only about the claims it refuses.
func (s *Store) ask(ctx context.Context, script *script, claims []idempotency.Claim) ([]bool, error) {
	granted := slices.Repeat([]bool{true}, len(claims))
	if err := s.run(ctx, script, claims, func(i int, _ string) { granted[i] = false }); err != nil {
		return nil, err
	}
	return granted, nil
}
