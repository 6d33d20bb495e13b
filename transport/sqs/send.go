package sqs

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"strings"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/drover/drover/transport"
)

const stringType = "String"

// outgoing is a message to send.
type outgoing struct {
	body       string
	attributes map[string]types.MessageAttributeValue
	group      string
	trace      string
	// token tells this send from any other, or FIFO deduplication would drop it.
	token string
}

// copyOf returns the producer's part of m. Its token is the same if m is copied
// again after a failure, and new once m has been through another queue.
func copyOf(m *types.Message) outgoing {
	out := outgoing{
		body:       aws.ToString(m.Body),
		attributes: make(map[string]types.MessageAttributeValue, len(m.MessageAttributes)+1),
		group:      groupOf(m),
		trace:      system(m, types.MessageSystemAttributeNameAWSTraceHeader),
		token:      transport.HeaderPrefix + aws.ToString(m.MessageId),
	}
	for name, a := range m.MessageAttributes {
		if name != transport.HeaderID && name != headerNote {
			out.attributes[name] = types.MessageAttributeValue{DataType: a.DataType, StringValue: a.StringValue, BinaryValue: a.BinaryValue}
		}
	}
	return out
}

func (m outgoing) size() int {
	size := len(m.body)
	for name, a := range m.attributes {
		size += len(name) + len(aws.ToString(a.DataType)) + len(aws.ToString(a.StringValue)) + len(a.BinaryValue)
	}
	return size
}

// room returns the longest value that one more attribute could have.
func (m outgoing) room(name string, limit int) int {
	if len(m.attributes) >= maxAttributes {
		return 0
	}
	return limit - m.size() - len(name) - len(stringType)
}

// add sets an attribute, if there is room.
func (m outgoing) add(name, value string, limit int) bool {
	if value == "" || len(value) > m.room(name, limit) {
		return false
	}
	m.attributes[name] = types.MessageAttributeValue{DataType: aws.String(stringType), StringValue: &value}
	return true
}

func (m outgoing) entry(fifo bool) types.SendMessageBatchRequestEntry {
	entry := types.SendMessageBatchRequestEntry{MessageBody: &m.body, MessageAttributes: m.attributes}
	if fifo {
		m.group = cmp.Or(m.group, m.token) // from a standard queue, it follows no other message
		entry.MessageDeduplicationId = &m.token
	}
	if m.group != "" {
		entry.MessageGroupId = &m.group
	}
	if m.trace != "" {
		entry.MessageSystemAttributes = map[string]types.MessageSystemAttributeValue{
			string(types.MessageSystemAttributeNameForSendsAWSTraceHeader): {DataType: aws.String(stringType), StringValue: &m.trace},
		}
	}
	return entry
}

// batches splits messages by count and size. It yields each batch after the index of its first.
func batches(messages []outgoing) iter.Seq2[int, []outgoing] {
	return func(yield func(int, []outgoing) bool) {
		start, size := 0, 0
		for i, m := range messages {
			if i-start == maxBatch || i > start && size+m.size() > maxBytes {
				if !yield(start, messages[start:i]) {
					return
				}
				start, size = i, 0
			}
			size += m.size()
		}
		if start < len(messages) {
			yield(start, messages[start:])
		}
	}
}

// bury copies m to the dead-letter queue, with as much of f as fits beside it.
func (q *queue) bury(m *types.Message, f transport.Failure) error {
	send := func(letter outgoing) error { return firstError(q.dead.send(q.settling, []outgoing{letter})) }

	letter, n := copyOf(m), note{ID: firstID(m), Source: q.info.Name, Failure: f}
	noted := letter.add(headerNote, n.encode(letter.room(headerNote, q.dead.maxBytes)), q.dead.maxBytes)
	added := noted || letter.add(transport.HeaderID, n.ID, q.dead.maxBytes)
	err := send(letter)
	if added && malformed(err) { // the queue's size limit may be lower than was known
		noted, err = false, send(copyOf(m))
	}
	if refusedForGood(err) {
		err = fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
	}
	if err != nil {
		return fmt.Errorf("send to dead-letter queue %q: %w", q.dead.name(), err)
	}
	if !noted {
		q.logger.Warn("the dead letter had no room for its reason", "id", n.ID, "reason", f.Reason)
	}
	return nil
}

// Send implements [transport.Sender]. It sends nothing if it can tell that SQS would refuse a message.
func (q *queue) Send(ctx context.Context, messages ...transport.Message) error {
	all := make([]outgoing, len(messages))
	for i, m := range messages {
		var err error
		if all[i], err = q.compose(m); err != nil {
			return fmt.Errorf("message %d: %w", i+1, err)
		}
	}
	for _, batch := range batches(all) {
		if err := firstError(q.source.send(ctx, batch)); err != nil {
			return fmt.Errorf("send to queue %q: %w", q.info.Name, err)
		}
	}
	return nil
}

func (q *queue) compose(m transport.Message) (outgoing, error) {
	out := outgoing{body: string(m.Body), attributes: map[string]types.MessageAttributeValue{}, token: rand.Text()}
	limit := q.source.maxBytes
	switch {
	case !sendable(out.body):
		return out, errors.New("an SQS body must be UTF-8 text, not empty and without control characters")
	case len(out.body) > limit:
		return out, fmt.Errorf("the body is over the queue's limit of %d bytes", limit)
	case q.info.Grouped && m.Group == "":
		return out, errors.New("a FIFO queue needs a group")
	case q.info.Grouped:
		out.group = m.Group
	}
	add := func(name, value string) error {
		if !sendable(value) {
			return fmt.Errorf("header %q must be UTF-8 text, not empty and without control characters", name)
		}
		if !out.add(name, value, limit) {
			return fmt.Errorf("no room for header %q: the queue allows %d headers, the ID among them, and %d bytes", name, maxAttributes, limit)
		}
		return nil
	}
	for name, value := range m.Headers {
		if err := add(name, value); err != nil {
			return out, err
		}
	}
	if m.ID == "" {
		return out, nil
	}
	return out, add(transport.HeaderID, m.ID)
}

// sendable reports whether SQS can carry s. The SDK would quietly alter invalid UTF-8.
func sendable(s string) bool {
	return s != "" && utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool {
		return r < ' ' && r != '\t' && r != '\n' && r != '\r' || r == 0xFFFE || r == 0xFFFF
	})
}
