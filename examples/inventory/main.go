// Inventory reduces stock once for each order, however often the order is
// delivered and whenever the process dies.
//
//	export AMQP_URL=amqp://localhost DATABASE_URL=postgres://localhost/shop
//	psql $DATABASE_URL -f idempotency/pgstore/schema.sql -f examples/inventory/schema.sql
//	go run ./examples/inventory -config examples/inventory/drover.yaml
//
// An order looks like {"order_id": "o-1", "sku": "saddle", "quantity": 2}.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/jackc/pgx/v5"

	"github.com/drover/drover/idempotency/pgstore"
	_ "github.com/drover/drover/transport/rabbitmq"
	"github.com/drover/drover/worker"
)

type order struct {
	SKU      string `json:"sku"`
	Quantity int32  `json:"quantity"`
}

// reduceStock subtracts, which is not safe to repeat. InTx makes it so, by
// committing the update together with the record that the order is done.
func reduceStock(ctx context.Context, _ *worker.Message, o order) error {
	if o.Quantity <= 0 {
		return worker.Permanent(errors.New("quantity must be positive"))
	}
	return pgstore.InTx(ctx, func(tx pgx.Tx) error {
		updated, err := tx.Exec(ctx,
			`UPDATE stock SET quantity = quantity - $2 WHERE sku = $1 AND quantity >= $2`, o.SKU, o.Quantity)
		if err == nil && updated.RowsAffected() == 0 {
			return worker.Permanent(fmt.Errorf("fewer than %d of %q in stock", o.Quantity, o.SKU))
		}
		return err
	})
}

func run(configFile string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	w, err := worker.Load(configFile)
	if err != nil {
		return err
	}
	w.Handle("orders", worker.JSON(reduceStock))
	return w.Run(ctx)
}

func main() {
	configFile := flag.String("config", "drover.yaml", "the worker's config `file`")
	flag.Parse()
	if err := run(*configFile); err != nil {
		log.Fatal(err)
	}
}
