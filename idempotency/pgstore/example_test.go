package pgstore_test

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/drover/drover/idempotency/pgstore"
)

func ExampleInTx() {
	reserve := func(ctx context.Context, sku string) error {
		return pgstore.InTx(ctx, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, "UPDATE stock SET count = count - 1 WHERE sku = $1", sku)
			return err
		})
	}
	// A handler passes on its own context. With any other, nothing is written.
	fmt.Println(reserve(context.Background(), "A-1"))
	// Output: pgstore: InTx needs the context of a single-message handler whose idempotency store is PostgreSQL
}
