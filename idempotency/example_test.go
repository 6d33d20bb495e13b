package idempotency_test

import (
	"context"
	"fmt"

	"github.com/drover/drover/idempotency"
	_ "github.com/drover/drover/idempotency/memstore"
)

func ExampleFromURL() {
	store, err := idempotency.FromURL("memory://demo")
	fmt.Printf("%T %v\n", store, err)

	_, err = idempotency.FromURL("rediss://:secret@127.0.0.1")
	fmt.Println(err)
	// Output:
	// *memstore.Store <nil>
	// rediss:// is not linked into this program; add import _ "github.com/drover/drover/idempotency/redisstore"
}

func ExampleFromContext() {
	ctx := context.Background()
	fmt.Println(idempotency.FromContext(ctx))

	ctx = idempotency.NewContext(ctx, &idempotency.Held{Claim: idempotency.Claim{Key: "p-1"}})
	fmt.Println(idempotency.FromContext(ctx).Claim.Key)
	// Output:
	// <nil>
	// p-1
}
