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

// identifier takes off a message's envelope and finds its keys.
type identifier struct {
	env                *Env
	envelope           payload.Envelope
	idempotency, order Key

	keyless  atomic.Int64
	seenOnce sync.Once
	seen     chan struct{} // closed by the first message that has its keys
}

func newIdentifier(env *Env, config Config) *identifier {
	return &identifier{
		env: env, envelope: config.Envelope, idempotency: config.IdempotencyKey, order: config.OrderKey,
		seen: make(chan struct{}),
	}
}

// identify runs on receipt, because the order key decides the job's place in line.
func (id *identifier) identify(job *Job) {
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

func (id *identifier) read(job *Job) (err error) {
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

// step dead-letters what could not be identified. When no message at all has
// its key, the config is at fault, so they are held instead.
func (id *identifier) step(next step) step {
	return func(ctx context.Context, job *Job) outcome {
		if job.flaw == nil {
			return next(ctx, job)
		}
		if job.flaw.reason == ReasonMissingKey {
			job.Park(func(ctx context.Context) { id.awaitKeyed(ctx, job.flaw.err) })
		}
		if ctx.Err() != nil {
			return interrupted
		}
		return *job.flaw
	}
}

func (id *identifier) awaitKeyed(ctx context.Context, cause error) {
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
