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
	owner *sessions
	done  chan outcome // of the delivery that is out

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
	s.setLease(renewedExpiry(s.LockedUntil()))
	turnOver := time.Now().Add(s.conn.timing.turn)
	next := s.fetch()
	// A session is only granted if it has a message, however long that takes to arrive.
	arrived := s.await(next, s.conn.timing.silence)
	for arrived.message != nil {
		next = s.fetch() // overlaps with the handler
		if !s.handOut(arrived.message) {
			break
		}
		if time.Now().After(turnOver) && s.owner.full() {
			s.owner.addBusy(-1)
			wait.Sleep(s.ctx, sessionLinger)
			return
		}
		select {
		case arrived = <-next:
		default:
			s.owner.addBusy(-1)
			arrived = s.await(next, sessionIdle)
			s.owner.addBusy(1)
		}
	}
	s.owner.addBusy(-1)
	if errors.Is(arrived.err, errUndecodable) {
		s.owner.q.logUndecodable(arrived.err)
		s.awaitOutcome() // closing the session would not count the delivery; expiry does
	}
}

// fetch asks for exactly one message, and never gives up while the session is
// kept. So no credit is left over, and the SDK hands nothing back out of order.
func (s *session) fetch() <-chan fetched {
	result := make(chan fetched, 1)
	s.conn.spawn(func() {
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
	expires, span := s.lease()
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
	case s.owner.offers <- s.owner.q.newReceipt(s, s.lifetime, m, expires):
	case <-time.After(min(sessionIdle, span/4)):
		return false
	case <-s.ctx.Done():
		return false
	}
	defer s.owner.held.Add(-1)
	return s.awaitOutcome() == settled
}

// awaitOutcome waits for the delivery that is out, or until the lock is well past its end.
func (s *session) awaitOutcome() outcome {
	for {
		expires, span := s.lease()
		left := time.Until(expires) + span/2
		if left <= 0 {
			return lost
		}
		select {
		case o := <-s.done:
			return o
		case <-s.ctx.Done():
			return lost
		case <-time.After(left):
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
	s.setLease(expires)
	return expires, nil
}

func (s *session) setLease(expires time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expires, s.span = expires, time.Until(expires)
}

func (s *session) lease() (expires time.Time, span time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.expires, s.span
}
