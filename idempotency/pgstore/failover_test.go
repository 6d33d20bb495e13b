package pgstore_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/idempotency/pgstore"
)

const becomeStandby = "SET default_transaction_read_only = on"

func TestGuardLeavesAReadOnlyServer(t *testing.T) {
	t.Parallel()
	var promoted atomic.Bool
	config := poolAt(t, migrated(t)).Config()
	config.AfterConnect = func(ctx context.Context, c *pgx.Conn) (err error) {
		if !promoted.Load() {
			_, err = c.Exec(ctx, becomeStandby)
		}
		return err
	}
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	defer pool.Close()
	store, err := pgstore.New(pool)
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()

	claim := func() error {
		_, err := store.Claim(t.Context(), []idempotency.Claim{newClaim("a")})
		return err
	}
	if claim() == nil {
		t.Fatal("a read-only server took a claim")
	}
	promoted.Store(true)
	_ = claim() // the pruner may have been connecting meanwhile
	if err := claim(); err != nil {
		t.Fatal(err)
	}
}

func TestInTxLeavesAReadOnlyServer(t *testing.T) {
	t.Parallel()
	store := storeAt(t, migrated(t)+"&pool_max_conns=1")
	handle := func(key, statement string) error {
		c := newClaim(key)
		if _, err := store.Claim(t.Context(), []idempotency.Claim{c}); err != nil {
			t.Fatal(err)
		}
		ctx := idempotency.NewContext(t.Context(), &idempotency.Held{Store: store, Claim: c})
		return pgstore.InTx(ctx, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, statement)
			return err
		})
	}
	before, during, after := handle("a", becomeStandby), handle("b", "SELECT 1"), handle("c", "SELECT 1")
	if before != nil || during == nil || after != nil {
		t.Errorf("got %v, %v and %v; only the second should fail", before, during, after)
	}
}
