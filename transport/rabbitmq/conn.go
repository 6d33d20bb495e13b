package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/internal/wait"
	"github.com/drover/drover/transport"
)

const (
	// replyTimeout is how long the broker may take over a request before its
	// connection counts as dead. It allows for a quorum queue's election.
	replyTimeout = 20 * time.Second
	// goodbyeTimeout bounds the closing handshake.
	goodbyeTimeout = 2 * time.Second
)

var (
	errClosed = errors.New("the queue is closed")
	errSilent = errors.New("the broker did not answer")
)

// conn is a connection on which no call can hang. The client's calls take no
// deadline, so one that is overdue is ended by dropping the connection.
type conn struct {
	*amqp.Connection
	frameMax int
}

func (c *conn) abort() { _ = c.CloseDeadline(time.Now()) }

// bounded runs f, and drops the connection if that takes too long.
func (c *conn) bounded(f func() error) error {
	watchdog := time.AfterFunc(replyTimeout, c.abort)
	err := f()
	if !watchdog.Stop() {
		return errSilent
	}
	return err
}

// scratch runs f on a channel of its own, because any refusal closes a channel.
func (c *conn) scratch(f func(*amqp.Channel) error) error {
	return c.bounded(func() error {
		ch, err := c.Channel()
		if err != nil {
			return err
		}
		defer ch.Close()
		return f(ch)
	})
}

func (c *conn) inspect(queue string) (state amqp.Queue, err error) {
	err = c.scratch(func(ch *amqp.Channel) error {
		state, err = ch.QueueDeclarePassive(queue, false, false, false, false, nil)
		return err
	})
	return state, err
}

func (c *conn) declare(queue string, args amqp.Table) error {
	return c.scratch(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(queue, true, false, false, false, args)
		return err
	})
}

// close says goodbye if the broker is listening. A closing handshake cannot
// be cut short while heartbeats arrive, so a round trip comes first.
func (c *conn) close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, goodbyeTimeout)
	defer cancel()
	stop := context.AfterFunc(ctx, c.abort)
	_, _ = c.Channel() // a failure shows in the handshake
	if stop() {
		deadline, _ := ctx.Deadline()
		_ = c.CloseDeadline(deadline)
	}
}

// link keeps one connection, and replaces it on demand once it has failed.
type link struct {
	dial           func(context.Context) (*amqp.Connection, error)
	life           context.Context // ends when the queue is closed
	neverPublishes bool

	dialing sync.Mutex
	mu      sync.Mutex
	conn    *conn
}

func (l *link) current() *conn {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.conn
}

func (l *link) connect() (*conn, error) {
	l.dialing.Lock()
	defer l.dialing.Unlock()
	if l.life.Err() != nil {
		return nil, errClosed
	}
	if c := l.current(); c != nil && !c.IsClosed() {
		return c, nil
	}
	ctx, cancel := context.WithTimeout(l.life, 2*replyTimeout)
	defer cancel()
	connection, err := l.dial(ctx)
	if errors.Is(err, amqp.ErrCredentials) {
		// The broker refuses a login by hanging up, which once could be an outage.
		connection, err = l.dial(ctx)
	}
	if err != nil {
		if remedy := dialRemedy(err); remedy != "" {
			return nil, fmt.Errorf("%w: connect to RabbitMQ: %w; %s", transport.ErrSetup, err, remedy)
		}
		return nil, fmt.Errorf("connect to RabbitMQ: %w", err)
	}
	c := &conn{connection, connection.Config.FrameSize}
	if l.neverPublishes {
		// Then the client uses this only to cap the buffer that it makes for a
		// body. A larger body would be copied again and again as that grew.
		c.Config.FrameSize = maxMessage
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.life.Err() != nil {
		c.abort()
		return nil, errClosed
	}
	l.conn = c
	return c, nil
}

// use runs f on the connection. If ctx ends first, f is left to finish alone.
func use[T any](ctx context.Context, l *link, f func(*conn) (T, error)) (T, error) {
	return wait.For(ctx, func() (none T, err error) {
		c, err := l.connect()
		if err != nil {
			return none, err
		}
		return f(c)
	})
}

// refusal returns the reply code if err is the broker's own, and otherwise zero.
func refusal(err error) int {
	if e, ok := errors.AsType[*amqp.Error](err); ok && e.Server {
		return e.Code
	}
	return 0
}
