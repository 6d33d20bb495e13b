package servicebus

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/go-amqp"

	"github.com/drover/drover/transport"
)

// sender is a link to one queue, which all sends to it share.
type sender struct {
	*azservicebus.Sender
	lifetime
}

func (c *connection) sender(ctx context.Context, to string) (*sender, error) {
	if s := c.liveSender(to); s != nil {
		return s, nil
	}
	var s *sender
	err := c.attach(ctx, func(ctx context.Context) error {
		c.sendersMu.Lock()
		defer c.sendersMu.Unlock()
		if s = c.liveSender(to); s != nil {
			return nil
		}
		link, err := c.client.NewSender(to, nil)
		if err != nil {
			return err
		}
		// The SDK attaches on first use, and this is the use that sends nothing.
		if _, err := link.NewMessageBatch(ctx, nil); err != nil {
			hangUp(link)
			return err
		}
		s = &sender{link, c.keep(link)}
		c.senders.Store(to, s)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (c *connection) liveSender(to string) *sender {
	if s, ok := c.senders.Load(to); ok && !s.(*sender).ended() {
		return s.(*sender)
	}
	return nil
}

// retireSenders makes later sends attach anew, and lets those under way finish.
func (c *connection) retireSenders() {
	for to := range c.senders.Range {
		if s, ok := c.senders.LoadAndDelete(to); ok {
			time.AfterFunc(requestTimeout, s.(*sender).end)
		}
	}
}

// withSender makes one request on the link to a queue. A refusal that no
// repeat would change wraps errors.ErrUnsupported.
func (q *queue) withSender(ctx context.Context, to string, request func(context.Context, *sender) error) error {
	c, err := q.connection()
	if err != nil {
		return err
	}
	s, err := c.sender(ctx, to)
	if err == nil {
		bounded, cancel := s.bound(ctx, requestTimeout)
		defer cancel()
		if err = request(bounded, s); isBroken(err) && ctx.Err() == nil {
			s.end()
		}
	}
	switch {
	case err == nil:
		return nil
	case isUnauthorized(err):
		return fmt.Errorf("send to %s: %w without the Send right: %w", to, errors.ErrUnsupported, err)
	case errors.Is(err, azservicebus.ErrMessageTooLarge), hasCondition(err, amqp.ErrCondMessageSizeExceeded),
		hasCondition(err, amqp.ErrCondNotAllowed), isMissing(err):
		return fmt.Errorf("send to %s: %w: %w", to, errors.ErrUnsupported, err)
	}
	return fmt.Errorf("send to %s: %w", to, err)
}

func (q *queue) send(ctx context.Context, to string, m *azservicebus.AMQPAnnotatedMessage) error {
	return q.withSender(ctx, to, func(ctx context.Context, s *sender) error { return s.SendAMQPAnnotatedMessage(ctx, m, nil) })
}

// Send implements [transport.Sender].
func (q *queue) Send(ctx context.Context, messages ...transport.Message) error {
	if err := q.entity.checkAddressable(); err != nil {
		return err
	}
	for i, m := range messages {
		if q.info.Grouped && m.Group == "" {
			return fmt.Errorf("%s has sessions, so message %d needs a group", q.entity, i+1)
		}
	}
	for len(messages) > 0 {
		err := q.withSender(ctx, q.entity.name, func(ctx context.Context, s *sender) error {
			sent, err := q.sendSome(ctx, s, messages)
			messages = messages[sent:]
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// sendSome sends as many messages as fit in one batch, and returns how many.
func (q *queue) sendSome(ctx context.Context, s *sender, messages []transport.Message) (int, error) {
	batch, err := s.NewMessageBatch(ctx, nil)
	if err != nil {
		return 0, err
	}
	for _, m := range messages {
		// A partitioned queue refuses a batch that spans sessions.
		if q.info.Grouped && m.Group != messages[0].Group || batch.AddAMQPAnnotatedMessage(q.compose(m), nil) != nil {
			break
		}
	}
	if batch.NumMessages() == 0 { // a message alone may be larger than any batch
		return 1, s.SendAMQPAnnotatedMessage(ctx, q.compose(messages[0]), nil)
	}
	return int(batch.NumMessages()), s.SendMessageBatch(ctx, batch, nil)
}

func (q *queue) compose(m transport.Message) *azservicebus.AMQPAnnotatedMessage {
	out := outgoing(m.ID)
	out.Body.Data = [][]byte{m.Body}
	for name, value := range m.Headers {
		out.ApplicationProperties[name] = value
	}
	if q.info.Grouped {
		out.Properties.GroupID = &m.Group
	}
	return out
}
