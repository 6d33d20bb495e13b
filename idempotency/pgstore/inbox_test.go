package pgstore_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/idempotency/memstore"
	"github.com/drover/drover/idempotency/pgstore"
	"github.com/drover/drover/internal/testkit"
)

// inbox is a store on a team's pool of two connections, and a table of effects.
type inbox struct {
	*testing.T
	pool  *pgxpool.Pool
	store *pgstore.Store
}

func newInbox(t *testing.T, parameters string) *inbox {
	t.Parallel()
	url := migrated(t)
	execute(t, url, "CREATE TABLE effects (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
	pool := poolAt(t, url+"&pool_max_conns=2"+parameters)
	store, err := pgstore.New(pool)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { store.Close() })
	return &inbox{t, pool, store}
}

// handle runs one transaction that has an effect, and then does the rest.
func (in *inbox) handle(c idempotency.Claim, rest func(pgx.Tx) error) error {
	ctx := idempotency.NewContext(in.Context(), &idempotency.Held{Store: in.store, Claim: c})
	return pgstore.InTx(ctx, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "INSERT INTO effects VALUES (NULL)"); err != nil {
			return err
		}
		return rest(tx)
	})
}

func nothingMore(pgx.Tx) error { return nil }

func (in *inbox) take(key string) idempotency.Claim {
	c := newClaim(key)
	expectState(in.T, in.store, c, idempotency.Claimed)
	return c
}

func (in *inbox) expectEffects(want int) {
	in.Helper()
	if got := queryOne[int](in.T, in.pool, "SELECT count(*) FROM effects"); got != want {
		in.Errorf("%d effects, want %d", got, want)
	}
}

func TestInTxCommitsOnce(t *testing.T) {
	for _, mode := range []string{"cache_statement", "exec", "simple_protocol"} {
		t.Run(mode, func(t *testing.T) {
			in := newInbox(t, "&default_query_exec_mode="+mode)
			c := in.take("k\x00\xff")
			if err := in.handle(c, nothingMore); err != nil {
				t.Fatal(err)
			}
			want := []idempotency.Record{{State: idempotency.Done, Fingerprint: c.Fingerprint}}
			if got, err := in.store.Claim(t.Context(), []idempotency.Claim{newClaim(c.Key)}); err != nil || !slices.Equal(got, want) {
				t.Errorf("Claim answered %v, %v", got, err)
			}
			if done, err := in.store.Complete(t.Context(), []idempotency.Claim{c}); err != nil || !done[0] {
				t.Errorf("the guard's Complete answered %v, %v", done, err)
			}
			if err := in.handle(c, nothingMore); !errors.Is(err, pgstore.ErrNotHeld) {
				t.Errorf("a second InTx gave %v", err)
			}
			in.expectEffects(1)
			if opened := in.pool.Stat().NewConnsCount(); opened != 1 {
				t.Errorf("%d connections were opened, want one that is reused", opened)
			}
		})
	}
}

func TestInTxRollsBack(t *testing.T) {
	in := newInbox(t, "")
	ctx := t.Context()
	for want, rest := range map[string]func(pgx.Tx) error{
		"no stock":             func(pgx.Tx) error { return errors.New("no stock") },
		"return nil to commit": func(tx pgx.Tx) error { return tx.Commit(ctx) },
		"aborted":              func(tx pgx.Tx) error { _, _ = tx.Exec(ctx, "SELECT 1/0"); return nothingMore(tx) },
		"duplicate key": func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, "INSERT INTO effects VALUES (1), (1)")
			return err
		},
	} {
		testkit.Mentions(t, in.handle(in.take(want), rest), want)
		expectState(t, in.store, newClaim(want), idempotency.Busy)
	}
	func() {
		defer func() {
			if recover() == nil {
				t.Error("the panic did not reach the caller")
			}
		}()
		_ = in.handle(in.take("panic"), func(pgx.Tx) error { panic("bug") })
	}()
	in.expectEffects(0)
	if n := in.pool.Stat().AcquiredConns(); n != 0 {
		t.Errorf("%d connections were not given back", n)
	}
}

func TestInTxIsFencedByTakeover(t *testing.T) {
	in := newInbox(t, "")
	slow, successor := newClaim("k"), newClaim("k")
	slow.TTL = time.Microsecond
	expectState(t, in.store, slow, idempotency.Claimed)
	err := in.handle(slow, func(pgx.Tx) error {
		expectState(t, in.store, successor, idempotency.Claimed)
		return nil
	})
	if !errors.Is(err, pgstore.ErrNotHeld) {
		t.Errorf("InTx gave %v", err)
	}
	in.expectEffects(0)
	if err := in.handle(successor, nothingMore); err != nil {
		t.Error(err)
	}
	in.expectEffects(1)
}

func TestOpenTransactionsDoNotHoldUpTheGuard(t *testing.T) {
	in := newInbox(t, "")
	var claims []idempotency.Claim
	var handlers sync.WaitGroup
	inside, finish := make(chan struct{}, 256), make(chan struct{})
	for i := range cap(inside) {
		c := in.take(strconv.Itoa(i))
		claims = append(claims, c)
		handlers.Go(func() {
			if err := in.handle(c, func(pgx.Tx) error { inside <- struct{}{}; <-finish; return nil }); err != nil {
				t.Error(err)
			}
		})
	}
	<-inside
	<-inside
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	if held, err := in.store.Renew(ctx, claims); err != nil || slices.Contains(held, false) {
		t.Errorf("Renew answered %v, %v", held, err)
	}
	close(finish)
	handlers.Wait()
	in.expectEffects(len(claims))
}

func TestInTxNeedsAClaimInPostgres(t *testing.T) {
	elsewhere := idempotency.NewContext(t.Context(), &idempotency.Held{Store: memstore.New()})
	for _, ctx := range []context.Context{t.Context(), elsewhere} {
		testkit.Mentions(t, pgstore.InTx(ctx, nothingMore), "store is PostgreSQL")
	}
}
