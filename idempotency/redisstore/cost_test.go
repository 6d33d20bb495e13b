package redisstore_test

import (
	"errors"
	"strconv"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/idempotency/redisstore"
	"github.com/drover/drover/internal/testserver/redisserver"
)

// BenchmarkRedisCPU reports the server's CPU time for one claim and one
// completion of a fresh key. Unlike wall time, it holds up on a busy machine.
func BenchmarkRedisCPU(b *testing.B) {
	client := redis.NewClient(&redis.Options{Addr: redisserver.New(b, redisserver.Options{}).Addr()})
	defer client.Close()
	cpu := func() (seconds float64) {
		info := client.InfoMap(b.Context(), "cpu")
		for _, field := range []string{"used_cpu_user", "used_cpu_sys"} {
			n, err := strconv.ParseFloat(info.Item("CPU", field), 64)
			if err != nil {
				b.Fatal(err)
			}
			seconds += n
		}
		return seconds
	}
	measure := func(name string, size int, guard func([]idempotency.Claim) error) {
		b.Run(name, func(b *testing.B) {
			client.FlushAll(b.Context())
			claims, before := freshClaims(size), cpu()
			b.ReportAllocs()
			for round := 0; b.Loop(); round++ {
				scope := strconv.Itoa(round)
				for i := range claims {
					claims[i].Scope = scope
				}
				if err := guard(claims); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric((cpu()-before)*1e6/float64(b.N*size), "redis-µs/message")
		})
	}

	ctx, store := b.Context(), redisstore.New(client)
	measure("SETNX+SET", 1, func(claims []idempotency.Claim) error {
		c := claims[0]
		return errors.Join(client.SetNX(ctx, c.Scope, c.Owner, c.TTL).Err(), client.Set(ctx, c.Scope, "done", c.Retention).Err())
	})
	for _, size := range []int{1, 8, 64, 512} {
		measure("batch="+strconv.Itoa(size), size, func(claims []idempotency.Claim) error {
			_, claimErr := store.Claim(ctx, claims)
			_, completeErr := store.Complete(ctx, claims)
			return errors.Join(claimErr, completeErr)
		})
	}
}
