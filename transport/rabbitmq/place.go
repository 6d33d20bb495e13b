package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/transport"
)

// Workers that keep order all subscribe to QUEUE.lock, where the broker makes
// one of them the single active consumer. It does not say which, so each sends
// tokens there, and the one that receives them has the place. The lock is a
// quorum queue because any other kind is out of reach while its node is down.
const (
	tokenInterval = time.Second
	// tokenSilence is how long the holder goes without a token before it
	// concludes that its node is cut off from the rest.
	tokenSilence = 15 * time.Second
)

func lockArgs() amqp.Table {
	args := deadLetterArgs()
	args["x-single-active-consumer"] = true
	return args
}

// place is one connection's bid to be the active consumer. It is lost only
// with the connection, and so together with every delivery.
type place struct {
	conn *conn
	ch   *amqp.Channel
	won  chan struct{}
	// The holder keeps its latest token unsettled, and acks it only when it
	// leaves in good order. inherited says that the last holder did not.
	token     atomic.Uint64
	inherited bool
	// ghosts counts consumers that the queue lists, but whose node is taken to be down.
	ghosts atomic.Int64
}

// declareLock fails unless the login can take part and the lock is what it should be.
func (q *queue) declareLock(c *conn) error {
	return q.explainLock(c.declare(q.name+lockSuffix, lockArgs()))
}

func (q *queue) explainLock(err error) error {
	switch {
	case refusal(err) == amqp.AccessRefused || !q.helpers.mayPublish:
		return fmt.Errorf("%w: to be the only consumer of %q the login needs configure and read on %q, and write on amq.default; grant them, %s",
			transport.ErrSetup, q.name, q.name+lockSuffix, orderRemedy)
	case refusal(err) == amqp.PreconditionFailed:
		return fmt.Errorf("%w: %q is not Drover's lock queue; delete it, %s", transport.ErrSetup, q.name+lockSuffix, orderRemedy)
	case absent(err):
		// Unwrapped, so that it does not pass for a missing source queue. The next bid declares it again.
		return fmt.Errorf("the lock queue %q was deleted", q.name+lockSuffix)
	}
	return err
}

func (q *queue) bid(c *conn) (*place, error) {
	if err := q.declareLock(c); err != nil {
		return nil, err
	}
	p := &place{conn: c, won: make(chan struct{})}
	var tokens <-chan amqp.Delivery
	err := c.bounded(func() (err error) {
		if p.ch, err = c.Channel(); err != nil {
			return err
		}
		if err := p.ch.Qos(2, 0, false); err != nil {
			return err
		}
		tokens, err = p.ch.Consume(q.name+lockSuffix, "drover", false, false, false, false, nil)
		return err
	})
	if err != nil {
		return nil, q.explainLock(err)
	}
	go q.keep(p, tokens)
	return p, nil
}

// keep sends and takes tokens until the place or the connection is lost.
func (q *queue) keep(p *place, tokens <-chan amqp.Delivery) {
	defer func() {
		if q.consuming.life.Err() == nil { // otherwise Close is saying goodbye
			p.conn.abort()
		}
	}()
	send := time.NewTimer(0)
	defer send.Stop()
	var heard time.Time
	for {
		select {
		case token, open := <-tokens:
			if !open {
				return
			}
			heard = time.Now()
			if last := p.token.Swap(token.DeliveryTag); last != 0 {
				_ = p.ch.Ack(last, false) // a failure closes tokens
			} else if !p.held() {
				p.inherited = token.Redelivered
				close(p.won)
			}
		case <-send.C:
			ctx, cancel := context.WithTimeout(q.consuming.life, tokenInterval)
			err := q.publishing.post(ctx, newParcel(q.name+lockSuffix, amqp.Publishing{}))
			cancel()
			if errors.Is(err, errBlocked) {
				heard = time.Now() // an alarm explains the silence
			}
			if p.held() && time.Since(heard) > tokenSilence {
				q.log.Warn("giving up the place of active consumer, because its lock queue is silent", "queue", q.name)
				return
			}
			send.Reset(tokenInterval)
		}
	}
}

func (p *place) held() bool {
	select {
	case <-p.won:
		return true
	default:
		return false
	}
}

// leave tells the next holder that any consumer it finds is a live one.
func (p *place) leave() {
	if last := p.token.Swap(0); last != 0 && p.ghosts.Load() == 0 {
		_ = p.ch.Ack(last, false) // a failure only makes the next holder more lenient
	}
}
