package sqs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/drover/drover/transport"
)

// receipt implements [transport.Receipt].
type receipt struct {
	queue   *queue
	message *types.Message
	ceiling time.Time

	// busy is closed when the last call has ended. It orders access to the rest.
	busy    chan struct{}
	expires time.Time
	copied  bool // the dead-letter queue has the message
}

func (r *receipt) Header(name string) string {
	if attribute, ok := r.message.MessageAttributes[name]; ok {
		return text(attribute)
	}
	return r.message.Attributes[name]
}

// Native returns a *types.Message without its receipt handle.
func (r *receipt) Native() any { return clone(r.message) }

// Lost is false, because no lease depends on a connection.
func (r *receipt) Lost() bool { return false }

func (r *receipt) Extend(ctx context.Context) (time.Time, error) {
	if err := r.do(ctx, func() error { return r.hide(r.queue.lease) }); err != nil {
		return time.Time{}, err
	}
	return r.expires, nil
}

func (r *receipt) Ack(ctx context.Context) error { return r.do(ctx, r.remove) }

func (r *receipt) Release(ctx context.Context, h transport.History) error { return r.Retry(ctx, 0, h) }

func (r *receipt) Retry(ctx context.Context, delay time.Duration, _ transport.History) error {
	return r.do(ctx, func() error { return r.hide(delay) })
}

func (r *receipt) DeadLetter(ctx context.Context, f transport.Failure) error {
	if r.queue.dead == nil {
		return fmt.Errorf("%w: no dead-letter queue is known", errors.ErrUnsupported)
	}
	return r.do(ctx, func() error {
		if !r.copied {
			if r.lapsed() {
				return transport.ErrLeaseLost
			}
			if err := r.queue.bury(r.message, f); err != nil {
				return err
			}
			r.copied = true
		}
		return r.remove()
	})
}

// do runs a call that may share a request with others, so ctx ends only the
// wait for it. The next call queues behind it: a late renewal must not
// overwrite a retry delay.
func (r *receipt) do(ctx context.Context, call func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if !r.queue.begin() {
		return fmt.Errorf("%w: %w", transport.ErrLeaseLost, errClosed)
	}
	var err error
	previous, done := r.busy, make(chan struct{})
	r.busy = done
	go func() {
		defer r.queue.calls.Done()
		defer close(done)
		if previous != nil {
			<-previous
		}
		if err = call(); leaseLost(err) {
			err = fmt.Errorf("%w: %w", transport.ErrLeaseLost, err)
		}
	}()
	select {
	case <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// hide sets the visibility. SQS may accept a stale handle, and so disturb the
// message's next holder: a lease that has lapsed is not offered.
func (r *receipt) hide(d time.Duration) error {
	if r.lapsed() {
		return transport.ErrLeaseLost
	}
	now := time.Now()
	d = max(0, min(d, r.ceiling.Sub(now)))
	if err := cmp.Or(r.queue.hides.Do(hiding{r.message.ReceiptHandle, d})); err != nil {
		return err
	}
	r.expires = now.Add(d)
	return nil
}

// remove deletes even under a lapsed lease, because the work is done. But SQS
// may then report success and delete nothing.
func (r *receipt) remove() error {
	lapsed := r.lapsed()
	err := cmp.Or(r.queue.deletes.Do(r.message.ReceiptHandle))
	if err == nil && lapsed {
		return transport.ErrLeaseLost
	}
	return err
}

func (r *receipt) lapsed() bool { return time.Now().After(r.expires) }
