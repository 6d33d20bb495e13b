package rabbitmq

import (
	"cmp"
	"container/list"
	"fmt"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/internal/wait"
	"github.com/drover/drover/transport"
)

const (
	// ackLinger is the longest that an ack waits for others to share its frame.
	ackLinger = time.Millisecond
	// stragglerLinger is how long it waits for an earlier delivery to finish.
	// Under load most are only a moment behind, and each frame costs the broker.
	stragglerLinger = 20 * time.Millisecond

	// The broker's end of a channel passes only burstFrames settlements at a
	// time to a quorum queue, and forgets the rest if it closes. No reply shows
	// that they are through, so after a burst the channel stays open for burstGrace.
	burstFrames = 32
	burstGrace  = 300 * time.Millisecond
)

// channel is an AMQP channel with the ledger of its unsettled deliveries. A
// delivery is settled only through the channel it came on, so a stale tag can
// never reach a new one.
type channel struct {
	*amqp.Channel
	conn *conn
	wake wait.Signal
	// ended is closed, with cause set, once the AMQP channel has closed.
	ended chan struct{}
	cause error

	// asking is held over each request, because replies do not say which they answer.
	asking sync.Mutex

	// writing is held while settlements are sent.
	writing sync.Mutex
	frames  []frame
	// burst counts the frames sent since the last pause of burstGrace.
	burst    int
	lastSent time.Time

	mu      sync.Mutex
	ledger  list.List // of *entry in tag order: all that the broker counts as unsettled
	lastTag uint64
	queued  []*entry // finished, and still in the ledger
	// batch is how many settlements are worth sending without lingering. It is
	// a small share of the window, so that the broker never runs out of credit.
	batch  int
	wakeAt int
}

type entry struct {
	tag     uint64
	place   *list.Element // nil once out of the ledger
	outcome outcome
	passed  time.Time // when a flush first had to leave it behind
}

type outcome uint8

const (
	held outcome = iota
	acked
	requeued
)

type frame struct {
	tag               uint64
	multiple, requeue bool
}

func openChannel(c *conn) (*channel, error) {
	ch := &channel{conn: c, wake: wait.NewSignal(), ended: make(chan struct{}), batch: 1}
	err := c.bounded(func() (err error) {
		ch.Channel, err = c.Channel()
		return err
	})
	if err != nil {
		return nil, err
	}
	go ch.run(ch.NotifyClose(make(chan *amqp.Error, 1)))
	return ch, nil
}

func (ch *channel) ask(request func() error) error {
	return ch.conn.bounded(func() error {
		ch.asking.Lock()
		defer ch.asking.Unlock()
		return request()
	})
}

// subscribe starts a consumer that may have window deliveries unsettled.
func (ch *channel) subscribe(queue, tag string, window int) (deliveries <-chan amqp.Delivery, err error) {
	ch.mu.Lock()
	ch.batch = max(1, window/8)
	ch.mu.Unlock()
	err = ch.ask(func() error {
		if err := ch.Qos(window, 0, false); err != nil {
			return err
		}
		deliveries, err = ch.Consume(queue, tag, false, false, false, false, nil)
		return err
	})
	return deliveries, err
}

func (ch *channel) unsubscribe(tag string) error {
	return ch.ask(func() error { return ch.Cancel(tag, false) })
}

// track enters a delivery in the ledger. A skipped tag is a message that
// nobody saw and that a multiple ack would remove, so it ends the connection.
func (ch *channel) track(e *entry, tag uint64) bool {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if tag != ch.lastTag+1 {
		go ch.conn.abort()
		return false
	}
	ch.lastTag = tag
	e.tag, e.place = tag, ch.ledger.PushBack(e)
	return true
}

// unsettledAfter counts the deliveries past a tag that the broker has not been told of.
func (ch *channel) unsettledAfter(tag uint64) (n int) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	for at := ch.ledger.Back(); at != nil && at.Value.(*entry).tag > tag; at = at.Prev() {
		n++
	}
	return n
}

// settle queues an outcome.
func (ch *channel) settle(e *entry, o outcome) error {
	if ch.IsClosed() {
		return transport.ErrLeaseLost
	}
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if e.outcome != held { // a tag sent twice would close the channel
		return transport.ErrLeaseLost
	}
	e.outcome = o
	ch.queued = append(ch.queued, e)
	if n := len(ch.queued); n == 1 || n >= ch.wakeAt || n == ch.ledger.Len() {
		ch.wake.Raise()
	}
	return nil
}

// run sends settlements until the channel closes.
func (ch *channel) run(closed <-chan *amqp.Error) {
	defer close(ch.ended)
	linger := time.NewTimer(ackLinger)
	defer linger.Stop()
	lingering := true
	for {
		urgency := whenWorthIt
		select {
		case <-ch.wake:
		case <-linger.C:
			urgency, lingering = lingered, false
		case reason := <-closed:
			ch.cause = fmt.Errorf("the link to RabbitMQ ended: %w", cmp.Or(reason, amqp.ErrClosed))
			return
		}
		if waiting := ch.flush(urgency); waiting > 0 && !lingering {
			linger.Reset(ackLinger)
			lingering = true
		}
	}
}

// urgency is how much a flush must send.
type urgency int

const (
	whenWorthIt urgency = iota
	lingered
	everything
)

// flush sends what is due, and returns how many still wait.
func (ch *channel) flush(u urgency) (waiting int) {
	ch.writing.Lock()
	defer ch.writing.Unlock()
	ch.frames, waiting = ch.plan(ch.frames[:0], u)
	if len(ch.frames) > 0 {
		now := time.Now()
		if now.Sub(ch.lastSent) > burstGrace {
			ch.burst = 0
		}
		ch.burst, ch.lastSent = ch.burst+len(ch.frames), now
	}
	for _, f := range ch.frames {
		// A failed write closes the channel, which run then reports.
		if f.requeue {
			_ = ch.Nack(f.tag, f.multiple, true)
		} else {
			_ = ch.Ack(f.tag, f.multiple)
		}
	}
	return waiting
}

// plan takes the settlements that are due out of the ledger, as frames in tag order.
func (ch *channel) plan(frames []frame, u urgency) (_ []frame, waiting int) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if n := len(ch.queued); u == whenWorthIt && n < ch.batch && n < ch.ledger.Len() {
		ch.wakeAt = ch.batch
		return frames, n
	}
	// One frame covers each run of like outcomes at the front. It names the
	// run's last tag, which is in the ledger and so still unsettled.
	for at := ch.ledger.Front(); at != nil && at.Value.(*entry).outcome != held; at = ch.ledger.Front() {
		e := ch.ledger.Remove(at).(*entry)
		e.place = nil
		next := frame{tag: e.tag, multiple: true, requeue: e.outcome == requeued}
		if n := len(frames); n > 0 && frames[n-1].requeue == next.requeue {
			frames = frames[:n-1]
		}
		frames = append(frames, next)
	}
	ch.queued = slices.DeleteFunc(ch.queued, func(e *entry) bool { return e.place == nil })

	// The rest finished behind a delivery that is still held.
	if u == everything || ch.batch == 1 || len(ch.queued) >= 4*ch.batch || ch.stragglersDue() {
		slices.SortFunc(ch.queued, func(a, b *entry) int { return cmp.Compare(a.tag, b.tag) })
		for _, e := range ch.queued {
			ch.ledger.Remove(e.place)
			e.place = nil
			frames = append(frames, frame{tag: e.tag, requeue: e.outcome == requeued})
		}
		clear(ch.queued)
		ch.queued = ch.queued[:0]
	}
	ch.wakeAt = len(ch.queued) + ch.batch
	return frames, len(ch.queued)
}

func (ch *channel) stragglersDue() bool {
	now := time.Now()
	for _, e := range slices.Backward(ch.queued) {
		if !e.passed.IsZero() {
			break
		}
		e.passed = now
	}
	return len(ch.queued) > 0 && now.Sub(ch.queued[0].passed) >= stragglerLinger
}

// finish sends what is queued and closes the channel, which hands back the rest.
func (ch *channel) finish() error {
	return ch.ask(func() error {
		ch.flush(everything)
		// The round trip shows that the broker has read the burst.
		if ch.sentBurst() && ch.Qos(1, 0, false) == nil {
			select {
			case <-time.After(burstGrace):
			case <-ch.ended:
				return ch.cause
			}
		}
		return ch.Close()
	})
}

func (ch *channel) sentBurst() bool {
	ch.writing.Lock()
	defer ch.writing.Unlock()
	return ch.burst >= burstFrames && time.Since(ch.lastSent) < burstGrace
}
