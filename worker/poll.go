package worker

import (
	"context"
	"sync"

	"github.com/drover/drover/internal/backoff"
	"github.com/drover/drover/internal/wait"
)

// poll takes messages from a broker that must be asked. It asks for what the
// window has room for, in full batches, with as many calls at once as the
// backlog fills: one when the queue is idle.
func (r *runner) poll(ctx context.Context) {
	info := r.env.Info
	pollers := pollers{allowed: 1, most: info.MaxReceivers}
	if r.env.Ordered && !info.Grouped {
		pollers.most = 1 // order of arrival is all there is
	}
	// A hand-back follows. Each call still under way would take those messages
	// again, and spend one more of their receives.
	var calls sync.WaitGroup
	defer calls.Wait()

	for ctx.Err() == nil {
		p := r.plan.Load()
		// A call for the whole window would leave nothing on its way while those run.
		full := min(max(p.window()/2, p.usable, 1), info.MaxBatch)
		worthAsking := min(max(p.ahead/4, 1), full)
		limit := pollers.begin(func() int { return p.window() - r.active(p) }, worthAsking, full)
		if limit == 0 {
			r.room.Wait(ctx)
			continue
		}
		calls.Add(1)
		r.receiving.Go(func() {
			defer calls.Done()
			n, ok := r.receive(ctx, limit)
			if failures := pollers.judge(limit, full, n, ok); failures > 0 {
				wait.Sleep(ctx, backoff.Outage(failures))
			}
			pollers.end(limit)
			r.room.Raise()
		})
	}
}

// pollers counts the receive calls under way.
type pollers struct {
	mu            sync.Mutex
	active, asked int
	allowed, most int
	failures      int
}

// begin returns how many messages a new call should ask for, or zero for no call.
func (p *pollers) begin(room func() int, least, full int) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	limit := min(room()-p.asked, full)
	if p.active >= p.allowed || limit < least {
		return 0
	}
	p.active++
	p.asked += limit
	return limit
}

// judge drops a poller after a thin call, and adds one after a well-filled call
// that could not have asked for more. It returns how many in a row have failed.
func (p *pollers) judge(limit, full, received int, ok bool) (failures int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case received == 0:
		p.allowed = 1
	case 2*received <= limit:
		p.allowed = max(p.allowed-1, 1)
	case limit == full:
		p.allowed = min(p.allowed+1, p.active+2, p.most)
	}
	p.failures++
	if ok {
		p.failures = 0
	}
	return p.failures
}

func (p *pollers) end(limit int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.active--
	p.asked -= limit
}
