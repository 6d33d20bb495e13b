// Package idempotency is the contract between Drover's guard and the store
// that remembers which work is running and which is done. Package storetest
// checks a store against it.
package idempotency

import (
	"context"
	"errors"
	"time"
)

// ErrSetup marks a mistake that waiting cannot mend, such as a refused login
// or a missing table. The wrapping error names the cause and the remedy.
var ErrSetup = errors.New("store set-up")

// Store keeps one record for each scope and key.
//
// Every call takes a batch, of up to [MaxBatch] claims, and answers in the
// same order. A key may appear twice in a batch, under different owners. A
// call that fails may have taken effect in part and will be repeated, so a
// repeat must give the same answer and change nothing more. Claims expire by
// the store's clock. Methods are safe for concurrent use, return soon after
// their context ends, and keep credentials out of errors.
type Store interface {
	// Check reaches the store and returns a warning, with its remedy, for each
	// setting that could drop records.
	Check(ctx context.Context) (warnings []string, err error)

	// Claim takes each key that is neither done nor under another owner's live
	// claim. Taking over a claim that expired adds one to its Tally.Lapses.
	// The Tally given is ignored.
	Claim(ctx context.Context, claims []Claim) ([]Record, error)

	// Renew restarts each claim's TTL and saves its Tally. It reports false
	// where the key is done, or another owner has taken or released it since.
	// A record that has vanished is taken again.
	Renew(ctx context.Context, claims []Claim) (held []bool, err error)

	// Complete records each key as done, with its Fingerprint, unless another
	// owner has claimed it since and has not released it. It reports whether
	// the key is now done. A done record is never overwritten.
	Complete(ctx context.Context, claims []Claim) (done []bool, err error)

	// Release frees each key that is still under this owner's claim, and saves
	// its Tally. With a zero Tally, nothing need be left behind.
	Release(ctx context.Context, claims []Claim) error

	// Close frees what the store itself opened.
	Close() error
}

// Limits on what a store is given.
const (
	// MaxBatch is the most claims in one call.
	MaxBatch = 512
	// MaxKeyLength is the longest key or scope, in bytes.
	MaxKeyLength = 1024
)

// Claim is one worker's hold on one key.
type Claim struct {
	// Scope and Key name the work. Either may hold any bytes.
	Scope, Key string
	// Owner is unique to this hold. It is at most 32 letters and digits.
	Owner string
	// Fingerprint is a hash of the body, or zero if bodies are not compared.
	Fingerprint uint64
	// TTL is how long the claim lasts unless it is renewed.
	TTL time.Duration
	// Retention is how long the record lasts after it was last written, done
	// or not. A claim's record lasts at least its TTL.
	Retention time.Duration
	// Tally is saved by Renew and Release.
	Tally Tally
}

// Tally is what unfinished work has been through. It outlives claims.
type Tally struct {
	// Failures counts spent attempts, for brokers that cannot.
	Failures int
	// Lapses counts claims that expired because their worker went silent.
	Lapses int
	// Strikes counts the runs since the first lapse that never returned.
	Strikes int
}

// State is the answer to a claim.
type State int

const (
	// Busy means that another owner holds a live claim.
	Busy State = iota
	// Claimed means that the caller now holds the claim.
	Claimed
	// Done means that the work was finished before.
	Done
)

// Record is what a store knew of a key when it was claimed.
type Record struct {
	// State says whether the claim was granted.
	State State
	// Tally is set when State is Claimed.
	Tally Tally
	// Fingerprint is set when State is Done.
	Fingerprint uint64
}
