package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/internal/backoff"
	"github.com/drover/drover/internal/fleet"
	"github.com/drover/drover/internal/health"
	"github.com/drover/drover/internal/wait"
	"github.com/drover/drover/middleware"
	"github.com/drover/drover/transport"
)

const (
	partFleet = "fleet store"
	// storeCheckInterval is how soon an idle worker notices its store go or come back.
	storeCheckInterval = 5 * time.Second
)

var errNoFleetLimits = errors.New("this store cannot keep fleet limits; use Redis")

// links are a consumer's broker and stores.
type links struct {
	broker     transport.Broker
	queue      transport.Queue
	store      idempotency.Store // nil with the guard off
	fleetStore idempotency.Store // nil with no fleet limits
	limiter    *fleet.Limiter
	// batchLimiter is nil unless the handler takes batches.
	batchLimiter *fleet.Limiter
	exclusive    bool
	owned        []idempotency.Store
}

// checkURLs finds what is wrong with the consumer's URLs, without connecting.
func (c *consumer) checkURLs(config Config) error {
	l, err := c.build(config.problem)
	l.close(context.Background(), c.log)
	return err
}

// build makes what the URLs name, unless the program gave its own.
func (c *consumer) build(explain func(key string, err error) error) (*links, error) {
	o, settings := c.worker.options, c.settings.Load()
	l := &links{broker: o.brokers[c.name], store: o.stores[c.name], fleetStore: o.fleetStores[c.name]}
	var problems []error
	note := func(key string, err error) {
		if err != nil {
			problems = append(problems, explain("consumers."+c.name+"."+key, err))
		}
	}
	openStore := func(store *idempotency.Store, key, url string) {
		if *store != nil || url == "" {
			return
		}
		opened, err := idempotency.FromURL(url)
		if note(key, err); err == nil {
			*store, l.owned = opened, append(l.owned, opened)
		}
	}

	if l.broker == nil {
		var err error
		l.broker, err = transport.FromURL(settings.Broker)
		note("broker", err)
	}
	openStore(&l.store, "idempotency.store", settings.Idempotency.Store)
	openStore(&l.fleetStore, "fleet.store", settings.Fleet.Store)
	if _, ok := l.fleetStore.(fleet.Store); l.fleetStore != nil && !ok {
		note("fleet.store", errNoFleetLimits)
	}
	return l, errors.Join(problems...)
}

// connect opens the queue and reaches the stores. Even beside an error, the
// caller closes the links.
func (c *consumer) connect(ctx context.Context) (*links, error) {
	l, err := c.build(func(key string, err error) error { return fmt.Errorf("%s: %w", key, err) })
	if err != nil {
		return l, err
	}
	settings := c.settings.Load()
	keyed := settings.Order.Key != "" || c.binding.orderKey != nil
	l.exclusive = keyed && settings.Order.Scope == OrderInQueue
	options := transport.Options{
		Queue:      settings.Queue,
		DeadLetter: settings.DeadLetter,
		Create:     settings.Create,
		Exclusive:  l.exclusive,
		Logger:     c.log,
	}
	err = c.reach(ctx, middleware.PartBroker, func(ctx context.Context) ([]string, error) {
		queue, err := l.broker.Open(ctx, options)
		if err != nil {
			return nil, err
		}
		l.queue = queue
		return queue.Info().Warnings, nil
	})
	if err != nil {
		return l, err
	}
	info := l.queue.Info()
	if keyed && info.Grouped {
		return l, errors.New("this queue is already ordered by its groups or sessions; remove the order key")
	}

	if l.store != nil {
		if err := c.reach(ctx, middleware.PartStore, l.store.Check); err != nil {
			return l, err
		}
	}
	if store, ok := l.fleetStore.(fleet.Store); ok {
		l.limiter = fleet.New(store, info.Identity, c.log)
		if c.binding.batchHandler != nil {
			l.batchLimiter = fleet.New(store, info.Identity+" batches", c.log)
		}
		return l, c.reach(ctx, partFleet, func(ctx context.Context) ([]string, error) {
			_, err := l.fleetStore.Check(ctx) // its warnings are about idempotency records
			return nil, err
		})
	}
	return l, nil
}

// reach repeats try through an outage, and logs the warnings it then gives.
func (c *consumer) reach(ctx context.Context, part string, try func(context.Context) ([]string, error)) error {
	for tries := 1; ; tries++ {
		limited, cancel := context.WithTimeout(ctx, time.Minute)
		warnings, err := try(limited)
		cancel()
		if ctx.Err() != nil || errors.Is(err, transport.ErrSetup) || errors.Is(err, idempotency.ErrSetup) {
			return cmp.Or(err, ctx.Err())
		}
		c.health.Report(part, err)
		if err == nil {
			for _, warning := range warnings {
				c.log.Warn(warning)
			}
			return nil
		}
		wait.Sleep(ctx, backoff.Outage(tries))
	}
}

func (l *links) setFleetLimits(limits Fleet) {
	if l.batchLimiter != nil {
		l.limiter.Set(float64(limits.Rate), 0)
		l.batchLimiter.Set(0, limits.Concurrency)
	} else if l.limiter != nil {
		l.limiter.Set(float64(limits.Rate), limits.Concurrency)
	}
}

// watch keeps fleet permits leased, and the stores' health current, until ctx ends.
func (l *links) watch(ctx context.Context, board *health.Board) {
	var leasing sync.WaitGroup
	defer leasing.Wait()
	limiters := slices.DeleteFunc([]*fleet.Limiter{l.limiter, l.batchLimiter}, func(l *fleet.Limiter) bool { return l == nil })
	for _, limiter := range limiters {
		leasing.Go(func() { limiter.Run(ctx) })
	}
	for (l.store != nil || l.limiter != nil) && wait.Sleep(ctx, storeCheckInterval) {
		var outage error
		for _, limiter := range limiters {
			outage = cmp.Or(outage, limiter.Err())
		}
		board.Report(partFleet, outage)
		if l.store != nil {
			limited, cancel := context.WithTimeout(ctx, storeCheckInterval)
			_, err := l.store.Check(limited)
			cancel()
			if ctx.Err() == nil {
				board.Report(middleware.PartStore, err)
			}
		}
	}
}

func (l *links) close(ctx context.Context, log *slog.Logger) {
	var errs []error
	if l.queue != nil {
		ctx, cancel := context.WithTimeout(ctx, closeTimeout)
		defer cancel()
		errs = append(errs, l.queue.Close(ctx))
	}
	for _, store := range l.owned {
		errs = append(errs, store.Close())
	}
	if err := errors.Join(errs...); err != nil {
		log.Warn("did not disconnect cleanly", "error", err.Error())
	}
}
