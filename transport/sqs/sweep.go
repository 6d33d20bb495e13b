package sqs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"golang.org/x/sync/errgroup"

	"github.com/drover/drover/internal/wait"
	"github.com/drover/drover/transport"
)

const (
	// sweepLease is the longest that a killed sweep hides a letter.
	sweepLease = time.Minute
	// sweepPatience is how long a sweep polls in vain for letters that were
	// counted, since one empty poll proves little.
	sweepPatience = 3 * time.Second
	// maxInFlight is about where SQS stops handing out messages, without an error.
	maxInFlight = 120_000
)

// The reasons of dead letters that have no note.
const (
	reasonMoved   = "maxReceiveCount"
	reasonUnknown = "unknown"
)

// sweep is one pass. SQS cannot browse, so it receives every letter and keeps
// those that stay hidden until the end, by their handles alone.
type sweep struct {
	transport.Sweep
	queue *queue
	// calls outlives the caller's context, so that no letter is left hidden or half moved.
	calls   context.Context
	began   time.Time // by the clock of SQS
	counted int       // letters that SQS reported at the start
	seen    map[string]bool

	mu     sync.Mutex
	hidden map[string]*string // receipt handles by message ID
}

// Sweep implements [transport.Sweeper].
func (q *queue) Sweep(ctx context.Context, pass transport.Sweep) error {
	if q.dead == nil {
		return fmt.Errorf("%w: no dead-letter queue is known for %q; set dead_letter", errors.ErrUnsupported, q.info.Name)
	}
	s := &sweep{Sweep: pass, queue: q, calls: context.WithoutCancel(ctx), seen: map[string]bool{}, hidden: map[string]*string{}}
	if err := s.prepare(ctx); err != nil {
		return unsupportedIfDenied(err)
	}
	stop := s.keepHidden()
	err := s.run(ctx)
	stop()
	return errors.Join(err, s.hideAll(0))
}

func (s *sweep) prepare(ctx context.Context) error {
	dead := s.queue.dead
	out, err := dead.describe(ctx)
	if err != nil {
		return err
	}
	s.counted = attributes(out.Attributes).number(types.QueueAttributeNameApproximateNumberOfMessages)
	// The reply's Date is in whole seconds, so it overrules only a local clock that is off.
	s.began = time.Now()
	if date, ok := awsmiddleware.GetServerTime(out.ResultMetadata); ok && s.began.Sub(date).Abs() > 2*time.Second {
		s.began = date.Add(time.Second)
	}

	// Empty batches test the rights, so that no letter is copied and then left behind.
	answers := []error{firstError(dead.hide(ctx, nil))}
	if s.Action != transport.Keep {
		answers = append(answers, firstError(dead.remove(ctx, nil)))
	}
	if s.Action == transport.Redrive {
		answers = append(answers, firstError(s.queue.source.send(ctx, nil)))
	}
	if i := slices.IndexFunc(answers, denied); i >= 0 {
		return answers[i]
	}
	return nil
}

func (s *sweep) run(ctx context.Context) error {
	for progressed := time.Now(); time.Since(progressed) < sweepPatience; {
		if err := ctx.Err(); err != nil {
			return err
		}
		messages, err := s.receive()
		if err != nil {
			return err
		}
		before := len(s.seen)
		chosen, err := s.choose(ctx, messages)
		if err := errors.Join(err, s.apply(chosen)); err != nil {
			return err
		}
		if len(s.seen) > before {
			progressed = time.Now()
		} else if len(messages) == 0 && len(s.seen) >= s.counted {
			break
		}
	}
	return s.checkComplete()
}

// checkComplete owns up to letters that were counted but could not be reached.
func (s *sweep) checkComplete() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch unseen := s.counted - len(s.seen); {
	case unseen <= 0:
	case s.queue.dead.fifo() && len(s.hidden) > 0:
		return fmt.Errorf("about %d dead letters were out of reach: a FIFO queue shows at most %d of a group "+
			"until those are redriven or purged", unseen, maxBatch)
	case len(s.hidden) >= maxInFlight*9/10:
		return fmt.Errorf("about %d dead letters were out of reach: SQS shows about %d until some are redriven or purged",
			unseen, maxInFlight)
	}
	return nil
}

func (s *sweep) receive() ([]types.Message, error) {
	dead := s.queue.dead
	messages, err := dead.receive(s.calls, maxBatch, time.Second, sweepLease)
	if err != nil {
		return nil, unsupportedIfDenied(err)
	}
	// A full batch may cut its last group short, and a kept letter would then
	// block the rest. Handed back, the group comes again with more room.
	if dead.fifo() && len(messages) == maxBatch {
		var whole []types.Message
		var cut []hiding
		for _, m := range messages {
			if groupOf(&m) == groupOf(&messages[maxBatch-1]) {
				cut = append(cut, hiding{handle: m.ReceiptHandle})
			} else {
				whole = append(whole, m)
			}
		}
		if len(whole) > 0 {
			messages, err = whole, firstError(dead.hide(s.calls, cut))
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range messages {
		s.hidden[aws.ToString(m.MessageId)] = m.ReceiptHandle
	}
	return messages, err
}

// choose shows the letters that are new to this sweep, older than it, and this queue's.
func (s *sweep) choose(ctx context.Context, messages []types.Message) (chosen []*types.Message, err error) {
	for i := range messages {
		m := &messages[i]
		if s.seen[aws.ToString(m.MessageId)] || sentAt(m).After(s.began) {
			continue
		}
		s.seen[aws.ToString(m.MessageId)] = true
		letter, source := readLetter(m)
		if source != "" && source != s.queue.info.Name {
			continue
		}
		if err := ctx.Err(); err != nil {
			return chosen, err
		}
		take, err := s.Choose(letter)
		if err != nil {
			return chosen, err
		}
		if take {
			chosen = append(chosen, m)
		}
	}
	return chosen, nil
}

// readLetter also returns the name of the letter's source queue, if that is known.
func readLetter(m *types.Message) (transport.DeadLetter, string) {
	n := noteOn(m)
	// Where SQS moved the message, any note is from an earlier death.
	if source := nameInARN(system(m, types.MessageSystemAttributeNameDeadLetterQueueSourceArn)); source != "" {
		n = note{Source: source, Failure: transport.Failure{Reason: reasonMoved, Queue: source}}
	}
	n.Reason = cmp.Or(n.Reason, reasonUnknown)
	headers := map[string]string{}
	for name, attribute := range m.MessageAttributes {
		if !strings.HasPrefix(name, transport.HeaderPrefix) {
			headers[name] = text(attribute)
		}
	}
	return transport.DeadLetter{
		Message: transport.Message{ID: firstID(m), Body: []byte(aws.ToString(m.Body)), Headers: headers, Group: groupOf(m)},
		Failure: n.Failure,
	}, n.Source
}

func (s *sweep) apply(chosen []*types.Message) error {
	switch s.Action {
	case transport.Redrive:
		sent, err := s.redrive(chosen)
		return errors.Join(err, s.remove(sent))
	case transport.Purge:
		return s.remove(chosen)
	default:
		return nil
	}
}

// redrive returns the letters whose copies SQS confirmed.
func (s *sweep) redrive(letters []*types.Message) (sent []*types.Message, err error) {
	source := s.queue.source
	copies := make([]outgoing, len(letters))
	for i, m := range letters {
		copies[i] = copyOf(m)
		if !copies[i].add(transport.HeaderID, firstID(m), source.maxBytes) {
			s.queue.logger.Warn("the redriven message has no room for its ID, and gets a new one", "id", firstID(m))
		}
	}
	for first, batch := range batches(copies) {
		errs, err := source.send(s.calls, batch)
		for i := range errs {
			if errs[i] == nil {
				sent = append(sent, letters[first+i])
			}
		}
		if err := firstError(errs, err); err != nil {
			return sent, fmt.Errorf("send to queue %q: %w", source.name(), err)
		}
	}
	return sent, nil
}

func (s *sweep) remove(letters []*types.Message) error {
	if len(letters) == 0 {
		return nil
	}
	handles := make([]*string, len(letters))
	for i, m := range letters {
		handles[i] = m.ReceiptHandle
	}
	errs, err := s.queue.dead.remove(s.calls, handles)
	removed := 0
	s.mu.Lock()
	for i := range errs {
		if errs[i] == nil {
			delete(s.hidden, aws.ToString(letters[i].MessageId))
			removed++
		}
	}
	s.mu.Unlock()
	if s.Done != nil && removed > 0 {
		s.Done(removed)
	}
	return firstError(errs, err)
}

// keepHidden renews the hidden letters until stop returns, however long Choose blocks.
func (s *sweep) keepHidden() (stop func()) {
	ctx, cancel := context.WithCancel(s.calls)
	var renewing sync.WaitGroup
	renewing.Go(func() {
		for wait.Sleep(ctx, sweepLease/3) {
			_ = s.hideAll(sweepLease) // a letter that comes round again is known by its ID
		}
	})
	return func() {
		cancel()
		renewing.Wait()
	}
}

// hideAll sets the visibility of every hidden letter. It gives up after a failed call.
func (s *sweep) hideAll(d time.Duration) error {
	s.mu.Lock()
	handles := slices.Collect(maps.Values(s.hidden))
	s.mu.Unlock()

	calls, ctx := errgroup.WithContext(s.calls)
	calls.SetLimit(maxSending / 4)
	for batch := range slices.Chunk(handles, maxBatch) {
		calls.Go(func() error {
			changes := make([]hiding, len(batch))
			for i, handle := range batch {
				changes[i] = hiding{handle, d}
			}
			_, err := s.queue.dead.hide(ctx, changes) // a letter whose entry fails returns when its lease ends
			return err
		})
	}
	if err := calls.Wait(); err != nil {
		return fmt.Errorf("the kept dead letters stay hidden for up to %v: %w", sweepLease, err)
	}
	return nil
}
