package rabbitmq

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/transport"
)

// A copy is published straight to a queue, so these keep the route by which
// the original came. They are a stored format.
const (
	headerExchange   = transport.HeaderPrefix + "exchange"
	headerRoutingKey = transport.HeaderPrefix + "routing-key"
)

// All of a message's properties must fit in one frame, even after the broker
// has added to them. Otherwise the copy cannot be received whole.
const (
	// countRoom is for the delivery counts.
	countRoom = 96
	// deathRoom is for the record of a pass through a retry queue as well.
	deathRoom = 4096
	// maxHeaders is the client's limit, less what the broker may add.
	maxHeaders = maxEntries - 16
)

// producerHeader reports whether a header belongs on a copy. The others are
// Drover's, or the broker's record of the original, or would route the copy to
// more queues.
func producerHeader(name string) bool {
	switch name {
	case "CC", "BCC", "x-death", "x-delivery-count", "x-acquired-count":
		return false
	case headerDropped:
		return true // or the copy would pass for whole
	}
	return !strings.HasPrefix(name, "x-first-death-") && !strings.HasPrefix(name, "x-last-death-") &&
		!strings.HasPrefix(name, transport.HeaderPrefix)
}

// copyOf returns a persistent copy of a message from source. It has no user
// ID, which must match the login that publishes, and no expiration, which
// would cut a retry short or delete a dead letter.
func copyOf(m *amqp.Delivery, source string) amqp.Publishing {
	headers := make(amqp.Table, len(m.Headers)+1)
	for name, value := range m.Headers {
		if producerHeader(name) {
			headers[name] = value
		}
	}
	// A message that Drover has copied before arrives by the default exchange.
	if exchange, key := route(m); exchange != "" && (exchange != m.Exchange || lastDeath(m)["queue"] != source) {
		headers[headerExchange], headers[headerRoutingKey] = exchange, key
	}
	return amqp.Publishing{
		Headers:         headers,
		ContentType:     m.ContentType,
		ContentEncoding: m.ContentEncoding,
		DeliveryMode:    amqp.Persistent,
		Priority:        m.Priority,
		CorrelationId:   m.CorrelationId,
		ReplyTo:         m.ReplyTo,
		MessageId:       m.MessageId,
		Timestamp:       m.Timestamp,
		Type:            m.Type,
		AppId:           m.AppId,
		Body:            m.Body,
	}
}

// letterOf returns a dead letter with as much of f as fits. The producer's own
// headers are cut last, but are cut: with no letter, the broker might delete the message.
func (q *queue) letterOf(m *amqp.Delivery, f transport.Failure) (amqp.Publishing, error) {
	explained := func() amqp.Publishing {
		out := copyOf(m, q.name)
		if f.Reason != "" {
			for name, value := range f.Headers() {
				out.Headers[name] = value
			}
		}
		return out
	}
	out := explained()
	for q.checkFit(&out, countRoom) != nil {
		if f.Error == "" {
			return q.squeeze(out)
		}
		f.Error = strings.ToValidUTF8(f.Error[:len(f.Error)/2], "")
		out = explained()
	}
	return out, nil
}

// squeeze fits a letter that has no error left to cut: without Drover's headers
// if that is enough, and otherwise without some of the producer's.
func (q *queue) squeeze(letter amqp.Publishing) (amqp.Publishing, error) {
	bare := letter
	bare.Headers = maps.Clone(letter.Headers)
	maps.DeleteFunc(bare.Headers, func(name string, _ any) bool { return !producerHeader(name) })
	if q.checkFit(&bare, countRoom) == nil {
		return bare, nil
	}
	return letter, q.dropLargest(&letter)
}

// dropLargest leaves out the producer's headers until m fits, and counts them.
func (q *queue) dropLargest(m *amqp.Publishing) error {
	names := slices.DeleteFunc(slices.Collect(maps.Keys(m.Headers)), func(name string) bool {
		return !producerHeader(name) || name == headerDropped
	})
	slices.SortFunc(names, func(a, b string) int { return fieldSize(m.Headers[b]) - fieldSize(m.Headers[a]) })
	dropped, _ := strconv.Atoi(text(m.Headers[headerDropped]))
	for _, name := range names {
		dropped++
		delete(m.Headers, name)
		m.Headers[headerDropped] = strconv.Itoa(dropped)
		if q.checkFit(m, countRoom) == nil {
			break
		}
	}
	return q.checkFit(m, countRoom)
}

// lastDeath returns the broker's record of why it last dead-lettered a message, or nil.
func lastDeath(m *amqp.Delivery) amqp.Table {
	deaths, _ := m.Headers["x-death"].([]any)
	if len(deaths) == 0 {
		return nil
	}
	death, _ := deaths[0].(amqp.Table)
	return death
}

func failureOf(m *amqp.Delivery) transport.Failure {
	f := transport.ParseFailure(func(name string) string { return text(m.Headers[name]) })
	if death := lastDeath(m); f.Reason == "" && death != nil {
		f.Reason, f.Queue = text(death["reason"]), text(death["queue"])
		f.Time, _ = death["time"].(time.Time)
		f.Attempts = transport.ParseHistory(text(m.Headers[transport.HeaderHistory])).Failures
	}
	return f
}

// checkFit refuses a message that could not be sent, or received once the
// broker has added room bytes to it.
func (q *queue) checkFit(m *amqp.Publishing, room int) error {
	size := 8 + 14 + 2 + 8 + fieldSize(m.Headers) // framing, content header, mode and priority, timestamp
	longest := 0
	for _, s := range []string{m.ContentType, m.ContentEncoding, m.CorrelationId, m.ReplyTo, m.MessageId, m.Type, m.AppId} {
		size += 1 + len(s)
		longest = max(longest, len(s))
	}
	for name := range m.Headers {
		longest = max(longest, len(name))
	}
	switch {
	case longest > maxName:
		return errors.New("an ID or a header's name is longer than 255 bytes")
	case len(m.Headers) > maxHeaders:
		return fmt.Errorf("the message has more than %d headers", maxHeaders)
	case q.frameSize > 0 && size+room > q.frameSize:
		return fmt.Errorf("the message's headers take %d bytes, and the broker's frame_max leaves room for %d", size, q.frameSize-room)
	}
	return nil
}

// fieldSize returns the encoded size of a header's value.
func fieldSize(value any) int {
	size := 5
	switch v := value.(type) {
	case nil:
		return 1
	case bool, int8, uint8:
		return 2
	case int16, uint16:
		return 3
	case amqp.Decimal:
		return 6
	case int64, float64, time.Time:
		return 9
	case string:
		size += len(v)
	case []byte:
		size += len(v)
	case []any:
		for _, item := range v {
			size += fieldSize(item)
		}
	case amqp.Table:
		for name, item := range v {
			size += 1 + len(name) + fieldSize(item)
		}
	}
	return size
}
