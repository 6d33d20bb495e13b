package servicebus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"strings"
	"sync/atomic"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/drover/drover/transport"
)

const (
	// sweepPage bounds the bodies that a sweep holds.
	sweepPage = 64
	// sweepQuiet is how long a sweep waits for a letter before it checks that
	// the letter is still there.
	sweepQuiet = 2 * time.Second
	// partitionSpan is how many sequence numbers a partition has. The bits above name the partition.
	partitionSpan = 1 << 48
)

// Sweep implements [transport.Sweeper]. The sub-queue is always swept, because
// the broker's own dead letters go there whatever Options.DeadLetter says.
func (q *queue) Sweep(ctx context.Context, spec transport.Sweep) error {
	c, err := q.connection()
	if err != nil {
		return err
	}
	if spec.Action == transport.Redrive {
		if err := q.entity.checkAddressable(); err != nil {
			return err
		}
		if err := q.withSender(ctx, q.entity.name, func(context.Context, *sender) error { return nil }); err != nil {
			return err
		}
	}
	sweeps := []*sweep{{entity: q.entity, sub: azservicebus.SubQueueDeadLetter}}
	if q.deadLetter != "" {
		// That is an ordinary queue, so a letter that many sweeps pass over runs
		// out of deliveries and moves to its sub-queue.
		named := entity{name: q.deadLetter}
		sweeps = append(sweeps, &sweep{entity: named, sub: azservicebus.SubQueueDeadLetter}, &sweep{entity: named, sub: mainQueue})
	}
	// Ending this closes the links, whenever they are made, and frees their locks.
	life, end := context.WithCancel(c.ctx)
	defer end()
	for _, s := range sweeps {
		s.Sweep, s.q = spec, q
		if err := s.begin(ctx, life, c); err != nil {
			return explain("the dead letters in "+s.entity.String(), err)
		}
	}
	var missed error
	for _, s := range sweeps {
		if err := s.run(ctx); err != nil {
			return err
		}
		missed = errors.Join(missed, s.missed)
	}
	return missed
}

// sweep is a pass over one dead-letter queue.
type sweep struct {
	transport.Sweep
	q      *queue
	entity entity
	sub    azservicebus.SubQueue
	link   *link
	// end is above the sequence number of every letter that was there at the start.
	end int64
	// pending holds the letters still to deal with, and whether each is already chosen.
	pending map[int64]bool
	// missed says that the pass may not have found every letter.
	missed error
}

func (s *sweep) begin(ctx, life context.Context, c *connection) error {
	err := c.attachLink(ctx, s.entity, s.sub, func(l *link) {
		s.link = l
		context.AfterFunc(life, l.end)
	})
	if err != nil {
		return err
	}
	// No call gives the last sequence number, so search for it: by doubling
	// steps while letters are found, and by halves once one is not.
	for above, step := int64(math.MaxInt64), int64(1); s.end < above; step = min(step, math.MaxInt64/2) * 2 {
		from := s.end + min(step-1, (above-s.end)/2)
		found, err := peek(ctx, s.link.Receiver, from, 1)
		if err != nil {
			return err
		}
		if len(found) == 0 {
			above = from
		} else {
			s.end = max(*found[0].SequenceNumber, from) + 1
		}
	}
	return nil
}

// look peeks at each letter, which takes no lock.
func (s *sweep) look(ctx context.Context, visit func(*azservicebus.ReceivedMessage) error) error {
	found, next := 0, int64(0)
	for from := int64(-1); from < next && next < s.end; {
		from = next
		page, err := peek(ctx, s.link.Receiver, from, sweepPage)
		if err != nil {
			return err
		}
		for _, m := range page {
			n := *m.SequenceNumber
			if next = max(next, n+1); n < from || n >= s.end {
				continue
			}
			if s.sub != mainQueue || m.State == azservicebus.MessageStateActive {
				found++
			}
			if !s.ours(m) {
				continue
			}
			if err := visit(m); err != nil {
				return err
			}
		}
	}
	if s.pending == nil && max(next, s.end) > partitionSpan {
		s.missed = s.checkCount(ctx, found)
	}
	return nil
}

// checkCount is for a partitioned entity, whose sequence numbers have no one
// order, so that peeking can pass letters by.
func (s *sweep) checkCount(ctx context.Context, found int) error {
	depth := transport.UnknownDepth()
	if manager := s.q.broker.Admin; manager != nil {
		depth, _ = s.entity.depth(ctx, manager) // unknown after an error
	}
	count := depth.Dead
	if s.sub == mainQueue {
		count = depth.Ready
	}
	switch {
	case count == transport.Unknown:
		return fmt.Errorf("%s is partitioned, so it may have more dead letters than the %d found; "+
			"grant the Manage right to check, or repeat a redrive or purge until it finds none", s.entity, found)
	case count > found:
		return fmt.Errorf("%s is partitioned, and only %d of its %d dead letters were found; repeat a redrive or purge to reach the rest", s.entity, found, count)
	}
	return nil
}

// ours leaves out what other consumers put in a dead-letter queue that they share.
func (s *sweep) ours(m *azservicebus.ReceivedMessage) bool {
	if s.entity == s.q.entity {
		return true
	}
	source := notedFailure(m).Queue
	return m.State == azservicebus.MessageStateActive && (source == "" || strings.EqualFold(source, s.q.info.Name))
}

func (s *sweep) choose(m *azservicebus.ReceivedMessage) (bool, error) {
	letter := transport.DeadLetter{Message: plain(m), Failure: notedFailure(m)}
	// In the source's sub-queue, notes with another reason are from an earlier life.
	reason := text(m.DeadLetterReason)
	if letter.Failure.Reason == "" || s.entity == s.q.entity && letter.Failure.Reason != reason {
		letter.Failure = transport.Failure{
			Reason:   reason,
			Error:    text(m.DeadLetterErrorDescription),
			Attempts: transport.ParseHistory(header(m, transport.HeaderHistory)).Failures,
		}
	}
	return s.Choose(letter)
}

func (s *sweep) run(ctx context.Context) error {
	if s.Action == transport.Keep {
		return s.look(ctx, func(m *azservicebus.ReceivedMessage) error {
			_, err := s.choose(m)
			return err
		})
	}
	if err := s.list(ctx); err != nil {
		return err
	}
	for progress := time.Now(); len(s.pending) > 0; {
		before := len(s.pending)
		if err := s.page(ctx); err != nil {
			return err
		}
		if len(s.pending) < before {
			progress = time.Now()
		} else if time.Since(progress) > maxLock+time.Minute {
			return fmt.Errorf("%d dead letters in %s stay locked; run this again when no other reader has them", before, s.entity)
		}
	}
	return nil
}

// list fills pending, or on later calls drops the letters that have gone.
func (s *sweep) list(ctx context.Context) error {
	present := map[int64]bool{}
	err := s.look(ctx, func(m *azservicebus.ReceivedMessage) error {
		if chosen, ok := s.pending[*m.SequenceNumber]; ok || s.pending == nil {
			present[*m.SequenceNumber] = chosen
		}
		return nil
	})
	s.pending = present
	return err
}

// receive locks some letters. When none comes, it drops those that have gone.
func (s *sweep) receive(ctx context.Context) ([]*azservicebus.ReceivedMessage, error) {
	request, cancel := s.link.bound(ctx, sweepQuiet)
	defer cancel()
	messages, err := decoded(func() ([]*azservicebus.ReceivedMessage, error) {
		return s.link.ReceiveMessages(request, min(sweepPage, len(s.pending)), nil)
	})
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case len(messages) > 0:
		return messages, nil
	case s.link.ended() || err == nil:
		return nil, errConnectionLost
	case request.Err() != nil:
		return nil, s.list(ctx)
	}
	return nil, err
}

// step is the action on one letter. Its err is set once done is closed.
type step struct {
	sequence int64
	done     chan struct{}
	err      error
}

// page receives some letters and deals with the chosen ones. The rest are left
// locked, since one that is handed back would be the next to arrive.
func (s *sweep) page(ctx context.Context) error {
	messages, err := s.receive(ctx)
	var (
		steps  []*step
		latest = map[string]*step{} // by session, where order must be kept
		failed atomic.Bool
	)
	for _, m := range messages {
		chosen, ok := s.pending[*m.SequenceNumber]
		if ok && !chosen {
			if chosen, err = s.choose(m); err != nil {
				break
			}
		}
		if !chosen {
			delete(s.pending, *m.SequenceNumber)
			continue
		}
		s.pending[*m.SequenceNumber] = true
		this, before := &step{sequence: *m.SequenceNumber, done: make(chan struct{})}, latest[text(m.SessionID)]
		if steps = append(steps, this); s.q.info.Grouped && s.Action == transport.Redrive {
			latest[text(m.SessionID)] = this
		}
		go func() {
			defer close(this.done)
			if this.err = before.result(); this.err == nil {
				this.err = s.apply(ctx, m)
			}
			if endsSweep(this.err) {
				failed.Store(true)
			}
		}()
		if failed.Load() {
			break
		}
	}
	return errors.Join(err, s.finish(steps))
}

// result waits for the step, if there is one.
func (s *step) result() error {
	if s == nil {
		return nil
	}
	<-s.done
	return s.err
}

// endsSweep is false of a lost lock, because that letter arrives again, still chosen.
func endsSweep(err error) bool { return err != nil && !errors.Is(err, transport.ErrLeaseLost) }

// finish waits for a page's steps, and counts those that succeeded.
func (s *sweep) finish(steps []*step) (failure error) {
	done := 0
	for _, step := range steps {
		if err := step.result(); err == nil {
			delete(s.pending, step.sequence)
			done++
		} else if endsSweep(err) {
			failure = cmp.Or(failure, err)
		}
	}
	if done > 0 && s.Done != nil {
		s.Done(done)
	}
	return failure
}

func (s *sweep) apply(ctx context.Context, m *azservicebus.ReceivedMessage) error {
	s.link.users.Add(1)
	r := s.q.newReceipt(s.link, s.link.lifetime, m, expiry(m.LockedUntil))
	if s.Action == transport.Purge {
		return r.Ack(ctx)
	}
	out := duplicate(m)
	maps.DeleteFunc(out.ApplicationProperties, func(name string, _ any) bool { return isNote(name) && name != transport.HeaderID })
	return r.move(ctx, s.q.entity.name, out)
}
