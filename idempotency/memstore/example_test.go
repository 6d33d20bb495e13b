package memstore_test

import (
	"context"
	"fmt"
	"time"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/idempotency/memstore"
)

func Example() {
	store := memstore.New()
	records, err := store.Claim(context.Background(), []idempotency.Claim{
		{Scope: "payments", Key: "p-1", Owner: "first", TTL: time.Minute},
		{Scope: "payments", Key: "p-1", Owner: "second", TTL: time.Minute},
	})
	if err != nil {
		panic(err)
	}
	fmt.Println(records[0].State == idempotency.Claimed, records[1].State == idempotency.Busy)
	// Output: true true
}
