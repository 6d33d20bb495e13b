package middleware

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/drover/drover/idempotency"
)

// BatchHandler processes several messages at once. It returns one result for
// each, in order, read as a [Handler]'s is; or nil if all succeeded.
type BatchHandler func(ctx context.Context, batch []*Message) []error

// Batch says when a batch is ready: at Size messages, at Bytes of bodies, or
// when its first message has waited for Wait.
type Batch struct {
	// Size defaults to 100.
	Size int
	// Bytes defaults to 4 MiB. A larger message forms a batch by itself.
	Bytes int
	// Wait defaults to 50 ms.
	Wait time.Duration
}

// batcher gathers messages at the end of the chain, so that the guard, leases,
// retries and dead letters stay per message.
type batcher struct {
	env     *Env
	limits  Batch
	handler BatchHandler
	slots   Limit

	mu      sync.Mutex
	forming *batch
}

type batch struct {
	members []member
	bytes   int
	full    chan struct{}
	done    chan struct{}
}

type member struct {
	ctx     context.Context
	message *Message
	result  *error
}

// handle adds a message to a batch, and returns that message's result.
func (b *batcher) handle(ctx context.Context, m *Message) error {
	// Until the batch starts, the message can still be handed back.
	m.job.phase.Store(int32(Waiting))
	result := errNeighbour
	joined, first := b.join(member{ctx, m, &result})
	if first {
		b.lead(ctx, joined)
	}
	<-joined.done
	if errors.Is(result, errNeighbour) && ctx.Err() != nil {
		return context.Cause(ctx) // which may be a timeout in the team's middleware
	}
	return result
}

func (b *batcher) join(m member) (joined *batch, first bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	size := len(m.message.Body)
	if b.forming != nil && b.forming.bytes+size > b.limits.Bytes {
		b.seal(b.forming)
	}
	if first = b.forming == nil; first {
		b.forming = &batch{full: make(chan struct{}), done: make(chan struct{})}
	}
	joined = b.forming
	joined.members = append(joined.members, m)
	joined.bytes += size
	// Suspects run one at a time, so waiting for more would only hold up the rest.
	if len(joined.members) >= b.limits.Size || joined.bytes >= b.limits.Bytes || m.message.job.suspicion.onTrial {
		b.seal(joined)
	}
	return joined, first
}

func (b *batcher) seal(sealed *batch) {
	if b.forming == sealed {
		b.forming = nil
		close(sealed.full)
	}
}

// lead runs a batch on behalf of its members. It goes on filling while it waits for a slot.
func (b *batcher) lead(ctx context.Context, led *batch) {
	defer close(led.done)
	wait := time.NewTimer(b.limits.Wait)
	defer wait.Stop()
	select {
	case <-led.full:
	case <-wait.C:
	case <-ctx.Done():
	}
	// A drain recalls the leader first, and must not start the others early.
	acquired := ctx.Err() == nil && b.slots.Acquire(ctx)
	b.mu.Lock()
	b.seal(led)
	b.mu.Unlock()
	if !acquired {
		return
	}
	defer b.slots.Release()
	b.run(led.members)
}

func (b *batcher) run(members []member) {
	now := time.Now()
	members = slices.DeleteFunc(members, func(m member) bool { return !m.message.job.start(m.ctx, now) })
	if len(members) == 0 {
		return
	}
	// No one message's claim stands for the batch.
	ctx, cancel := context.WithCancelCause(idempotency.NewContext(members[0].ctx, nil))
	defer cancel(nil)
	messages := make([]*Message, len(members))
	for i, m := range members {
		messages[i] = m.message
		defer context.AfterFunc(m.ctx, func() { cancel(context.Cause(m.ctx)) })()
	}

	limited, stop := context.WithDeadlineCause(ctx, members[0].message.job.deadline(), errTimedOut)
	defer stop()
	results, err := b.call(limited, messages)
	if errors.Is(err, errPanic) && len(members) > 1 && limited.Err() == nil {
		// A panic names no message, so each runs by itself to find the bad one.
		for i := range members {
			b.run(members[i : i+1])
		}
		return
	}

	for i, m := range members {
		result := err
		if results != nil {
			result = results[i]
		}
		if result == nil || ctx.Err() == nil {
			*m.result = blameTimeout(limited, result)
		}
	}
}

func (b *batcher) call(ctx context.Context, messages []*Message) (results []error, err error) {
	defer catch(b.env.Log, &err)
	results = b.handler(ctx, messages)
	if results != nil && len(results) != len(messages) {
		return nil, fmt.Errorf("the batch handler returned %d results for %d messages", len(results), len(messages))
	}
	return results, nil
}
