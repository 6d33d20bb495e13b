package servicebus

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/drover/drover/internal/wait"
	"github.com/drover/drover/transport"
)

type queue struct {
	broker *Broker
	entity entity
	// deadLetter is the queue that dead letters are copied to. Empty means the sub-queue.
	deadLetter string
	info       transport.Info
	timing     timing
	logger     *slog.Logger

	ctx         context.Context
	close       context.CancelFunc
	connections sync.WaitGroup
	// answered says that Receive has heard from the broker since its last error.
	answered atomic.Bool

	mu   sync.Mutex
	conn *connection
}

// connection returns the current connection, or a new one if that has ended.
func (q *queue) connection() (*connection, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.ctx.Err() != nil {
		return nil, errClosed
	}
	if q.conn == nil || q.conn.ctx.Err() != nil {
		c, err := q.newConnection()
		if err != nil {
			return nil, err
		}
		q.conn = c
	}
	return q.conn, nil
}

func (q *queue) Info() transport.Info { return q.info }

func (q *queue) Receive(ctx context.Context, limit int) (deliveries []*transport.Delivery, err error) {
	c, err := q.connection()
	switch {
	case err != nil:
		return nil, err
	case ctx.Err() != nil || limit < 1:
		return nil, ctx.Err()
	case !q.answered.Load():
		err = q.probe(ctx, c)
	case q.info.Grouped:
		deliveries, err = c.sessions.receive(ctx, limit)
	default:
		deliveries, err = c.pool.receive(ctx, min(limit, maxBatch))
	}
	if err != nil && ctx.Err() != nil {
		return deliveries, ctx.Err()
	}
	q.answered.Store(err == nil)
	if err != nil {
		return deliveries, explain(q.info.Name, err)
	}
	return deliveries, nil
}

// probe makes the broker answer, and takes no message.
func (q *queue) probe(ctx context.Context, c *connection) error {
	if !q.info.Grouped {
		return c.pool.probe(ctx)
	}
	err := c.attach(ctx, func(ctx context.Context) error {
		r, err := q.entity.attach(ctx, c.client, mainQueue)
		if err == nil {
			hangUp(r)
		}
		return err
	})
	if needsSessions(err) {
		return nil
	}
	return err
}

// doubt probes a connection on which a request went unanswered. That ends it if
// it is silent, long before a waiting Receive would give up on it.
func (q *queue) doubt(c *connection) {
	if c.doubted.CompareAndSwap(false, true) {
		c.spawn(func() {
			defer c.doubted.Store(false)
			_ = q.probe(c.ctx, c) // Receive reports the end of the connection
		})
	}
}

// Depth implements [transport.Measurer].
func (q *queue) Depth(ctx context.Context) (transport.Depth, error) {
	if q.broker.Admin == nil {
		return transport.UnknownDepth(), nil
	}
	depth, err := q.entity.depth(ctx, q.broker.Admin)
	if err == nil && q.deadLetter != "" {
		var copied transport.Depth
		if copied, err = (entity{name: q.deadLetter}).depth(ctx, q.broker.Admin); err == nil {
			depth.Dead += copied.Ready + copied.Dead
		} else {
			depth.Dead = transport.Unknown
		}
	}
	if errors.Is(err, errNoEntity) {
		return depth, fmt.Errorf("the depth of %s: %w", q.info.Name, err)
	}
	if err != nil {
		q.logger.DebugContext(ctx, "the admin API is out of reach, so the depth is unknown", "error", err)
	}
	return depth, ctx.Err()
}

func (q *queue) Close(ctx context.Context) error {
	q.mu.Lock()
	q.close()
	q.mu.Unlock()
	return wait.Do(ctx, func() error { q.connections.Wait(); return nil })
}
