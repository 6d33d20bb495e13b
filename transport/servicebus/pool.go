package servicebus

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"golang.org/x/sync/singleflight"

	"github.com/drover/drover/internal/wait"
	"github.com/drover/drover/transport"
)

const (
	maxBatch = 256
	// maxLinks is how many receives may overlap. A link serves one at a time,
	// and each takes a round trip.
	maxLinks = 8
	// maxLinkAge is how long a link receives. Azure detaches what is idle for ten
	// minutes, as a link's management half is until the first renewal, and that
	// can come most of maxLock after the link's last receive.
	maxLinkAge = 4 * time.Minute

	// Between receives, the SDK hands back whatever unused credit brings in.
	// So under a backlog a receive waits for all it asked for, and returns the
	// moment it has that. Otherwise it takes only what came together.
	gatherBacklog = 20 * time.Millisecond
	gatherTrickle = 500 * time.Microsecond
	// heavyBatch is how many bytes show that the wire cut a receive short, not the queue.
	heavyBatch = 1 << 20
)

// pool receives from an entity without sessions.
type pool struct {
	q    *queue
	conn *connection
	// backlog says that the last receive left more behind.
	backlog atomic.Bool
	growing singleflight.Group
	freed   wait.Signal

	mu sync.Mutex
	// idle is a stack, so that a quiet queue keeps its credit on one link.
	idle []*link
	// singlyUntil is when batches may resume after an undecodable message.
	singlyUntil time.Time
}

// link is one receiver. It closes once the pool and all its deliveries let go of it.
type link struct {
	*azservicebus.Receiver
	lifetime
	born    time.Time
	heard   time.Time
	users   atomic.Int64
	renewed atomic.Bool
}

// attachLink gives a new link to its first user, even if ctx has ended by then.
func (c *connection) attachLink(ctx context.Context, e entity, sub azservicebus.SubQueue, use func(*link)) error {
	return c.attach(ctx, func(ctx context.Context) error {
		receiver, err := e.attach(ctx, c.client, sub)
		if err != nil {
			return err
		}
		l := &link{Receiver: receiver, lifetime: c.keep(receiver), born: time.Now(), heard: time.Now()}
		l.users.Store(1)
		use(l)
		return nil
	})
}

func (l *link) renew(ctx context.Context, m *azservicebus.ReceivedMessage) (time.Time, error) {
	l.renewed.Store(true)
	renewed := *m // the SDK writes to it without a lock
	if err := l.RenewMessageLock(ctx, &renewed, nil); err != nil {
		return time.Time{}, err
	}
	return renewedExpiry(*renewed.LockedUntil), nil
}

func (l *link) letGo(outcome) {
	if l.users.Add(-1) == 0 {
		l.end()
	}
}

// retire lets go of a link that will receive no more. A delivery that is never
// settled cannot keep it open past its lock.
func (l *link) retire() {
	l.letGo(settled)
	for l.renewed.Store(true); l.renewed.Swap(false) && !l.ended(); {
		wait.Sleep(l.ctx, maxLock)
	}
	l.end()
}

// grow attaches one more link.
func (p *pool) grow(ctx context.Context) error {
	return p.conn.attachLink(ctx, p.q.entity, mainQueue, p.put)
}

func (p *pool) put(l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, l)
	p.freed.Raise()
}

// take returns a link that the broker was heard on lately. If none is idle it
// attaches one more, but that takes some twenty round trips, so it settles for
// any that is freed meanwhile.
func (p *pool) take(ctx context.Context) (*link, error) {
	for {
		if l := p.pop(); l != nil {
			return l, nil
		}
		select {
		case grown := <-p.growing.DoChan("", func() (any, error) { return nil, p.grow(context.WithoutCancel(ctx)) }):
			if grown.Err != nil {
				return nil, grown.Err
			}
		case <-p.freed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (p *pool) pop() *link {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.idle) > 0 {
		l := p.idle[len(p.idle)-1]
		p.idle = p.idle[:len(p.idle)-1]
		if !l.ended() && time.Since(l.heard) < p.conn.timing.silence && time.Since(l.born) < maxLinkAge {
			return l
		}
		p.conn.spawn(l.retire)
	}
	return nil
}

func (p *pool) probe(ctx context.Context) error {
	l, err := p.take(ctx)
	if err != nil {
		return err
	}
	defer p.put(l)
	ctx, cancel := l.bound(ctx, p.conn.timing.attach)
	defer cancel()
	start := time.Now()
	err = ping(ctx, l.Receiver)
	// A deadline that came early is the caller's, and says nothing of the link.
	if hasCode(err, azservicebus.CodeConnectionLost) || time.Since(start) >= p.conn.timing.attach {
		p.conn.end()
	}
	return err
}

func (p *pool) receive(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	l, err := p.take(ctx)
	if err != nil {
		return nil, err
	}
	defer p.put(l)

	options := &azservicebus.ReceiveMessagesOptions{TimeAfterFirstMessage: gatherTrickle}
	if p.backlog.Load() {
		options.TimeAfterFirstMessage = gatherBacklog
	}
	if p.singly() {
		limit = 1
	}
	request, cancel := l.bound(ctx, p.conn.timing.silence-time.Since(l.heard))
	defer cancel()
	messages, err := p.fetch(request, l, limit, options)
	p.backlog.Store(leftMore(messages, limit))
	switch {
	case len(messages) > 0:
		l.heard = time.Now()
		return p.deliver(ctx, l, messages), nil
	case errors.Is(err, errUndecodable):
		p.quarantine(l, err)
		return nil, nil
	case l.ended():
		return nil, errConnectionLost
	case request.Err() != nil:
		return nil, ctx.Err()
	case err == nil: // how the SDK reports a dead link
		err = errConnectionLost
	}
	// The SDK does not say whether the connection went too. If it did not, the
	// other links still have their locks.
	l.end()
	p.conn.retireSenders()
	p.q.doubt(p.conn)
	return nil, err
}

// leftMore guesses whether a receive left messages on the queue.
func leftMore(messages []*azservicebus.ReceivedMessage, limit int) bool {
	size := 0
	for _, m := range messages {
		size += len(m.Body)
	}
	// One message that fills a request for one is no sign of a backlog.
	return len(messages) == limit && limit > 1 || size >= heavyBatch
}

// fetch does not outlast its link. The SDK's call can: whatever its context, it
// first waits up to a minute for the answer to a message that it is handing back.
func (p *pool) fetch(ctx context.Context, l *link, limit int, options *azservicebus.ReceiveMessagesOptions) ([]*azservicebus.ReceivedMessage, error) {
	var messages []*azservicebus.ReceivedMessage
	result := make(chan error, 1)
	go func() {
		var err error
		messages, err = decoded(func() ([]*azservicebus.ReceivedMessage, error) { return l.ReceiveMessages(ctx, limit, options) })
		result <- err
	}()
	var overdue <-chan time.Time
	for due := ctx.Done(); ; {
		select {
		case err := <-result:
			return messages, err
		case <-l.ctx.Done():
			return nil, errConnectionLost
		case <-due:
			due, overdue = nil, time.After(replyTimeout)
		case <-overdue:
			p.q.doubt(p.conn)
		}
	}
}

func (p *pool) deliver(ctx context.Context, l *link, messages []*azservicebus.ReceivedMessage) []*transport.Delivery {
	l.users.Add(int64(len(messages)))
	deliveries := make([]*transport.Delivery, 0, len(messages))
	for _, m := range messages {
		r := p.q.newReceipt(l, l.lifetime, m, expiry(m.LockedUntil))
		if r.confirmLease(ctx) != nil {
			r.finish(lost)
			continue
		}
		r.delivery.Expires = r.expires
		deliveries = append(deliveries, &r.delivery)
	}
	return deliveries
}

// quarantine deals with a batch that the SDK dropped in a panic. None of it
// can be settled, so its locks are left to expire, which counts a delivery.
// From then on messages come singly, so that only the culprit's count goes on
// rising, until the broker dead-letters it.
func (p *pool) quarantine(l *link, cause error) {
	p.q.logUndecodable(cause)
	p.mu.Lock()
	p.singlyUntil = time.Now().Add(2 * maxLock)
	p.mu.Unlock()
	l.users.Add(1)
	p.conn.spawn(func() {
		wait.Sleep(l.ctx, maxLock)
		l.letGo(lost)
	})
}

func (p *pool) singly() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Now().Before(p.singlyUntil)
}
