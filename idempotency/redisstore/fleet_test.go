package redisstore_test

import (
	"fmt"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/drover/drover/idempotency/redisstore"
	"github.com/drover/drover/internal/fleet"
	"github.com/drover/drover/internal/testserver"
	"github.com/drover/drover/internal/testserver/redisserver"
)

// fleetScope drives the script one request at a time.
type fleetScope struct {
	*testing.T
	client     redis.UniversalClient
	scope, key string
	sequence   int
}

func newFleetScope(t *testing.T, client redis.UniversalClient) *fleetScope {
	t.Cleanup(func() { client.Close() })
	scope := testserver.Name()
	return &fleetScope{T: t, client: client, scope: scope, key: "drover:fleet:1:" + scope}
}

// warmFleetScope returns a scope that is past its recovery.
func warmFleetScope(t *testing.T) *fleetScope {
	options, err := redis.ParseURL(redisserver.Shared(t))
	if err != nil {
		t.Fatal(err)
	}
	f := newFleetScope(t, redis.NewClient(options))
	f.write(":state", "%d 0 0", f.at(0))
	return f
}

// at returns the time d from now, as it is stored.
func (f *fleetScope) at(d time.Duration) int64 {
	return f.client.Time(f.Context()).Val().Add(d).UnixMicro()
}

func (f *fleetScope) write(field, format string, args ...any) {
	if err := f.client.HSet(f.Context(), f.key, field, fmt.Sprintf(format, args...)).Err(); err != nil {
		f.Fatal(err)
	}
}

func (f *fleetScope) lease(r fleet.Request) fleet.Grant {
	f.Helper()
	f.sequence++
	if r.Scope = f.scope; r.Sequence == 0 {
		r.Sequence = f.sequence
	}
	grant, err := redisstore.New(f.client).LeaseFleet(f.Context(), r)
	if err != nil {
		f.Fatal(err)
	}
	return grant
}

func TestFleetSharesAreFair(t *testing.T) {
	for _, c := range []struct{ wants, shares []int }{
		{[]int{10, 10, 10}, []int{4, 3, 3}},
		{[]int{10, 1, 10}, []int{5, 1, 4}},
		{[]int{2, 0, 3}, []int{2, 0, 3}},
		{[]int{3, 10, 2}, []int{3, 5, 2}},
	} {
		f, held := warmFleetScope(t), make([]int, 3)
		for range 4 {
			for i, want := range c.wants {
				held[i] = f.lease(fleet.Request{Member: fmt.Sprint("m", i), Concurrency: 10, Holding: held[i], Want: want}).Slots
				if held[0]+held[1]+held[2] > 10 {
					t.Fatalf("granted %v of 10", held)
				}
			}
		}
		if !slices.Equal(held, c.shares) {
			t.Errorf("wants %v got %v, want %v", c.wants, held, c.shares)
		}
	}
}

func TestFleetRepeatChangesNothing(t *testing.T) {
	f := warmFleetScope(t)
	request := fleet.Request{Member: "a", Sequence: 7, Concurrency: 10, Want: 6, Interval: time.Hour, Starts: 1}
	first, again := f.lease(request), f.lease(request)
	if first.Slots != 6 || again.Slots != 6 || again.Wait > first.Wait {
		t.Errorf("got %+v, then %+v", first, again)
	}
	f.lease(fleet.Request{Member: "a", Sequence: 6, Concurrency: 10}) // overtaken on its way
	other := f.lease(fleet.Request{Member: "b", Concurrency: 10, Want: 10, Interval: time.Hour, Starts: 1})
	if other.Slots != 4 || other.Wait.Round(time.Hour) != time.Hour {
		t.Errorf("the next member got %+v, want 4 slots and an hour's wait", other)
	}
}

func TestFleetAfterSilenceGivesNoNewSlots(t *testing.T) {
	f := warmFleetScope(t)
	f.write(":state", "%d 0 0", f.at(-time.Minute))
	f.write("silent", "1 %d 8 8 8 0 0 0", f.at(-time.Minute+fleet.LeaseTTL))
	if got := f.lease(fleet.Request{Member: "a", Concurrency: 10, Holding: 2, Want: 10}); got.Slots != 2 {
		t.Errorf("got %d slots, want the 2 already held", got.Slots)
	}
	if f.client.HExists(f.Context(), f.key, "silent").Val() {
		t.Error("the expired member was kept")
	}
}

func TestFleetRaisedRateSkipsSlowBookings(t *testing.T) {
	f := warmFleetScope(t)
	f.lease(fleet.Request{Member: "a", Interval: time.Hour, Starts: 1})
	f.lease(fleet.Request{Member: "b", Interval: time.Hour, Starts: 1})
	if got := f.lease(fleet.Request{Member: "a", Interval: time.Millisecond, Starts: 1}); got.Wait != 0 {
		t.Errorf("wait is %v at the new rate", got.Wait)
	}
}

func TestFleetFormatVersion1(t *testing.T) {
	f := warmFleetScope(t)
	last := f.at(time.Hour)
	f.write("old", "9 %d 7 2 2 1000000 0 %d", f.at(time.Hour), last)
	f.lease(fleet.Request{Member: "new", Sequence: 5, Concurrency: 10, Holding: 4, Want: 6, Interval: time.Second, Starts: 2})
	stored := f.client.HGetAll(f.Context(), f.key).Val()
	for field, pattern := range map[string]string{
		":state": `^\d{16} 0 0$`,
		"new":    fmt.Sprintf(`^5 \d{16} 4 6 3 1000000 %d %d$`, last, last+2_000_000),
	} {
		if !regexp.MustCompile(pattern).MatchString(stored[field]) {
			t.Errorf("%s is %q, want %s", field, stored[field], pattern)
		}
	}
	if ttl := f.client.TTL(f.Context(), f.key).Val(); ttl.Round(time.Hour) != 30*24*time.Hour {
		t.Errorf("the key expires in %v", ttl)
	}
}

func TestFleetOnCluster(t *testing.T) {
	t.Parallel()
	cluster, err := redisserver.StartCluster()
	testserver.Require(t, "redis cluster", err)
	t.Cleanup(cluster.Stop)
	for range 10 { // scopes, to reach more than one node
		f := newFleetScope(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{cluster.Nodes[0].Addr()}}))
		got := f.lease(fleet.Request{Member: "a", Concurrency: 10, Holding: 3, Want: 10, Interval: time.Second, Starts: 1})
		if want := (fleet.Grant{Slots: 3, Wait: fleet.RateRecovery}); got != want {
			t.Errorf("an empty store granted %+v, want %+v", got, want)
		}
	}
}
