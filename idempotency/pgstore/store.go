// Package pgstore keeps idempotency records in a PostgreSQL table. With [InTx],
// a handler's writes and its "done" record commit together.
//
// Importing it registers postgres:// and postgresql://. Apply [Schema] first.
// See docs/postgres.md.
package pgstore

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/idempotency/internal/storeurl"
)

// Schema creates the table that the store needs. Apply it with your own
// migration tool; applying it again changes nothing.
//
//go:embed schema.sql
var Schema string

const (
	// guardConns is enough for a claim, a renewal, a completion and a release at once.
	guardConns = 4
	// handlerConns matches a consumer's default concurrency.
	handlerConns = "16"
	// closeWait bounds Close, which a stuck handler's transaction would hold up.
	closeWait = 2 * time.Second
)

// Store is an [idempotency.Store] in PostgreSQL.
type Store struct {
	// The guard has its own connections, so that handlers cannot take them all.
	guard, handlers *pgxpool.Pool
	ownsHandlers    bool

	startPruning, stopPruning context.CancelFunc
	pruner                    sync.WaitGroup
}

func init() {
	idempotency.Register("postgres", fromURL)
	idempotency.Register("postgresql", fromURL)
}

func fromURL(url string) (idempotency.Store, error) {
	u, err := storeurl.Parse(url)
	if err != nil {
		return nil, fmt.Errorf("postgres: %w", err)
	}
	if !u.Query().Has("pool_max_conns") {
		if u.RawQuery != "" {
			u.RawQuery += "&"
		}
		u.RawQuery += "pool_max_conns=" + handlerConns
	}
	config, err := pgxpool.ParseConfig(u.String())
	if err != nil {
		if parse, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
			parse.ConnString = "the URL" // pgx hides only the passwords that it recognises
		}
		return nil, fmt.Errorf("postgres: %w", storeurl.Redact(u, err))
	}
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	if err != nil {
		return nil, fmt.Errorf("postgres: %w", err)
	}
	s, err := New(pool)
	if err != nil {
		pool.Close()
		return nil, err
	}
	s.ownsHandlers = true
	return s, nil
}

// New returns a store whose [InTx] transactions run on the team's own pool,
// which Close leaves open. For the guard it opens up to four more connections
// with the pool's settings. From its first use until it is closed, it deletes
// expired records.
func New(pool *pgxpool.Pool) (*Store, error) {
	config := pool.Config()
	config.MaxConns, config.MinConns, config.MinIdleConns = guardConns, 0, 0
	guard, err := pgxpool.NewWithConfig(context.Background(), config)
	if err != nil {
		return nil, fmt.Errorf("postgres: %w", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	unused, use := context.WithCancel(ctx)
	s := &Store{guard: guard, handlers: pool, startPruning: use, stopPruning: cancel}
	s.pruner.Go(func() {
		<-unused.Done() // a store that is built only to check its URL must not connect
		s.keepPruning(ctx)
	})
	return s, nil
}

// Close stops pruning and closes the connections that the store opened. Those
// still in use after two seconds close when their work returns.
func (s *Store) Close() error {
	s.stopPruning()
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		s.pruner.Wait()
		s.guard.Close()
		if s.ownsHandlers {
			s.handlers.Close()
		}
	}()
	select {
	case <-closed:
	case <-time.After(closeWait):
	}
	return nil
}

// leaveIfReadOnly drops the store's own connections when one turns out to be to
// a standby, as after a failover. The pool would keep them, since they still answer.
func (s *Store) leaveIfReadOnly(err error) {
	const readOnlyTransaction = "25006"
	if server, ok := errors.AsType[*pgconn.PgError](err); ok && server.Code == readOnlyTransaction {
		s.guard.Reset()
		if s.ownsHandlers {
			s.handlers.Reset()
		}
	}
}
