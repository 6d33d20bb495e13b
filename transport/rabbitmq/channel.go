package rabbitmq

import (
	"cmp"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/internal/wait"
	"github.com/drover/drover/transport"
)

const (
	// ackLinger is the longest that an ack waits for others to share its frame.
	ackLinger = time.Millisecond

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
	ledger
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
}

func openChannel(c *conn) (*channel, error) {
	ch := &channel{conn: c, wake: wait.NewSignal(), ended: make(chan struct{}), ledger: ledger{batch: 1}}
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
	ch.setWindow(window)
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
	entered := ch.enter(e, tag)
	if !entered {
		go ch.conn.abort()
	}
	return entered
}

// settle queues an outcome.
func (ch *channel) settle(e *entry, o outcome) error {
	if ch.IsClosed() {
		return transport.ErrLeaseLost
	}
	due, err := ch.queue(e, o)
	if due {
		ch.wake.Raise()
	}
	return err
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
