package servicebus

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/drover/drover/internal/wait"
)

const (
	// sessionIdle is how long a session is kept with no message, or with one
	// that no Receive asks for.
	sessionIdle = time.Second
	// sessionLinger is how long a session stays locked after its turn, so that
	// the accept that replaces it gets a different one.
	sessionLinger = 500 * time.Millisecond
)

// session is one locked session.
type session struct {
	*azservicebus.SessionReceiver
	lifetime
	pool *sessions
	done chan outcome // of the delivery that is out

	mu      sync.Mutex
	expires time.Time
	span    time.Duration // what is left of the lock when it is new
}

type fetched struct {
	message *azservicebus.ReceivedMessage
	err     error
}

// serve gives out the session's messages until it is idle, lost, or has had its turn.
func (s *session) serve() {
	defer s.end()
	s.locked(renewedExpiry(s.LockedUntil()))
	turnOver := time.Now().Add(s.pool.conn.timing.turn)
	next := s.fetch()
	// A session is only granted if it has a message, however long that takes to arrive.
	arrived := s.await(next, s.pool.conn.timing.silence)
	for arrived.message != nil {
		next = s.fetch() // overlaps with the handler
		if !s.handOut(arrived.message) {
			break
		}
		if time.Now().After(turnOver) && s.pool.full() {
			s.pool.update(func() { s.pool.busy-- })
			wait.Sleep(s.ctx, sessionLinger)
			return
		}
		select {
		case arrived = <-next:
		default:
			s.pool.update(func() { s.pool.busy-- })
			arrived = s.await(next, sessionIdle)
			s.pool.update(func() { s.pool.busy++ })
		}
	}
	s.pool.update(func() { s.pool.busy-- })
	if errors.Is(arrived.err, errUndecodable) {
		s.pool.q.logger.Error("a message cannot be received; Service Bus will dead-letter it at its MaxDeliveryCount", "error", arrived.err)
		s.outcome() // closing the session would not count the delivery; expiry does
	}
}

// fetch asks for exactly one message, and never gives up while the session is
// kept. So no credit is left over, and the SDK hands nothing back out of order.
func (s *session) fetch() <-chan fetched {
	result := make(chan fetched, 1)
	s.pool.conn.spawn(func() {
		messages, err := decoded(func() ([]*azservicebus.ReceivedMessage, error) { return s.ReceiveMessages(s.ctx, 1, nil) })
		switch {
		case len(messages) > 0:
			result <- fetched{message: messages[0]}
		case errors.Is(err, errUndecodable):
			result <- fetched{err: err}
		default:
			s.end() // rather than let the SDK reattach as though the lock had held
		}
	})
	return result
}

func (s *session) await(next <-chan fetched, patience time.Duration) (arrived fetched) {
	select {
	case arrived = <-next:
	case <-time.After(patience):
	case <-s.ctx.Done():
	}
	return arrived
}

// handOut gives a message to Receive, and reports whether the session may go on after it.
func (s *session) handOut(m *azservicebus.ReceivedMessage) bool {
	expires, span := s.lock()
	// Short handlers never need a renewal of their own, but they use the lock up.
	if time.Until(expires) < span*3/4 {
		ctx, cancel := s.bound(s.ctx, replyTimeout)
		defer cancel()
		var err error
		if expires, err = s.renew(ctx, m); err != nil {
			return false
		}
	}
	select {
	case s.pool.offers <- s.pool.q.newReceipt(s, s.lifetime, m, expires):
	case <-time.After(min(sessionIdle, span/4)):
		return false
	case <-s.ctx.Done():
		return false
	}
	defer s.pool.held.Add(-1)
	return s.outcome() == settled
}

// outcome waits for the delivery that is out, or until the lock is well past its end.
func (s *session) outcome() outcome {
	for {
		expires, span := s.lock()
		wait := time.Until(expires) + span/2
		if wait <= 0 {
			return lost
		}
		select {
		case o := <-s.done:
			return o
		case <-s.ctx.Done():
			return lost
		case <-time.After(wait):
		}
	}
}

func (s *session) letGo(o outcome) {
	if o != settled {
		s.end() // the message fetched ahead must go back too
	}
	s.done <- o
}

func (s *session) renew(ctx context.Context, _ *azservicebus.ReceivedMessage) (time.Time, error) {
	if err := s.RenewSessionLock(ctx, nil); err != nil {
		return time.Time{}, err
	}
	expires := renewedExpiry(s.LockedUntil())
	s.locked(expires)
	return expires, nil
}

func (s *session) locked(expires time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expires, s.span = expires, time.Until(expires)
}

func (s *session) lock() (expires time.Time, span time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.expires, s.span
}
