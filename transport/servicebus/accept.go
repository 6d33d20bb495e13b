package servicebus

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/drover/drover/internal/wait"
	"github.com/drover/drover/transport"
)

// An accept takes fifteen round trips. Ten are the SDK's sign-in, which a client
// does for one accept at a time, so two accepts keep a client busy and only more
// clients go faster.
const (
	acceptsPerLane = 2
	// maxLanes bounds a queue's connections. Azure allows a namespace 5,000.
	maxLanes = 32
)

// sessions receives from an entity with sessions. Each session gives out one
// delivery at a time, so nothing can overtake a message that is handed back,
// and no message takes up the worker's capacity just to wait for its turn.
type sessions struct {
	q       *queue
	conn    *connection
	offers  chan *receipt // unbuffered, so sessions are served in the order they came
	changed wait.Signal
	held    atomic.Int64 // deliveries that the caller has

	mu        sync.Mutex
	busy      int // sessions that have a message, or were just accepted
	accepting int
	// streak counts the accepts in a row that found a session. Each allows one
	// more at once, so an idle queue has only one.
	streak  int
	lanes   []lane
	failure error // of an accept, for Receive to report
}

// lane is a client that sessions are accepted on. The first is the connection's.
type lane struct {
	client    *azservicebus.Client // nil while it has no users
	users     int                  // its sessions and its accepts
	accepting int
}

func newSessions(q *queue, c *connection) *sessions {
	lanes := maxLanes
	if q.broker.Client != nil {
		lanes = 1 // the team's own client is the only one
	}
	return &sessions{q: q, conn: c, offers: make(chan *receipt), changed: wait.NewSignal(), lanes: make([]lane, lanes)}
}

func (p *sessions) receive(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	for {
		if err := p.accept(limit); err != nil {
			return nil, err
		}
		select {
		case first := <-p.offers:
			return p.gather(first, min(limit, maxBatch)), nil
		case <-p.changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-p.conn.ctx.Done():
			return nil, errConnectionLost
		}
	}
}

func (p *sessions) gather(r *receipt, limit int) (deliveries []*transport.Delivery) {
	for {
		p.held.Add(1)
		if deliveries = append(deliveries, &r.delivery); len(deliveries) == limit {
			return deliveries
		}
		select {
		case r = <-p.offers:
		default:
			return deliveries
		}
	}
}

// accept asks for as many more sessions as the caller has room for.
func (p *sessions) accept(free int) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err, p.failure = p.failure, nil; err != nil {
		return err
	}
	wanted := min(free+int(p.held.Load())-p.busy, p.streak+1, acceptsPerLane*len(p.lanes))
	for p.accepting < wanted {
		i := slices.IndexFunc(p.lanes, func(l lane) bool { return l.accepting < acceptsPerLane })
		l := &p.lanes[i]
		if l.client == nil {
			if l.client = p.conn.client; i > 0 {
				if l.client, err = p.q.broker.newClient(); err != nil {
					return err
				}
			}
		}
		client := l.client
		if !p.conn.spawn(func() { p.acceptAndServe(l, client) }) {
			return errConnectionLost
		}
		l.accepting++
		l.users++
		p.accepting++
	}
	return nil
}

// leave closes a lane's own client after its last user.
func (p *sessions) leave(l *lane) {
	p.mu.Lock()
	client := l.client
	l.users--
	unused := l.users == 0
	if unused {
		l.client = nil
	}
	p.mu.Unlock()
	if unused && client != p.conn.client {
		hangUp(client)
	}
}

func (p *sessions) update(change func()) {
	p.mu.Lock()
	change()
	p.mu.Unlock()
	p.changed.Raise()
}

func (p *sessions) addBusy(n int) { p.update(func() { p.busy += n }) }

// full says that no session can be accepted until another gives up its place.
func (p *sessions) full() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.accepting == 0
}

func (p *sessions) acceptAndServe(l *lane, client *azservicebus.Client) {
	defer p.leave(l)
	ctx, cancel := context.WithTimeout(p.conn.ctx, p.conn.timing.silence)
	receiver, err := p.q.entity.acceptSession(ctx, client)
	cancel()
	if err == nil {
		p.update(func() {
			l.accepting--
			p.accepting--
			p.streak++
			p.busy++
		})
		s := &session{SessionReceiver: receiver, lifetime: p.conn.keep(receiver), owner: p, done: make(chan outcome, 1)}
		s.serve()
		return
	}
	switch {
	case hasCode(err, azservicebus.CodeTimeout):
		err = nil
	case errors.Is(err, context.DeadlineExceeded): // either no session came, or the broker is silent
		err = p.q.probe(p.conn.ctx, p.conn)
	case isBroken(err) && client == p.conn.client:
		p.conn.end()
	}
	p.update(func() {
		l.accepting--
		p.streak = 0
		if p.accepting--; err != nil {
			p.failure = err
		}
	})
}
