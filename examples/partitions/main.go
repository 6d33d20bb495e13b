// Partitions spreads ordered work over many workers on RabbitMQ.
//
// Order across workers means one active consumer for a queue. So the producer
// hashes each account to one of several queues, and each queue has its own
// active consumer.
//
// The first worker to ask for a queue keeps it, so workers that all asked for
// every queue would leave the first to do everything. Each is given a share
// instead. For failover, run a share twice: the second process waits, and takes
// over when the first dies or drains.
//
//	export AMQP_URL=amqp://localhost
//	cd examples/partitions
//	go run . -share 1 -of 2 &
//	go run . -share 2 -of 2 &
//	go run . -share 2 -of 2 &   # a standby
//	go run . -send 100
//
// To add workers, restart them with a larger -of. Old and new may overlap, as a
// queue never has two active consumers. To change the number of queues, stop the
// producer and let them empty first, because accounts then move between them.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"os/signal"
	"slices"
	"syscall"

	_ "github.com/drover/drover/transport/rabbitmq"
	"github.com/drover/drover/worker"
)

type entry struct {
	Account  string `json:"account"`
	Sequence int    `json:"sequence"`
}

// post sees one account's entries one at a time, in the order they were sent.
func post(_ context.Context, _ *worker.Message, e entry) error {
	_, err := fmt.Printf("posted %q %d\n", e.Account, e.Sequence)
	return err
}

// consume runs the config's partitions that fall to one share, counted from 1.
func consume(ctx context.Context, config worker.Config, share, shares int) error {
	if share < 1 || share > shares || shares > len(config.Consumers) {
		return fmt.Errorf("-share must be from 1 to -of, and -of at most the %d partitions", len(config.Consumers))
	}
	for i, name := range slices.Sorted(maps.Keys(config.Consumers)) {
		if i%shares != share-1 {
			delete(config.Consumers, name)
		}
	}

	w, err := worker.New(config)
	if err != nil {
		return err
	}
	for name := range config.Consumers {
		w.Handle(name, worker.JSON(post))
	}
	return w.Run(ctx)
}

func run() error {
	configFile := flag.String("config", "drover.yaml", "the config `file`, with a consumer for each partition")
	share := flag.Int("share", 1, "which share of the partitions to consume")
	shares := flag.Int("of", 1, "how many shares there are")
	entries := flag.Int("send", 0, "send this many entries for each account, and exit")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	config, err := worker.ReadConfig(*configFile)
	if err != nil {
		return err
	}
	if *entries > 0 {
		return send(ctx, config, *entries)
	}
	return consume(ctx, config, *share, *shares)
}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}
