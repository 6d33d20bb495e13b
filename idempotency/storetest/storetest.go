// Package storetest checks a store against the contract of [idempotency.Store].
package storetest

import (
	"crypto/rand"
	"slices"
	"testing"
	"time"

	"github.com/drover/drover/idempotency"
)

// Run runs the suite as parallel subtests of t. Each calls open once and closes
// the store it gets. Each has a scope of its own, so they may share a server.
// The suite waits in real time, for well under a second a test.
func Run(t *testing.T, open func(t *testing.T) idempotency.Store) {
	for name, test := range map[string]func(*fixture){
		"Check":                       checkSucceeds,
		"ClaimThenComplete":           claimThenComplete,
		"ClaimIgnoresGivenTally":      claimIgnoresGivenTally,
		"ReleaseFreesAndSavesTally":   releaseFreesAndSavesTally,
		"LapsesAreCounted":            lapsesAreCounted,
		"RenewRestartsTTL":            renewRestartsTTL,
		"ExpiredClaimIsStillOwn":      expiredClaimIsStillOwn,
		"TakeoverFencesOldOwner":      takeoverFencesOldOwner,
		"ExpiredTakeoverStillFences":  expiredTakeoverStillFences,
		"ReleasedTakeover":            releasedTakeover,
		"DoneIsFinal":                 doneIsFinal,
		"VanishedRecord":              vanishedRecord,
		"RetentionEnds":               retentionEnds,
		"RetentionRunsFromLastWrite":  retentionRunsFromLastWrite,
		"ClaimOutlivesShortRetention": claimOutlivesShortRetention,
		"EmptyBatch":                  emptyBatch,
		"FullMixedBatch":              fullMixedBatch,
		"KeyTwiceInBatch":             keyTwiceInBatch,
		"NamesAreExact":               namesAreExact,
		"EndedContext":                endedContext,
		"RaceHasOneWinner":            raceHasOneWinner,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			store := open(t)
			t.Cleanup(func() {
				if err := store.Close(); err != nil {
					t.Errorf("Close: %v", err)
				}
			})
			test(&fixture{T: t, store: store, scope: rand.Text()})
		})
	}
}

// A test waits for what is brief to end, and never sees the end of what is
// long, so a slow machine changes no answer.
const (
	brief = 30 * time.Millisecond
	long  = 10 * time.Minute
)

func outlastBrief() { time.Sleep(3 * brief) }

var (
	busy  = idempotency.Record{State: idempotency.Busy}
	fresh = idempotency.Record{State: idempotency.Claimed}
	tally = idempotency.Tally{Failures: 3, Lapses: 2, Strikes: 1}
)

func claimed(tally idempotency.Tally) idempotency.Record {
	return idempotency.Record{State: idempotency.Claimed, Tally: tally}
}

func doneBy(c idempotency.Claim) idempotency.Record {
	return idempotency.Record{State: idempotency.Done, Fingerprint: c.Fingerprint}
}

type batch = []idempotency.Claim

// fixture makes every call twice, as the guard does when a reply is lost, so
// that every test is also a test of replay.
type fixture struct {
	*testing.T
	store  idempotency.Store
	scope  string
	owners uint64
}

// owner returns a long claim on key, with a new owner and fingerprint.
func (f *fixture) owner(key string) idempotency.Claim {
	f.owners++
	return idempotency.Claim{
		Scope: f.scope, Key: key, Owner: (rand.Text() + rand.Text())[:32],
		Fingerprint: f.owners * 0x9e3779b97f4a7c15, TTL: long, Retention: long,
	}
}

// lapsed returns a claim on a fresh key that was granted and has expired.
func (f *fixture) lapsed(key string) idempotency.Claim {
	f.Helper()
	c := f.owner(key)
	c.TTL = brief
	f.claim(batch{c}, fresh)
	outlastBrief()
	return c
}

func (f *fixture) claim(claims batch, want ...idempotency.Record) {
	f.Helper()
	twice(f, "Claim", want, func() ([]idempotency.Record, error) { return f.store.Claim(f.Context(), claims) })
}

func (f *fixture) renew(claims batch, want ...bool) {
	f.Helper()
	twice(f, "Renew", want, func() ([]bool, error) { return f.store.Renew(f.Context(), claims) })
}

func (f *fixture) complete(claims batch, want ...bool) {
	f.Helper()
	twice(f, "Complete", want, func() ([]bool, error) { return f.store.Complete(f.Context(), claims) })
}

func (f *fixture) release(claims ...idempotency.Claim) {
	f.Helper()
	twice(f, "Release", nil, func() ([]bool, error) { return nil, f.store.Release(f.Context(), claims) })
}

// probe checks what a newcomer's claim on key is told.
func (f *fixture) probe(key string, want idempotency.Record) {
	f.Helper()
	f.claim(batch{f.owner(key)}, want)
}

func twice[T comparable](f *fixture, method string, want []T, call func() ([]T, error)) {
	f.Helper()
	for _, which := range []string{method, "repeated " + method} {
		got, err := call()
		if err != nil {
			f.Fatalf("%s: %v", which, err)
		}
		if !slices.Equal(got, want) {
			f.Fatalf("%s answered %+v, want %+v", which, got, want)
		}
	}
}
