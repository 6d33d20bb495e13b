package main

import (
	_ "embed"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/examples/internal/program"
	"github.com/drover/drover/idempotency/pgstore"
	"github.com/drover/drover/internal/testserver/pgserver"
	"github.com/drover/drover/internal/testserver/rabbitserver"
	"github.com/drover/drover/worker"
	"github.com/drover/drover/worker/workertest"
)

//go:embed schema.sql
var schema string

// slowCommits makes most kills land inside a commit, which then goes through
// with nobody left to ack it.
const slowCommits = `
	CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.01); RETURN NULL; END';
	CREATE CONSTRAINT TRIGGER linger AFTER UPDATE ON stock INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION linger();`

func TestMain(m *testing.M) {
	defer pgserver.StopShared()
	defer rabbitserver.StopShared()
	m.Run()
}

type shop struct {
	*testing.T
	url  string
	pool *pgxpool.Pool
}

func newShop(t *testing.T) shop {
	s := shop{T: t, url: pgserver.Shared(t)}
	s.check(pgserver.Exec(s.url, pgstore.Schema+schema+slowCommits))
	pool, err := pgxpool.New(t.Context(), s.url)
	s.check(err)
	t.Cleanup(pool.Close)
	s.pool = pool
	return s
}

func (s shop) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s shop) stock() map[string]int {
	stock, sku, quantity := map[string]int{}, "", 0
	rows, _ := s.pool.Query(s.Context(), "SELECT sku, quantity FROM stock") // ForEachRow reports the error
	_, err := pgx.ForEachRow(rows, []any{&sku, &quantity}, func() error {
		stock[sku] = quantity
		return nil
	})
	s.check(err)
	return stock
}

func total(stock map[string]int) (n int) {
	for _, quantity := range stock {
		n += quantity
	}
	return n
}

func TestReduceStock(t *testing.T) {
	s := newShop(t)
	store, err := pgstore.New(s.pool)
	s.check(err)
	defer store.Close()
	before := s.stock()["bell"]

	got := workertest.Consumer{Handler: worker.JSON(reduceStock), Store: store}.RunTwice(t,
		workertest.Message{Body: `{"sku": "bell", "quantity": 3}`},
		workertest.Message{Body: `{"sku": "bell", "quantity": -3}`},
		workertest.Message{Body: `{"sku": "unicycle", "quantity": 1}`},
	)
	got[0].WantDone(t, 1) // its record was committed, so the crash repeats nothing
	got[1].WantDead(t, "permanent", "must be positive")
	got[2].WantDead(t, "permanent", "in stock")
	if sold := before - s.stock()["bell"]; sold != 3 {
		t.Errorf("sold %d", sold)
	}
}

func TestStockIsExactThroughKills(t *testing.T) {
	const kills, seed, ordersAhead = 20, 1, 150
	s, rabbit, path := newShop(t), rabbitserver.Shared(t), program.Build(t)
	queue, err := rabbit.NewQueue(rabbitserver.Quorum)
	s.check(err)
	start := func() *program.Process {
		return program.Start(t, path, []string{
			"AMQP_URL=" + rabbit.URL(), "DATABASE_URL=" + s.url,
			"DROVER_CONSUMERS_ORDERS_QUEUE=" + queue, "DROVER_CONSUMERS_ORDERS_IDEMPOTENCY_CLAIM_TTL=1s",
		})
	}

	random, want, sent := rand.New(rand.NewPCG(seed, seed)), s.stock(), 0
	sendTwice := func(orders int) {
		var bodies []string
		for range orders {
			sku, quantity := []string{"bell", "chain", "pedal", "saddle"}[random.IntN(4)], 1+random.IntN(3)
			want[sku] -= quantity
			sent++
			body := fmt.Sprintf(`{"order_id": "o-%d", "sku": %q, "quantity": %d}`, sent, sku, quantity)
			bodies = append(bodies, body, body)
		}
		random.Shuffle(len(bodies), func(i, j int) { bodies[i], bodies[j] = bodies[j], bodies[i] })
		s.check(rabbit.Publish(queue, len(bodies), func(i int) amqp.Publishing { return amqp.Publishing{Body: []byte(bodies[i])} }))
	}

	for round, killed := 0, 0; killed < kills; round++ {
		if round == 2*kills {
			t.Fatalf("only %d of %d kills found work under way; the stock is %v, want %v", killed, round, s.stock(), want)
		}
		before := total(s.stock())
		if before-total(want) < 2*ordersAhead {
			sendTwice(ordersAhead)
		}
		p, progress := start(), 20+random.IntN(60)
		p.Until("it is at work", func() bool { return before-total(s.stock()) >= progress })
		time.Sleep(time.Duration(random.IntN(10_000)) * time.Microsecond)
		p.Kill()
		if total(s.stock()) > total(want) { // a kill with no work left would prove nothing
			killed++
		}
	}

	ready := func(queue string) int {
		state, err := rabbit.Inspect(queue)
		s.check(err)
		return state.Messages
	}
	// A drain hands back what has not started, so only a stopped worker shows an empty queue.
	for linger, empty := time.Second, false; !empty; linger *= 2 {
		p := start()
		p.Until("every order is done", func() bool {
			return strings.Contains(p.Output(), "consuming") &&
				(ready(queue+".dlq") > 0 || total(s.stock()) <= total(want) && ready(queue)+ready(queue+".suspect") == 0)
		})
		time.Sleep(linger) // for the duplicates that it still holds
		out := p.Stop()
		empty = ready(queue)+ready(queue+".suspect") == 0
		if dead := ready(queue + ".dlq"); dead > 0 || !empty && linger > 10*time.Second {
			t.Fatalf("the queue did not empty, or %d orders were dead-lettered:\n%s", dead, out)
		}
	}
	if got := s.stock(); !maps.Equal(got, want) {
		t.Errorf("the stock is %v, want %v", got, want)
	}
	t.Logf("%d orders, each sent twice, through %d kills", sent, kills)
}
