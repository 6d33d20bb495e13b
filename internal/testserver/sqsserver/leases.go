package sqsserver

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
)

const (
	leaseCeiling = 12 * time.Hour
	// Issued handles are longer than this, which tells a stale one from a bogus
	// one without remembering them all.
	shortestHandle = 100
)

type lease struct{ received, expires time.Time }

// Hidden returns how much longer each received message stays hidden, shortest first.
func (q *Queue) Hidden() []time.Duration {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.prune()
	var left []time.Duration
	for _, l := range q.leases {
		left = append(left, time.Until(l.expires))
	}
	slices.Sort(left)
	return left
}

// ExpireLeases makes every received message visible again, and its handle stale.
func (q *Queue) ExpireLeases() {
	q.mu.Lock()
	handles := slices.Collect(maps.Keys(q.leases))
	q.mu.Unlock()
	for _, handle := range handles {
		q.expire(q.URL, handle)
	}
}

func (q *Queue) expire(url, handle string) {
	q.mu.Lock()
	delete(q.leases, handle)
	q.mu.Unlock()
	// This fails only if the lease has ended already.
	_, _ = q.server.direct.ChangeMessageVisibility(context.Background(),
		&sqs.ChangeMessageVisibilityInput{QueueUrl: &url, ReceiptHandle: &handle})
}

func (q *Queue) prune() {
	q.pruned = time.Now()
	maps.DeleteFunc(q.leases, func(_ string, l lease) bool { return l.expires.Before(q.pruned) })
}

// grant notes the leases that a receive began.
func (q *Queue) grant(c *call, messages []entry) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now, visibility := time.Now(), q.visibility
	if c.VisibilityTimeout != nil {
		visibility = c.visibility()
	}
	if now.Sub(q.pruned) > 100*time.Millisecond {
		q.prune()
	}
	for _, m := range messages {
		q.leases[m.ReceiptHandle] = lease{received: now, expires: now.Add(visibility)}
	}
	q.stats.MostHeld = max(q.stats.MostHeld, len(q.leases))
}

// settle applies a delete or a visibility change to its lease, or refuses it.
func (q *Queue) settle(action Action, e entry) *refusal {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	l := q.leases[e.ReceiptHandle]
	switch stale := l.expires.Before(now); {
	case len(e.ReceiptHandle) < shortestHandle:
		return refuse("ReceiptHandleIsInvalid", "The input receipt handle is invalid.")
	case stale && q.fifo():
		return invalid("Value for parameter ReceiptHandle is invalid. Reason: The receipt handle has expired.")
	case stale && action == ChangeVisibility:
		return refuse("AWS.SimpleQueueService.MessageNotInflight", "The message is not in flight.")
	case action == Delete || e.visibility() == 0:
		// On a standard queue a stale delete reports success, and may do nothing.
		delete(q.leases, e.ReceiptHandle)
	case e.visibility() < 0 || now.Add(e.visibility()).After(l.received.Add(leaseCeiling)):
		return invalid("Value for parameter VisibilityTimeout is invalid. Reason: Total VisibilityTimeout for the message is beyond the limit [43200 seconds].")
	default:
		q.leases[e.ReceiptHandle] = lease{received: l.received, expires: now.Add(e.visibility())}
	}
	return nil
}
