package ops

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/drover/drover/transport"
)

// A batch is sent once it has this many messages or bytes.
const (
	batchSize  = 500
	batchBytes = 4 << 20
)

// Send sends one message to c's queue.
func (c *Consumer) Send(ctx context.Context, m transport.Message) error {
	sender, info, err := open[transport.Sender](ctx, c, "send")
	if err != nil {
		return err
	}
	if err := checkMessage(m, info); err != nil {
		return err
	}
	if err := sender.Send(ctx, m); err != nil {
		// It may yet arrive, so a second try should have the same ID.
		return fmt.Errorf("message %s was not confirmed: %w", m.ID, err)
	}
	return nil
}

// SendLines sends a message for each line of JSON Lines, in order, and returns
// how many the broker confirmed. It sends none until it has checked them all.
func (c *Consumer) SendLines(ctx context.Context, r io.Reader, template transport.Message) (Count, error) {
	sender, info, err := open[transport.Sender](ctx, c, "send")
	if err != nil {
		return 0, err
	}
	// A pipe cannot be read twice, and memory must not grow with the input.
	spool, err := os.CreateTemp("", "drover-send-*")
	if err != nil {
		return 0, err
	}
	if os.Remove(spool.Name()) != nil { // where an open file can go, even a kill leaves no bodies behind
		defer os.Remove(spool.Name())
	}
	defer spool.Close()

	found := false
	for m, err := range readLines(io.TeeReader(r, spool), template) {
		found = true
		if err == nil {
			err = errors.Join(ctx.Err(), checkMessage(m.Message, info))
		}
		if err != nil {
			return 0, fmt.Errorf("nothing was sent: line %d: %w", m.line, err)
		}
	}
	if !found {
		return 0, errors.New("nothing was sent: the input has no messages")
	}
	if _, err := spool.Seek(0, io.SeekStart); err != nil {
		return 0, err
	}

	b := batcher{sender: sender}
	for m, err := range readLines(spool, template) {
		if err == nil {
			err = b.add(ctx, m)
		}
		if err != nil {
			return b.sent, err
		}
	}
	err = b.flush(ctx)
	return b.sent, err
}

func checkMessage(m transport.Message, info transport.Info) error {
	if info.Grouped && m.Group == "" {
		return errors.New("the queue has FIFO groups or sessions, so a message needs one; give it with --group")
	}
	for name := range m.Headers {
		if name == "" || strings.HasPrefix(strings.ToLower(name), transport.HeaderPrefix) {
			return fmt.Errorf("a header cannot be named %q; names that start with %s are Drover's own", Short(name, maxLabel), transport.HeaderPrefix)
		}
	}
	return nil
}

type batcher struct {
	sender      transport.Sender
	messages    []transport.Message
	bytes       int
	first, last int // lines
	sent        Count
}

func (b *batcher) add(ctx context.Context, m numbered) error {
	if len(b.messages) == 0 {
		b.first = m.line
	}
	b.messages, b.bytes, b.last = append(b.messages, m.Message), b.bytes+len(m.Body), m.line
	if len(b.messages) < batchSize && b.bytes < batchBytes {
		return nil
	}
	return b.flush(ctx)
}

func (b *batcher) flush(ctx context.Context) error {
	if len(b.messages) == 0 {
		return nil
	}
	if err := b.sender.Send(ctx, b.messages...); err != nil {
		return fmt.Errorf("the batch of lines %d to %d failed, though part of it may have arrived, and no later line was sent: %w", b.first, b.last, err)
	}
	b.sent += Count(len(b.messages))
	b.messages, b.bytes = nil, 0
	return nil
}
