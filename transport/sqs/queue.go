package sqs

import (
	"cmp"
	"context"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/drover/drover/internal/coalesce"
	"github.com/drover/drover/transport"
)

const (
	// maxReceivers and maxSending each carry 25,000 messages a second at a 50 ms round trip.
	maxReceivers = 128
	maxSending   = 128
	// maxSendingFIFO is low so that deletes, which cannot linger there, still
	// form batches under load: FIFO quotas count calls.
	maxSendingFIFO = 8

	// deleteLinger fills batches from 200 messages a second up. Requests are the bill.
	deleteLinger = 50 * time.Millisecond
	// hideLinger gathers the renewals and hand-backs that are made together.
	hideLinger = 5 * time.Millisecond

	// maxWait trades empty polls against a drain, which waits for the last one.
	maxWait = 10 * time.Second
	// maxLease keeps a visibility change that is slow to arrive under maxHidden.
	maxLease = maxHidden - time.Minute
)

type queue struct {
	source, dead *remote // dead may be nil
	info         transport.Info
	lease        time.Duration
	logger       *slog.Logger

	answered atomic.Bool // the last poll succeeded
	deletes  coalesce.Batcher[*string, error]
	hides    coalesce.Batcher[hiding, error]

	// Close ends polling at once, and settling after it has had time to finish.
	polling, settling         context.Context
	stopPolling, stopSettling context.CancelFunc
	closing                   sync.RWMutex // keeps calls from starting while Close waits for them
	calls                     sync.WaitGroup
	disconnect                func()
}

func newQueue(s *survey, disconnect func()) *queue {
	q := &queue{source: s.source, dead: s.dead, info: s.info(), lease: s.lease(), disconnect: disconnect}
	q.logger = cmp.Or(s.opts.Logger, slog.New(slog.DiscardHandler))
	q.polling, q.stopPolling = context.WithCancel(context.Background())
	q.settling, q.stopSettling = context.WithCancel(context.Background())

	q.hides.Send = func(changes []hiding) ([]error, error) { return q.source.hide(q.settling, changes) }
	q.hides.MaxSize, q.hides.MaxSending, q.hides.Linger = maxBatch, maxSending, hideLinger
	q.deletes.Send = func(handles []*string) ([]error, error) { return q.source.remove(q.settling, handles) }
	q.deletes.MaxSize, q.deletes.MaxSending, q.deletes.Linger = maxBatch, maxSending, deleteLinger
	if q.source.fifo() { // the group's next message waits for the delete
		q.deletes.MaxSending, q.deletes.Linger = maxSendingFIFO, 0
	}
	return q
}

// Info implements [transport.Queue].
func (q *queue) Info() transport.Info { return q.info }

// Receive implements [transport.Queue]. The poll outlives ctx, because an
// abandoned one can still take messages and hide them for a whole lease.
func (q *queue) Receive(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	if err := ctx.Err(); err != nil || limit < 1 {
		return nil, err
	}
	if !q.begin() {
		return nil, errClosed
	}
	defer q.calls.Done()

	// SQS does not say when in the poll a lease began, so it is counted from the
	// start, and the poll is kept to a third of it.
	wait := time.Second
	if q.answered.Load() {
		wait = max(wait, min(maxWait, q.lease/3).Truncate(time.Second))
	}
	asked := time.Now()
	messages, err := q.source.receive(q.polling, limit, wait, q.lease)
	q.answered.Store(err == nil)
	if err != nil {
		return nil, explain(err, "sqs:ReceiveMessage", q.info.Name)
	}
	deliveries := make([]*transport.Delivery, len(messages))
	for i := range messages {
		deliveries[i] = q.deliver(&messages[i], asked)
	}
	return deliveries, nil
}

func (q *queue) deliver(m *types.Message, asked time.Time) *transport.Delivery {
	r := &receipt{queue: q, message: m, expires: asked.Add(min(q.lease, maxLease)), ceiling: asked.Add(maxLease)}
	receives, _ := strconv.Atoi(system(m, types.MessageSystemAttributeNameApproximateReceiveCount))
	d := &transport.Delivery{
		Receipt:  r,
		ID:       firstID(m),
		Body:     []byte(aws.ToString(m.Body)),
		SentAt:   sentAt(m),
		Receives: max(receives, 1),
		Expires:  r.expires,
		Ceiling:  r.ceiling,
	}
	if q.info.Grouped { // on a standard queue a group only shares out capacity
		d.Group = groupOf(m)
	}
	return d
}

// begin counts a call that Close must wait for, unless the queue is closed.
func (q *queue) begin() bool {
	q.closing.RLock()
	defer q.closing.RUnlock()
	if q.polling.Err() != nil {
		return false
	}
	q.calls.Add(1)
	return true
}

// Close implements [transport.Queue].
func (q *queue) Close(ctx context.Context) error {
	q.closing.Lock()
	q.stopPolling()
	q.closing.Unlock()

	keep := context.AfterFunc(ctx, q.stopSettling)
	q.calls.Wait()
	q.stopSettling()
	q.disconnect()
	if !keep() {
		return ctx.Err()
	}
	return nil
}

// Depth implements [transport.Measurer]. A message that waits for a retry is in flight to SQS.
func (q *queue) Depth(ctx context.Context) (transport.Depth, error) {
	depth := transport.UnknownDepth()
	counts, err := q.source.attributes(ctx)
	if err == nil {
		depth.Ready = counts.number(types.QueueAttributeNameApproximateNumberOfMessages)
		depth.InFlight = counts.number(types.QueueAttributeNameApproximateNumberOfMessagesNotVisible)
		depth.Delayed = counts.number(types.QueueAttributeNameApproximateNumberOfMessagesDelayed)
	} else if !denied(err) {
		return depth, err
	}
	if q.dead == nil {
		return depth, nil
	}
	if counts, err = q.dead.attributes(ctx); err == nil {
		depth.Dead = counts.number(types.QueueAttributeNameApproximateNumberOfMessages) +
			counts.number(types.QueueAttributeNameApproximateNumberOfMessagesNotVisible)
	} else if !denied(err) && !missing(err) {
		return depth, err
	}
	return depth, nil
}
