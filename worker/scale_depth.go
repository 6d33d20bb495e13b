package worker

import (
	"context"
	"sync"
	"time"

	"github.com/drover/drover/transport"
)

const (
	// depthFresh is how long one answer serves every scraper and autoscaler.
	depthFresh = 5 * time.Second
	// depthPatience is how long callers wait for an answer. It is under the
	// three seconds that KEDA gives a request.
	depthPatience = 2 * time.Second
	// depthTimeout bounds the call itself. It outlasts its callers, because an
	// adapter may take an abandoned request for a dead connection.
	depthTimeout = time.Minute
)

// depthCache asks the broker one question at a time, however many callers there are.
type depthCache struct {
	mu      sync.Mutex
	depth   transport.Depth
	expires time.Time
	failing bool
	// pending is set while a call is under way, and ends when it is not worth waiting for.
	pending context.Context
}

// depths reads every consumer's depth at once, so that one slow broker delays no other.
func (w *Worker) depths(ctx context.Context) map[string]transport.Depth {
	var mu sync.Mutex
	var reading sync.WaitGroup
	depths := make(map[string]transport.Depth, len(w.consumers))
	for name, c := range w.consumers {
		reading.Go(func() {
			depth := transport.UnknownDepth()
			if r := c.runner.Load(); r != nil {
				depth = r.depth(ctx)
			}
			mu.Lock()
			defer mu.Unlock()
			depths[name] = depth
		})
	}
	reading.Wait()
	return depths
}

func (r *runner) depth(ctx context.Context) transport.Depth {
	measurer, ok := r.links.queue.(transport.Measurer)
	if !ok {
		return transport.UnknownDepth()
	}
	cache := &r.depthCache
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if cache.pending == nil && !time.Now().Before(cache.expires) {
		pending, answered := context.WithTimeout(r.env.Life, depthPatience)
		cache.depth, cache.pending = transport.UnknownDepth(), pending
		go func() {
			defer answered()
			r.measure(measurer)
		}()
	}
	if pending := cache.pending; pending != nil {
		cache.mu.Unlock()
		select {
		case <-pending.Done():
		case <-ctx.Done():
		}
		cache.mu.Lock()
	}
	return cache.depth
}

func (r *runner) measure(measurer transport.Measurer) {
	ctx, cancel := context.WithTimeout(r.env.Life, depthTimeout)
	defer cancel()
	depth, err := measurer.Depth(ctx)

	cache := &r.depthCache
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if err == nil {
		cache.depth = depth
	} else if !cache.failing && r.env.Life.Err() == nil {
		r.log.Warn("the queue's depth is unknown", "error", err.Error())
	}
	cache.expires, cache.failing, cache.pending = time.Now().Add(depthFresh), err != nil, nil
}
