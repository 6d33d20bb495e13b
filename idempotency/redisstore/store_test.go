package redisstore_test

import (
	"crypto/rand"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/idempotency/redisstore"
	"github.com/drover/drover/idempotency/storetest"
	"github.com/drover/drover/internal/testserver"
	"github.com/drover/drover/internal/testserver/redisserver"
)

func storeAt(t testing.TB, url string) idempotency.Store {
	t.Helper()
	store, err := idempotency.FromURL(url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { store.Close() })
	return store
}

func runContract(t *testing.T, url string) {
	storetest.Run(t, func(t *testing.T) idempotency.Store { return storeAt(t, url) })
}

// freshClaims returns n claims in a new scope.
func freshClaims(n int) []idempotency.Claim {
	claims, scope := make([]idempotency.Claim, n), testserver.Name()
	for i := range claims {
		claims[i] = idempotency.Claim{Scope: scope, Key: strconv.Itoa(i), Owner: rand.Text(), Fingerprint: 0xabc, TTL: time.Hour, Retention: 2 * time.Hour}
	}
	return claims
}

// expectState checks what newcomers are told about the keys of claims.
func expectState(t *testing.T, store idempotency.Store, claims []idempotency.Claim, want idempotency.State) {
	t.Helper()
	claims = slices.Clone(claims)
	for i := range claims {
		claims[i].Owner = rand.Text()
	}
	records := persist(t, func() ([]idempotency.Record, error) { return store.Claim(t.Context(), claims) })
	for i, record := range records {
		if record.State != want {
			t.Fatalf("key %s is in state %d, want %d", claims[i].Key, record.State, want)
		}
	}
}

// persist repeats a call until it succeeds, as the guard does.
func persist[T any](t *testing.T, call func() (T, error)) T {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		answer, err := call()
		if err == nil {
			return answer
		}
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

func takeAll(t *testing.T, store idempotency.Store, claims []idempotency.Claim) {
	t.Helper()
	records := persist(t, func() ([]idempotency.Record, error) { return store.Claim(t.Context(), claims) })
	if slices.ContainsFunc(records, func(r idempotency.Record) bool { return r != idempotency.Record{State: idempotency.Claimed} }) {
		t.Fatalf("Claim answered %v", records)
	}
}

func finishAll(t *testing.T, store idempotency.Store, claims []idempotency.Claim) {
	t.Helper()
	if done := persist(t, func() ([]bool, error) { return store.Complete(t.Context(), claims) }); slices.Contains(done, false) {
		t.Fatalf("Complete answered %v", done)
	}
}

func TestContract(t *testing.T) {
	t.Parallel()
	runContract(t, redisserver.Shared(t))
}

// Without MSETEX the scripts write key by key, as they do before Redis 8.4.
func TestContractWithLeastRights(t *testing.T) {
	t.Parallel()
	server := redisserver.New(t, redisserver.Options{Config: []string{"user app on >pw ~drover:* +eval +evalsha +mget +set +pttl +del"}})
	runContract(t, "redis://app:pw@"+server.Addr())
}

func TestContractOverTLS(t *testing.T) {
	t.Parallel()
	server := redisserver.New(t, redisserver.Options{TLS: true, Password: "pw"})
	runContract(t, server.TLSURL()+"/3?ca_file="+server.CAFile())
}

func TestOwnClientStaysOpen(t *testing.T) {
	t.Parallel()
	options, err := redis.ParseURL(redisserver.Shared(t))
	if err != nil {
		t.Fatal(err)
	}
	client := redis.NewClient(options)
	t.Cleanup(func() { client.Close() })
	// The suite closes each store, while the others go on with the client.
	storetest.Run(t, func(*testing.T) idempotency.Store { return redisstore.New(client) })
}

func TestStoredFormatVersion1(t *testing.T) {
	t.Parallel()
	server := redisserver.New(t, redisserver.Options{})
	store := storeAt(t, server.URL())
	const key = "drover:8:payments:p-1"
	claims := []idempotency.Claim{{
		Scope: "payments", Key: "p-1", Owner: "w1", Fingerprint: 0xbeef,
		TTL: time.Minute, Retention: time.Hour, Tally: idempotency.Tally{Failures: 3, Lapses: 2, Strikes: 1},
	}}
	expect := func(want string) {
		t.Helper()
		if got := server.Do("GET", key).Val(); got != want {
			t.Errorf("stored %q, want %q", got, want)
		}
		if left, _ := server.Do("TTL", key).Int(); left < 3000 || left > 3600 {
			t.Errorf("%s lasts %d s, want an hour", want, left)
		}
	}
	takeAll(t, store, claims)
	expect("c:w1:3540000:0:0:0")
	if err := store.Release(t.Context(), claims); err != nil {
		t.Fatal(err)
	}
	expect("r:3:2:1")
	finishAll(t, store, claims)
	expect("d:beef")
}

func TestForeignValuesCountAsAbsent(t *testing.T) {
	t.Parallel()
	server := redisserver.New(t, redisserver.Options{})
	store := storeAt(t, server.URL())
	values := []string{"", "1", "done", "d:", "d:xyz", "d:0123456789abcdef0", "c:a:b", "r:1", "\xff\x00"}
	spoil := func() []idempotency.Claim {
		claims := freshClaims(len(values) + 2)
		prefix := "drover:" + strconv.Itoa(len(claims[0].Scope)) + ":" + claims[0].Scope + ":"
		for i, value := range values {
			server.Do("SET", prefix+claims[i].Key, value)
		}
		if err := server.Do("LPUSH", prefix+claims[len(values)].Key, "x").Err(); err != nil {
			t.Fatal(err)
		}
		return claims
	}
	claims := spoil()
	takeAll(t, store, claims)
	expectState(t, store, claims, idempotency.Busy)
	claims = spoil()
	if held, err := store.Renew(t.Context(), claims); err != nil || slices.Contains(held, false) {
		t.Errorf("Renew answered %v, %v", held, err)
	}
	if err := store.Release(t.Context(), spoil()); err != nil {
		t.Error(err)
	}
	claims = spoil()
	finishAll(t, store, claims)
	expectState(t, store, claims, idempotency.Done)
}
