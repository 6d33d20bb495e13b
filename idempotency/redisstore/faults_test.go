package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/internal/testserver"
	"github.com/drover/drover/internal/testserver/redisserver"
)

func mustSucceed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestScriptFlushFailsNoCall(t *testing.T) {
	t.Parallel()
	server := redisserver.New(t, redisserver.Options{})
	store := storeAt(t, server.URL())
	for range 2 {
		claims := freshClaims(3)
		_, err := store.Claim(t.Context(), claims)
		mustSucceed(t, err)
		expectState(t, store, claims, idempotency.Busy)
		mustSucceed(t, server.Do("SCRIPT", "FLUSH").Err())
	}
}

func TestRestart(t *testing.T) {
	t.Parallel()
	for persist, want := range map[bool]idempotency.State{true: idempotency.Done, false: idempotency.Claimed} {
		server := redisserver.New(t, redisserver.Options{Persist: persist})
		store := storeAt(t, server.URL())
		finished, running := freshClaims(10), freshClaims(10)
		finishAll(t, store, finished)
		takeAll(t, store, running)
		mustSucceed(t, server.Restart())
		finishAll(t, store, running)
		expectState(t, store, running, idempotency.Done)
		expectState(t, store, finished, want)
	}
}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	set, err := redisserver.StartSentinel()
	testserver.Require(t, "Redis", err)
	t.Cleanup(set.Stop)
	store := storeAt(t, set.URL())
	_, err = store.Check(t.Context())
	mustSucceed(t, err)
	finished, running := freshClaims(10), freshClaims(10)
	finishAll(t, store, finished)
	takeAll(t, store, running)
	mustSucceed(t, set.Failover())
	expectState(t, store, finished, idempotency.Done)
	expectState(t, store, running, idempotency.Busy)
	finishAll(t, store, running)
}

func TestCluster(t *testing.T) {
	t.Parallel()
	cluster, err := redisserver.StartCluster()
	testserver.Require(t, "Redis", err)
	t.Cleanup(cluster.Stop)
	t.Run("contract", func(t *testing.T) { runContract(t, cluster.URL()) })

	store := storeAt(t, cluster.URL())
	finished := freshClaims(200)
	finishAll(t, store, finished)
	resharded := make(chan error, 1)
	go func() { resharded <- errors.Join(cluster.Reshard(), cluster.Reshard(), cluster.Reshard()) }()
	for last := false; !last; {
		last = len(resharded) > 0
		claims := freshClaims(20)
		takeAll(t, store, claims)
		finishAll(t, store, claims)
		expectState(t, store, finished, idempotency.Done)
	}
	mustSucceed(t, <-resharded)
	if !strings.Contains(cluster.Nodes[0].Do("INFO", "errorstats").String(), "MOVED") {
		t.Error("the store never met a slot that had moved")
	}

	mustSucceed(t, cluster.Nodes[2].Do("CONFIG", "SET", "maxmemory", "1gb", "maxmemory-policy", "volatile-lru").Err())
	expectWarning(t, cluster.URL(), "volatile-lru")
	expectSetupError(t, cluster.Nodes[0].URL(), "cluster=true")
}

// A node that serves every slot refuses mixed keys, as clustering proxies do.
func TestShardsBehindOneAddress(t *testing.T) {
	t.Parallel()
	server := redisserver.New(t, redisserver.Options{Config: []string{"cluster-enabled yes", fmt.Sprint("cluster-port ", testserver.FreePort())}})
	mustSucceed(t, server.Do("CLUSTER", "ADDSLOTSRANGE", 0, 16383).Err())
	store, claims := storeAt(t, server.URL()), freshClaims(20)
	takeAll(t, store, claims)
	expectState(t, store, claims, idempotency.Busy)
}

func TestLostReplyEndsWithContextAndIsReplayed(t *testing.T) {
	t.Parallel()
	server := redisserver.New(t, redisserver.Options{})
	proxy, err := testserver.NewProxy(server.Addr())
	mustSucceed(t, err)
	defer proxy.Close()
	store := storeAt(t, "redis://"+proxy.Addr()+"?read_timeout=1h")
	takeAll(t, store, freshClaims(1))

	proxy.LoseReplies()
	claims := freshClaims(5)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer cancel()
		for ctx.Err() == nil && server.Do("DBSIZE").Val() != int64(6) {
			time.Sleep(10 * time.Millisecond)
		}
	}()
	if _, err := store.Claim(ctx, claims); !errors.Is(err, context.Canceled) {
		t.Errorf("Claim gave %v", err)
	}
	takeAll(t, store, claims)
}

func TestFullServerGrantsNothing(t *testing.T) {
	t.Parallel()
	server := redisserver.New(t, redisserver.Options{Config: []string{"maxmemory 1"}})
	if records, err := storeAt(t, server.URL()).Claim(t.Context(), freshClaims(5)); err == nil || errors.Is(err, idempotency.ErrSetup) {
		t.Errorf("Claim answered %v, %v; want an error that may pass", records, err)
	}
}
