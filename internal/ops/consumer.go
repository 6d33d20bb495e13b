// Package ops is what the drover command and its page do to a consumer's
// queue: check it, count it, read and move its dead letters, and send to it.
// It is written once, above the optional interfaces of package transport.
package ops

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/drover/drover/internal/registry"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/worker"
)

const (
	// reachTimeout is how long a person waits to hear that a server is silent.
	reachTimeout = 20 * time.Second
	closeTimeout = 5 * time.Second
)

var (
	// errInProcess marks a broker that only the worker's own process can reach.
	errInProcess  = errors.New("drover cannot reach this queue")
	errNotCreated = errors.New("the queue does not exist yet; start a worker, which creates it")
)

// Consumer is one consumer of a config. It connects when first used.
type Consumer struct {
	Name     string
	Settings worker.Consumer
	log      *slog.Logger

	mu    sync.Mutex
	queue transport.Queue
}

// Consumers returns the named consumers, or all of them if none is named. The
// caller closes each. A nil log discards what the adapters report.
func Consumers(config worker.Config, log *slog.Logger, names ...string) ([]*Consumer, error) {
	all := slices.Sorted(maps.Keys(config.Consumers))
	if len(names) == 0 {
		names = all
	}
	consumers := make([]*Consumer, len(names))
	for i, name := range names {
		settings, ok := config.Consumers[name]
		if !ok {
			return nil, fmt.Errorf("the config has no consumer %q; it has %s", name, strings.Join(all, ", "))
		}
		consumers[i] = &Consumer{Name: name, Settings: settings, log: log}
	}
	return consumers, nil
}

// Exclusive reports whether c's order lets only one worker consume at a time.
func (c *Consumer) Exclusive() bool {
	order := c.Settings.WithDefaults().Order
	return order.Key != "" && order.Scope == worker.OrderInQueue
}

func (c *Consumer) broker() (transport.Broker, error) {
	switch {
	case c.Settings.Broker == "":
		return nil, fmt.Errorf("%w: the config has no broker URL for it, so the worker starts only if it builds the broker in code; "+
			"to reach the queue from here, set %s", errInProcess, c.variable("BROKER"))
	case registry.Scheme(c.Settings.Broker) == "memory":
		return nil, fmt.Errorf("%w: a memory:// broker lives inside the worker's process", errInProcess)
	}
	return transport.FromURL(c.Settings.Broker)
}

// variable names the environment variable that overrides one of c's settings.
func (c *Consumer) variable(setting string) string {
	return "DROVER_CONSUMERS_" + strings.ToUpper(strings.NewReplacer("-", "_", ".", "_").Replace(c.Name)) + "_" + setting
}

// connect opens the queue without declaring anything.
func (c *Consumer) connect(ctx context.Context, broker transport.Broker, exclusive bool) (transport.Queue, error) {
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	queue, err := broker.Open(ctx, transport.Options{
		Queue:      c.Settings.Queue,
		DeadLetter: c.Settings.DeadLetter,
		Passive:    true,
		Exclusive:  exclusive,
		Logger:     c.log,
	})
	switch {
	case err == nil:
	case !errors.Is(err, transport.ErrSetup):
		err = fmt.Errorf("cannot reach the broker: %w; check that it is up and that its address is right", err)
	case c.Settings.Create && errors.Is(err, transport.ErrNoQueue):
		err = errNotCreated
	}
	return queue, err
}

// open returns c's queue as the interface T, which does what job names.
func open[T any](ctx context.Context, c *Consumer, job string) (able T, info transport.Info, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.queue == nil {
		broker, err := c.broker()
		if err != nil {
			return able, info, err
		}
		queue, err := c.connect(ctx, broker, false)
		if err != nil {
			return able, info, err
		}
		c.queue = queue
	}
	able, ok := c.queue.(T)
	if !ok {
		err = fmt.Errorf("%w: this broker's adapter cannot %s", errors.ErrUnsupported, job)
	}
	return able, c.queue.Info(), err
}

// Close disconnects, if c has connected.
func (c *Consumer) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.queue == nil {
		return nil
	}
	defer func() { c.queue = nil }()
	return closeQueue(c.queue)
}

func closeQueue(queue transport.Queue) error {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	return queue.Close(ctx)
}
