package pgstore_test

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/goleak"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/idempotency/pgstore"
	"github.com/drover/drover/idempotency/storetest"
	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver"
	"github.com/drover/drover/internal/testserver/pgserver"
)

// suite stops the shared server before goleak looks.
type suite struct{ *testing.M }

func (s suite) Run() int {
	defer pgserver.StopShared()
	return s.M.Run()
}

func TestMain(m *testing.M) { goleak.VerifyTestMain(suite{m}) }

func execute(t testing.TB, url, statements string) {
	t.Helper()
	if err := pgserver.Exec(url, statements); err != nil {
		t.Fatal(err)
	}
}

// migrated returns the URL of a fresh schema that has the store's table.
func migrated(t testing.TB) string {
	url := pgserver.Shared(t)
	execute(t, url, pgstore.Schema)
	return url
}

func storeAt(t testing.TB, url string) idempotency.Store {
	t.Helper()
	store, err := idempotency.FromURL(url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { store.Close() })
	return store
}

func poolAt(t *testing.T, url string) *pgxpool.Pool {
	t.Helper()
	pool, err := pgxpool.New(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pool.Close)
	return pool
}

func queryOne[T any](t *testing.T, pool *pgxpool.Pool, query string) (value T) {
	t.Helper()
	if err := pool.QueryRow(t.Context(), query).Scan(&value); err != nil {
		t.Fatal(err)
	}
	return value
}

func newClaim(key string) idempotency.Claim {
	return idempotency.Claim{Scope: "s", Key: key, Owner: rand.Text(), Fingerprint: 7, TTL: time.Hour, Retention: 2 * time.Hour}
}

func expectState(t *testing.T, store idempotency.Store, c idempotency.Claim, want idempotency.State) {
	t.Helper()
	records, err := store.Claim(t.Context(), []idempotency.Claim{c})
	if err != nil || records[0].State != want {
		t.Fatalf("Claim answered %v, %v; want state %d", records, err, want)
	}
}

func TestContract(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"cache_statement", "simple_protocol"} {
		t.Run(mode, func(t *testing.T) {
			url := migrated(t) + "&default_query_exec_mode=" + mode
			storetest.Run(t, func(t *testing.T) idempotency.Store { return storeAt(t, url) })
		})
	}
}

func TestStoredFormatVersion1(t *testing.T) {
	t.Parallel()
	url := pgserver.Shared(t)
	execute(t, url, `
		CREATE TABLE drover_idempotency (scope bytea NOT NULL, key bytea NOT NULL, owner text NOT NULL,
			claim_ends timestamptz, failures bigint NOT NULL, lapses bigint NOT NULL, strikes bigint NOT NULL,
			fingerprint bigint, expires_at timestamptz NOT NULL, PRIMARY KEY (scope, key));
		INSERT INTO drover_idempotency VALUES
			('s', 'held', 'w', now() + '1h', 0, 0, 0, NULL, now() + '1h'),
			('s', 'released', 'w', NULL, 3, 2, 1, NULL, now() + '1h'),
			('s', 'done', 'w', NULL, 0, 0, 0, -1, now() + '1h');`+pgstore.Schema)
	got, err := storeAt(t, url).Claim(t.Context(), []idempotency.Claim{newClaim("held"), newClaim("released"), newClaim("done")})
	want := []idempotency.Record{
		{State: idempotency.Busy},
		{State: idempotency.Claimed, Tally: idempotency.Tally{Failures: 3, Lapses: 2, Strikes: 1}},
		{State: idempotency.Done, Fingerprint: 1<<64 - 1},
	}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("Claim answered %v, %v; want %v", got, err, want)
	}
}

func TestWorkersPruneUnasked(t *testing.T) {
	t.Parallel()
	url := migrated(t)
	execute(t, url, `INSERT INTO drover_idempotency
		SELECT 's', int4send(n), 'w', NULL, 0, 0, 0, 0, now() + interval '1h' * sign(n - 5000.5) FROM generate_series(1, 5010) n`)
	for range 3 {
		_, err := storeAt(t, url).Check(t.Context())
		testkit.Must(t, err)
	}
	pool := poolAt(t, url)
	testkit.Eventually(t, "only the retained rows are left", func() bool {
		return queryOne[bool](t, pool, "SELECT count(*) = 10 AND bool_and(expires_at > now()) FROM drover_idempotency")
	})
}

func TestAnUnusedStoreConnectsToNothing(t *testing.T) {
	t.Parallel()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	testkit.Must(t, err)
	defer listener.Close()
	storeAt(t, "postgres://app@"+listener.Addr().String()+"/db")
	testkit.Must(t, listener.SetDeadline(time.Now().Add(300*time.Millisecond)))
	if conn, err := listener.Accept(); err == nil {
		conn.Close()
		t.Error("the store connected")
	}
}

func TestCheckWarns(t *testing.T) {
	t.Parallel()
	url := migrated(t)
	execute(t, url, "ALTER TABLE drover_idempotency SET UNLOGGED")
	warnings, err := storeAt(t, url+"&synchronous_commit=off").Check(t.Context())
	if all := strings.Join(warnings, "\n"); err != nil || !strings.Contains(all, "synchronous_commit") || !strings.Contains(all, "SET LOGGED") {
		t.Errorf("Check answered %q, %v", warnings, err)
	}
}

func TestOwnServer(t *testing.T) {
	t.Parallel()
	server := pgserver.New(t)
	expectSetup := func(login, database, want string) {
		t.Helper()
		_, err := storeAt(t, "postgresql://"+login+":hunter2@"+server.Addr()+"/"+database).Check(t.Context())
		if !errors.Is(err, idempotency.ErrSetup) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("Check gave %v, want ErrSetup with %q", err, want)
		}
	}
	expectSetup("postgres", "postgres", "apply pgstore.Schema")
	expectSetup("postgres", "absent", "no such database")
	expectSetup("stranger", "postgres", "login was refused")
	execute(t, server.URL(), pgstore.Schema+"CREATE USER narrow; GRANT SELECT, INSERT, UPDATE ON drover_idempotency TO narrow")
	expectSetup("narrow", "postgres", "GRANT")

	store := storeAt(t, server.URL())
	if warnings, err := store.Check(t.Context()); err != nil || len(warnings) != 0 {
		t.Errorf("Check of a default server answered %q, %v", warnings, err)
	}
	t.Run("records survive a crash", func(t *testing.T) {
		if _, err := store.Complete(t.Context(), []idempotency.Claim{newClaim("k")}); err != nil {
			t.Fatal(err)
		}
		server.Kill()
		if _, err := store.Check(t.Context()); err == nil || errors.Is(err, idempotency.ErrSetup) {
			t.Errorf("Check of a dead server gave %v", err)
		}
		if err := server.Restart(); err != nil {
			t.Fatal(err)
		}
		testkit.Eventually(t, "the store reconnects", func() bool { _, err := store.Check(t.Context()); return err == nil })
		expectState(t, store, newClaim("k"), idempotency.Done)
	})
	t.Run("a stalled call ends with its context", func(t *testing.T) {
		proxy, err := testserver.NewProxy(server.Addr())
		if err != nil {
			t.Fatal(err)
		}
		defer proxy.Close()
		store := storeAt(t, strings.Replace(server.URL(), server.Addr(), proxy.Addr(), 1))
		expectState(t, store, newClaim("k"), idempotency.Done)
		proxy.Stall()
		proxy.SetLatency(time.Second) // for connections that are opened later
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		if _, err := store.Claim(ctx, []idempotency.Claim{newClaim("k")}); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Claim gave %v", err)
		}
	})
}

func TestBadURLsKeepPasswords(t *testing.T) {
	for url, want := range map[string]string{
		"postgres://app:hunter2@127.0.0.1:port/db":          "malformed",
		"postgres://127.0.0.1?password=a#hunter2":           "parameters are malformed",
		"postgres://app:1/hunter2@127.0.0.1/db":             "percent-encode",
		"postgres://app:hunter2@127.0.0.1/db?sslmode=odd":   "sslmode",
		"postgres://127.0.0.1/db?password=a&hunter2":        "percent-encode any &",
		"postgres://app:hunter2@127.0.0.1?pool_max_conns=0": "pool_max_conns",
	} {
		_, err := idempotency.FromURL(url)
		if testkit.Mentions(t, err, want); strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q holds the password", err)
		}
	}
}

// BenchmarkClaimAndComplete takes batches of fresh keys through to done.
func BenchmarkClaimAndComplete(b *testing.B) {
	url := migrated(b)
	execute(b, url, "VACUUM ANALYZE drover_idempotency") // the planner's worst start: a table known to be empty
	store := storeAt(b, url)
	claims := make([]idempotency.Claim, 64)
	for b.Loop() {
		for i := range claims {
			claims[i] = newClaim(rand.Text())
		}
		_, claimErr := store.Claim(b.Context(), claims)
		_, completeErr := store.Complete(b.Context(), claims)
		if err := errors.Join(claimErr, completeErr); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(b.N*len(claims))/b.Elapsed().Seconds(), "messages/s")
}
