package worker

import (
	"context"
	"math"

	"github.com/drover/drover/internal/backoff"
	"github.com/drover/drover/internal/wait"
	"github.com/drover/drover/transport"
)

// accept takes messages from a broker that pushes them. It takes each as it
// comes, so that its lease is kept from then, and steers by the prefetch.
func (r *runner) accept(ctx context.Context, pusher transport.Prefetcher) {
	r.steer(pusher)
	received := make(chan struct{})
	go func() {
		defer close(received)
		for failures := 0; ctx.Err() == nil; {
			failures++
			if _, ok := r.receive(ctx, r.env.Info.MaxBatch); ok {
				failures = 0
			} else {
				wait.Sleep(ctx, backoff.Outage(failures))
			}
		}
	}()
	for r.intake.ticked.Wait(ctx) {
		r.steer(pusher)
	}

	r.setPrefetch(pusher, 0)
	<-received
	for n := 1; n > 0; {
		n, _ = r.receive(ctx, r.env.Info.MaxBatch)
	}
}

func (r *runner) steer(pusher transport.Prefetcher) {
	p := r.plan.Load()
	state := prefetchState{
		current: int(r.intake.prefetch.Load()),
		stuck:   int(r.intake.stuck.Load()),
		held:    r.held.size(),
		active:  r.active(p),
	}
	if n, change := state.next(p, r.env.Ordered); change {
		r.setPrefetch(pusher, n)
	}
}

func (r *runner) setPrefetch(pusher transport.Prefetcher, n int) {
	r.intake.generation.Add(1)
	r.intake.stuck.Store(0)
	// A failure is an outage, which Receive reports. The value applies after it.
	_ = pusher.Prefetch(r.env.Life, n)
	r.intake.prefetch.Store(int64(n))
}

type prefetchState struct {
	current int
	// stuck counts the parked messages that use up the current prefetch.
	stuck        int
	held, active int
}

// next says whether to set the prefetch, and to what. Setting it costs round
// trips and lets in a whole new prefetch beside what is held, so small
// differences are left alone.
func (s prefetchState) next(p *plan, ordered bool) (n int, change bool) {
	want, free, active := p.window(), s.current-s.stuck, s.active
	if ordered {
		// Messages wait for their key all the time, so their room is part of it.
		want, free, active = p.usable+max(p.parkable, p.ahead), s.current, s.held
	}
	want = min(want, math.MaxUint16)

	switch {
	case s.current > want+want/2+1:
		if active > want {
			return 0, true // work off what is here first
		}
		return want, true
	case active > want || !ordered && active == want && s.current == 0:
		return 0, false
	}
	return want, free < min(p.usable, want) || free < want-want/4
}
