package pgstore

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/drover/drover/idempotency"
)

// ErrNotHeld is why [InTx] rolls back when the claim is no longer the handler's.
var ErrNotHeld = errors.New("pgstore: rolled back, because the key is already done or another worker has claimed it")

var (
	errNoClaim  = errors.New("pgstore: InTx needs the context of a single-message handler whose idempotency store is PostgreSQL")
	errNotYours = errors.New("pgstore: InTx ends the transaction; return nil to commit it, or an error to roll it back")
)

// InTx runs write in a transaction, and commits it together with the record
// that the handler's message is done. So the writes happen once, whenever the
// worker dies. ctx is the handler's context.
//
// If write fails or panics, or the claim is no longer held ([ErrNotHeld]),
// nothing is written. Call InTx once and last: after it commits, the message is
// done whatever the handler returns.
func InTx(ctx context.Context, write func(tx pgx.Tx) error) (err error) {
	held := idempotency.FromContext(ctx)
	if held == nil {
		return errNoClaim
	}
	s, ok := held.Store.(*Store)
	if !ok {
		return errNoClaim
	}
	defer func() { s.leaveIfReadOnly(err) }()
	// commit sends the real COMMIT. pgx's own only frees the connection.
	tx, err := s.handlers.BeginTx(ctx, pgx.TxOptions{CommitQuery: ";"})
	if err != nil {
		return explain(err)
	}
	defer tx.Rollback(ctx) //nolint:errcheck // on failure pgx closes the connection, which rolls back too
	if err := write(handlerTx{tx}); err != nil {
		return err
	}
	if err := commit(ctx, tx, &held.Claim); err != nil {
		return err
	}
	_ = tx.Commit(ctx) // the work is committed, even if the connection has just broken
	return nil
}

// commit sends the record and the COMMIT together, last of all. The record's
// row is therefore never locked while the server waits for this worker, which
// would hold up renewals and every batch that has the key.
func commit(ctx context.Context, tx pgx.Tx, c *idempotency.Claim) error {
	var batch pgx.Batch
	batch.Queue("SET CONSTRAINTS ALL IMMEDIATE") // deferred checks may wait, so they go first
	batch.Queue(fenceSQL, []byte(c.Scope), []byte(c.Key), c.Owner, int64(c.Fingerprint), c.Retention.Microseconds())
	batch.Queue("COMMIT")
	err := tx.SendBatch(ctx, &batch).Close()
	if err == nil {
		return nil
	}
	if server, ok := errors.AsType[*pgconn.PgError](err); ok && strings.Contains(server.Message, notHeld) {
		return ErrNotHeld
	}
	return fmt.Errorf("postgres: commit: %w", err)
}

// handlerTx keeps a handler from ending the transaction without the record.
type handlerTx struct{ pgx.Tx }

func (handlerTx) Commit(context.Context) error   { return errNotYours }
func (handlerTx) Rollback(context.Context) error { return errNotYours }
