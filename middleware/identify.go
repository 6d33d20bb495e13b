package middleware

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/internal/payload"
)

const (
	// Until some message has had its keys, one without waits keyGrace to see
	// whether it is the exception. If keylessRun of them come first, it is not.
	keyGrace   = time.Second
	keylessRun = 5
)

// Key says where one of a message's keys comes from. Func wins over Selector.
// With neither there is no key.
type Key struct {
	Selector *payload.Selector
	Func     func(*Message) (string, error)
}

// Identifier takes off a message's envelope and finds its keys.
type Identifier struct {
	env                *Env
	envelope           payload.Envelope
	idempotency, order Key

	keyless  atomic.Int64
	seenOnce sync.Once
	seen     chan struct{} // closed by the first message that has its keys
}

// NewIdentifier returns an identifier for one consumer.
func NewIdentifier(env *Env, envelope payload.Envelope, idempotency, order Key) *Identifier {
	return &Identifier{env: env, envelope: envelope, idempotency: idempotency, order: order, seen: make(chan struct{})}
}

// Read identifies a job. The worker calls it on receipt, because the order key
// decides the job's place in line.
func (id *Identifier) Read(job *Job) {
	job.OrderKey = job.Delivery.Group
	err := id.read(job)
	if err == nil {
		id.seenOnce.Do(func() {
			close(id.seen)
			id.env.Health.Report(partKeys, nil)
		})
		return
	}
	flaw := dead(ReasonMalformed, err)
	if errors.Is(err, payload.ErrMissing) {
		flaw.reason = ReasonMissingKey
	}
	job.flaw = &flaw
}

func (id *Identifier) read(job *Job) (err error) {
	defer catch(id.env.Log, &err)
	d := job.Delivery
	job.view, err = id.envelope.Open(d.ID, d.Body, d.Receipt)
	if err = cmp.Or(d.Unreadable, err); err != nil {
		return err
	}

	if id.order.Func != nil || id.order.Selector != nil {
		if job.OrderKey, err = id.order.of(job); err != nil {
			return fmt.Errorf("order key: %w", err)
		}
	}
	if job.key, err = id.idempotency.of(job); err != nil && id.env.Guarded {
		return fmt.Errorf("idempotency key: %w", err)
	}
	return nil
}

func (k Key) of(job *Job) (key string, err error) {
	if k.Func != nil {
		key, err = k.Func(job.message())
	} else {
		key, err = job.view.Select(*k.Selector)
	}
	switch {
	case err != nil:
		return "", err
	case key == "":
		return "", payload.ErrMissing
	case len(key) > idempotency.MaxKeyLength:
		return "", fmt.Errorf("it is %d bytes long, and the limit is %d", len(key), idempotency.MaxKeyLength)
	}
	return key, nil
}

// Step dead-letters what Read could not identify. When no message at all has
// its key, the config is at fault, so they are held instead.
func (id *Identifier) Step(next Step) Step {
	return func(ctx context.Context, job *Job) Outcome {
		if job.flaw == nil {
			return next(ctx, job)
		}
		if job.flaw.reason == ReasonMissingKey {
			job.Park(func(ctx context.Context) { id.awaitKeyed(ctx, job.flaw.Err) })
		}
		if ctx.Err() != nil {
			return interrupted
		}
		return *job.flaw
	}
}

func (id *Identifier) awaitKeyed(ctx context.Context, cause error) {
	id.keyless.Add(1)
	grace := time.NewTimer(keyGrace)
	defer grace.Stop()
	for {
		select {
		case <-id.seen:
			id.env.Health.Report(partKeys, nil)
			return
		case <-ctx.Done():
			return
		case <-grace.C:
			if id.keyless.Load() < keylessRun {
				return
			}
			id.env.Health.Report(partKeys, fmt.Errorf(
				"paused, because no message has had its key (%w); set the key to a field that the producer sends", cause))
		}
	}
}
