package servicebus

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/drover/drover/internal/wait"
)

const (
	// requestTimeout bounds a send, a peek or an admin write.
	requestTimeout = 15 * time.Second
	// adminTimeout bounds an admin read, which Drover can do without.
	adminTimeout = 5 * time.Second
	// hangUpTimeout bounds the goodbye to a link that may be dead.
	hangUpTimeout = 2 * time.Second
)

// timing holds the waits that tests shorten.
type timing struct {
	// silence is how long a link may bring nothing before it is replaced, since
	// one that the broker has forgotten looks just like an empty queue.
	silence time.Duration
	// attach bounds making a link. With silence, it is under a minute.
	attach time.Duration
	// turn is how long a busy session keeps a place that others may want.
	// Accepting a session costs some fifteen round trips.
	turn time.Duration
}

var defaultTiming = timing{silence: 30 * time.Second, attach: 15 * time.Second, turn: 10 * time.Second}

// connection is a client and the links made on it. It is never mended: when
// it fails it ends, with all its links and their locks, and the queue makes another.
type connection struct {
	client *azservicebus.Client
	timing timing
	ctx    context.Context
	end    context.CancelFunc
	// doubted says that it is being probed, after an unanswered request.
	doubted atomic.Bool

	mu    sync.Mutex // orders the start of a task with the wait for all
	tasks sync.WaitGroup

	// One of these receives.
	pool     *pool
	sessions *sessions

	sendersMu sync.Mutex // held while a sender attaches
	senders   sync.Map   // of *sender, by queue
}

func (q *queue) newConnection() (*connection, error) {
	client := q.broker.Client
	if client == nil {
		var err error
		if client, err = q.broker.newClient(); err != nil {
			return nil, err
		}
	}
	c := &connection{client: client, timing: q.timing}
	c.ctx, c.end = context.WithCancel(q.ctx)
	c.pool, c.sessions = &pool{q: q, conn: c, freed: wait.NewSignal()}, newSessions(q, c)
	q.connections.Go(func() {
		<-c.ctx.Done()
		c.mu.Lock()
		tasks := &c.tasks // no task starts from here on
		c.mu.Unlock()
		tasks.Wait()
		if client != q.broker.Client {
			hangUp(client)
		}
	})
	return c, nil
}

// spawn runs a task that the connection waits for, unless it has ended.
func (c *connection) spawn(task func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return false
	}
	c.tasks.Go(task)
	return true
}

// attach makes a link, and ends the connection if the broker is out of reach.
// If ctx ends first the work goes on, because a handshake left half done makes
// the SDK reset the connection, which would lose every lock.
func (c *connection) attach(ctx context.Context, work func(context.Context) error) error {
	result := make(chan error, 1)
	started := c.spawn(func() {
		ctx, cancel := context.WithTimeout(c.ctx, c.timing.attach)
		defer cancel()
		err := work(ctx)
		if err != nil && c.ctx.Err() != nil {
			err = errConnectionLost
		} else if isBroken(err) {
			c.end()
		}
		result <- err
	})
	if !started {
		return errConnectionLost
	}
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

type closer interface{ Close(context.Context) error }

// lifetime lasts as long as a link does.
type lifetime struct {
	conn *connection
	ctx  context.Context
	end  context.CancelFunc
}

// keep closes a link when its lifetime, or the connection, ends.
func (c *connection) keep(link closer) lifetime {
	ctx, end := context.WithCancel(c.ctx)
	if !c.spawn(func() { <-ctx.Done(); hangUpOrLeave(link) }) {
		hangUp(link)
	}
	return lifetime{c, ctx, end}
}

// ended asks the connection too, whose end reaches its links a moment later.
func (l lifetime) ended() bool { return l.ctx.Err() != nil || l.conn.ctx.Err() != nil }

// bound returns a context for one request, which also ends with the link.
func (l lifetime) bound(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	stop := context.AfterFunc(l.ctx, cancel)
	return ctx, func() { stop(); cancel() }
}

func hangUp(link closer) {
	ctx, cancel := context.WithTimeout(context.Background(), hangUpTimeout)
	defer cancel()
	_ = link.Close(ctx) // at worst, its locks last until they expire
}

// hangUpOrLeave is for a receiver, whose Close ignores its deadline while the
// SDK hands a message back. Closing the client ends that, so it must not wait.
func hangUpOrLeave(link closer) {
	ctx, cancel := context.WithTimeout(context.Background(), hangUpTimeout)
	defer cancel()
	_ = wait.Do(ctx, func() error { return link.Close(ctx) }) // as in hangUp
}
