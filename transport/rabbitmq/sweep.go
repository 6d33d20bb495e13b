package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/internal/wait"
	"github.com/drover/drover/transport"
)

// AMQP cannot peek, so a sweep takes letters a page at a time, each page with
// a consumer of its own. A letter that is kept stays unsettled, without its
// body, until the channel closes; that is how no letter is seen twice.
const (
	maxPage      = 1000
	maxPageBytes = 8 << 20
	// pageSilence is how long a page may wait before asking whether its
	// letters have expired or been taken by someone else.
	pageSilence = time.Second
)

type sweep struct {
	transport.Sweep
	q     *queue
	ch    *channel
	pages int
}

// step is a letter to ack, once its copy, if any, is confirmed.
type step struct {
	entry  *entry
	copy   *parcel
	chosen bool
}

// Sweep implements [transport.Sweeper].
func (q *queue) Sweep(ctx context.Context, spec transport.Sweep) error {
	if spec.Action == transport.Redrive && !q.helpers.mayPublish {
		return fmt.Errorf("%w: a redrive needs the write right on amq.default", errors.ErrUnsupported)
	}
	s := &sweep{Sweep: spec, q: q}
	ch, err := use(ctx, &q.consuming, s.open)
	if absent(err) {
		return nil
	} else if err != nil {
		return err
	}
	s.ch = ch

	// What was chosen is still settled for a moment after ctx ends.
	grace, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(goodbyeTimeout, cancel) })()
	err = s.run(ctx, grace)
	closed := make(chan error, 1)
	go func() { closed <- s.close() }()
	select {
	case closeErr := <-closed:
		return cmp.Or(err, closeErr)
	case <-grace.Done():
		return cmp.Or(err, ctx.Err())
	}
}

// close hands back the kept letters. Closing alone would too, but only after
// it has returned, and the next sweep could find the queue empty.
func (s *sweep) close() error {
	return cmp.Or(s.ch.ask(func() error {
		s.ch.flush(everything)
		return s.ch.Nack(0, true, true)
	}), s.ch.finish())
}

func (s *sweep) open(c *conn) (*channel, error) {
	if _, err := c.inspect(s.q.deadLetter); err != nil {
		return nil, err
	}
	// Declaring a queue that exists changes nothing, and succeeds only if it has these arguments.
	if !s.q.helpers.mayPublish && limitsByDefault(c) && c.declare(s.q.deadLetter, deadLetterArgs()) != nil {
		return nil, fmt.Errorf("%w: looking at %q counts against any delivery limit it has, and this login could not renew a letter near it; "+
			"grant the write right on amq.default", errors.ErrUnsupported, s.q.deadLetter)
	}
	return openChannel(c)
}

// run settles each page while it reads the next.
func (s *sweep) run(ctx, grace context.Context) error {
	settled := make(chan error, 1)
	settled <- nil
	page, left, err := s.firstPage(grace)
	for len(page) > 0 {
		size := nextPageSize(page)
		steps, chooseErr := s.choose(ctx, grace, page)
		settleErr := <-settled
		go func() { settled <- s.settle(grace, steps) }()
		if err = cmp.Or(chooseErr, settleErr, ctx.Err()); err != nil || left <= 0 {
			break
		}
		page, err = wait.For(grace, func() ([]amqp.Delivery, error) { return s.nextPage(min(size, left)) })
		left -= len(page)
	}
	return cmp.Or(err, <-settled)
}

// firstPage takes one letter. The count that comes with it is exact, while a
// busy quorum queue may answer a declare with zero.
func (s *sweep) firstPage(ctx context.Context) (page []amqp.Delivery, left int, err error) {
	page, err = wait.For(ctx, func() (page []amqp.Delivery, err error) {
		err = s.ch.ask(func() error {
			message, found, err := s.ch.Get(s.q.deadLetter, false)
			if found {
				page = append(page, message)
			}
			return err
		})
		return page, err
	})
	if len(page) > 0 {
		left = int(page[0].MessageCount)
	}
	return page, left, err
}

func nextPageSize(last []amqp.Delivery) int {
	largest := 1
	for i := range last {
		largest = max(largest, len(last[i].Body))
	}
	return max(1, min(4*len(last), maxPage, maxPageBytes/largest))
}

func (s *sweep) nextPage(size int) ([]amqp.Delivery, error) {
	s.pages++
	tag := fmt.Sprintf("drover-sweep-%010d", s.pages)
	deliveries, err := s.ch.subscribe(s.q.deadLetter, tag, size)
	if err != nil {
		return nil, err
	}
	page := make([]amqp.Delivery, 0, size)
	silence := time.NewTicker(pageSilence)
	defer silence.Stop()
	for seen, more := 0, true; more && len(page) < size; {
		select {
		case message, open := <-deliveries:
			if !open {
				return nil, fmt.Errorf("the link to %q ended during the sweep", s.q.deadLetter)
			}
			page = append(page, message)
		case <-silence.C:
			state, err := s.ch.conn.inspect(s.q.deadLetter)
			if err != nil {
				return nil, err
			}
			more, seen = state.Messages > 0 || len(page) > seen, len(page)
		}
	}
	if err := s.ch.unsubscribe(tag); err != nil {
		return nil, err
	}
	for message := range deliveries {
		page = append(page, message)
	}
	return page, nil
}

// choose offers each letter, and posts the copies that follow. After an error
// the rest of the page is kept.
func (s *sweep) choose(ctx, grace context.Context, page []amqp.Delivery) (steps []step, err error) {
	for i := range page {
		m := &page[i]
		next := step{entry: &entry{}}
		if !s.ch.track(next.entry, m.DeliveryTag) || s.ch.IsClosed() {
			return steps, cmp.Or(err, fmt.Errorf("the link to %q ended during the sweep", s.q.deadLetter))
		}
		if err = cmp.Or(err, ctx.Err()); err == nil {
			next.chosen, err = s.Choose(letterFrom(m))
			next.chosen = next.chosen && err == nil && s.Action != transport.Keep
		}
		switch {
		case next.chosen && s.Action == transport.Redrive:
			next.copy = newParcel(s.q.name, copyOf(m, s.q.name))
		case next.chosen:
		case s.q.helpers.mayPublish && m.Redelivered && earlierDeliveries(m) > 0:
			// Each look counts against a delivery limit, which a policy can set unseen on any queue.
			renewed, fitErr := s.q.letterOf(m, failureOf(m))
			if fitErr != nil || renewed.Headers[headerDropped] != nil && earlierDeliveries(m) < defaultDeliveryLimit/2 {
				continue // a copy that may lack headers is only for a letter in danger
			}
			next.copy = newParcel(s.q.deadLetter, renewed)
		default:
			continue
		}
		if next.copy != nil {
			postErr := s.q.checkFit(&next.copy.message, countRoom)
			if postErr == nil {
				postErr = s.q.publishing.post(grace, next.copy)
			}
			if postErr != nil {
				return steps, cmp.Or(err, postErr)
			}
		}
		steps = append(steps, next)
	}
	return steps, err
}

func (s *sweep) settle(ctx context.Context, steps []step) (err error) {
	var confirmed []step
	for _, step := range steps {
		if step.copy != nil {
			if _, copyErr := step.copy.wait(ctx); copyErr != nil {
				err = cmp.Or(err, copyErr)
				continue
			}
		}
		confirmed = append(confirmed, step)
	}
	// Queued together, a page's acks take one frame, which spares the close its burstGrace.
	done := 0
	s.ch.writing.Lock()
	for _, step := range confirmed {
		ackErr := s.ch.settle(step.entry, acked)
		if err = cmp.Or(err, ackErr); ackErr == nil && step.chosen {
			done++
		}
	}
	s.ch.writing.Unlock()
	if done > 0 && s.Done != nil {
		s.Done(done)
	}
	return err
}

func letterFrom(m *amqp.Delivery) transport.DeadLetter {
	headers := make(map[string]string, len(m.Headers))
	for name, value := range m.Headers {
		if producerHeader(name) {
			headers[name] = text(value)
		}
	}
	return transport.DeadLetter{
		Message: transport.Message{ID: m.MessageId, Body: m.Body, Headers: headers},
		Failure: failureOf(m),
	}
}
