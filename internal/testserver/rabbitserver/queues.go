package rabbitserver

import (
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/internal/testserver"
	"github.com/drover/drover/transport"
)

// Kind is a queue type.
type Kind string

// The queue types that Drover consumes.
const (
	Classic Kind = "classic"
	Quorum  Kind = "quorum"
)

// Channel runs f on a channel of a new connection.
func (s *Server) Channel(f func(*amqp.Channel) error) error {
	conn, err := amqp.Dial(s.url)
	if err != nil {
		return err
	}
	defer conn.Close()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	return f(ch)
}

// NewQueue declares a durable queue with default settings, and returns its fresh name.
func (s *Server) NewQueue(kind Kind) (string, error) {
	name := testserver.Name()
	return name, s.Declare(name, amqp.Table{"x-queue-type": string(kind)})
}

// Declare declares a durable queue.
func (s *Server) Declare(queue string, args amqp.Table) error {
	if s.host == nil {
		s.mu.Lock()
		s.queues = append(s.queues, queue, queue+".dlq", queue+".suspect", queue+".lock")
		s.mu.Unlock()
	}
	return s.Channel(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(queue, true, false, false, false, args)
		return err
	})
}

// Delete deletes queues with their messages.
func (s *Server) Delete(queues ...string) error {
	return s.Channel(func(ch *amqp.Channel) error {
		for _, queue := range queues {
			if _, err := ch.QueueDelete(queue, false, false, false); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *Server) deleteQueues() {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.Delete(s.queues...) // tidying only
}

// Inspect returns a queue's counts of ready messages and of consumers.
func (s *Server) Inspect(queue string) (state amqp.Queue, err error) {
	err = s.Channel(func(ch *amqp.Channel) error {
		state, err = ch.QueueDeclarePassive(queue, false, false, false, false, nil)
		return err
	})
	return state, err
}

// Send publishes the IDs, headers and bodies of messages.
func (s *Server) Send(queue string, messages ...transport.Message) error {
	return s.Publish(queue, len(messages), func(i int) amqp.Publishing {
		headers := amqp.Table{}
		for name, value := range messages[i].Headers {
			headers[name] = value
		}
		return amqp.Publishing{MessageId: messages[i].ID, Headers: headers, Body: messages[i].Body}
	})
}

// Publish sends message(0) to message(n-1) to a queue, in order, and waits
// until all are confirmed. They are persistent unless they say otherwise.
func (s *Server) Publish(queue string, n int, message func(i int) amqp.Publishing) error {
	const window = 2048
	return s.Channel(func(ch *amqp.Channel) error {
		if _, err := ch.QueueDeclarePassive(queue, false, false, false, false, nil); err != nil {
			return err
		}
		if err := ch.Confirm(false); err != nil {
			return err
		}
		var confirms [window]*amqp.DeferredConfirmation
		for i := range n + window {
			slot := &confirms[i%window]
			if *slot != nil && !(*slot).Wait() {
				return errors.New("the broker did not confirm a message")
			}
			if i >= n {
				continue
			}
			m := message(i)
			if m.DeliveryMode == 0 {
				m.DeliveryMode = amqp.Persistent
			}
			var err error
			if *slot, err = ch.PublishWithDeferredConfirm("", queue, false, false, m); err != nil {
				return err
			}
		}
		return nil
	})
}
