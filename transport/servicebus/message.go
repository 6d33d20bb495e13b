package servicebus

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"maps"
	"reflect"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/drover/drover/transport"
)

const (
	annotationSchedule  = "x-opt-scheduled-enqueue-time"
	annotationPartition = "x-opt-partition-key"

	propertyReason      = "DeadLetterReason"
	propertyDescription = "DeadLetterErrorDescription"

	// maxProperties is Azure's 64 KB for all of a message's properties, less
	// room for the broker's own.
	maxProperties = 62 << 10
	// maxReason is the most that Azure takes for a dead letter's reason or description.
	maxReason = 4096
)

func firstID(m *azservicebus.ReceivedMessage) string {
	if id, ok := m.ApplicationProperties[transport.HeaderID]; ok {
		return text(id)
	}
	if p := m.RawAMQPMessage.Properties; p != nil {
		return text(p.MessageID) // the SDK's own field is empty unless this is a string
	}
	return ""
}

// body returns the payload from whichever sections hold it.
func body(m *azservicebus.ReceivedMessage) ([]byte, error) {
	sections := m.RawAMQPMessage.Body
	value := sections.Value
	switch {
	case len(sections.Data) == 1:
		return sections.Data[0], nil
	case len(sections.Data) > 1:
		return bytes.Join(sections.Data, nil), nil
	case len(sections.Sequence) == 1 && len(sections.Sequence[0]) == 1:
		value = sections.Sequence[0][0]
	case len(sections.Sequence) > 0:
		value = sections.Sequence
	}
	switch value := value.(type) {
	case nil:
		return nil, nil
	case []byte:
		return value, nil
	case string:
		return []byte(value), nil
	}
	return nil, fmt.Errorf("the body is an AMQP %T, which is neither bytes nor text", value)
}

// header returns an application property, or else the system property of that name.
func header(m *azservicebus.ReceivedMessage, name string) string {
	if value, ok := m.ApplicationProperties[name]; ok {
		return text(value)
	}
	p := m.RawAMQPMessage.Properties
	if p == nil {
		return ""
	}
	switch name {
	case "content-type":
		return text(p.ContentType)
	case "content-encoding":
		return text(p.ContentEncoding)
	case "correlation-id":
		return text(p.CorrelationID)
	case "subject":
		return text(p.Subject)
	case "reply-to":
		return text(p.ReplyTo)
	}
	return ""
}

func text(value any) string {
	switch value := value.(type) {
	case nil:
		return ""
	case string:
		return value
	case *string:
		if value == nil {
			return ""
		}
		return *value
	case []byte:
		return string(value)
	case time.Time:
		return value.UTC().Format(time.RFC3339Nano)
	}
	return fmt.Sprint(value)
}

// outgoing starts a message that is known by id. Its MessageID is new, because
// duplicate detection drops a repeated one and reports success.
func outgoing(id string) *azservicebus.AMQPAnnotatedMessage {
	return &azservicebus.AMQPAnnotatedMessage{
		Properties:            &azservicebus.AMQPAnnotatedMessageProperties{MessageID: rand.Text()},
		ApplicationProperties: map[string]any{transport.HeaderID: id},
		MessageAnnotations:    map[any]any{},
	}
}

// duplicate copies what the producer wrote, in its own types and sections. It
// leaves out the time to live, which could delete the copy unseen.
func duplicate(m *azservicebus.ReceivedMessage) *azservicebus.AMQPAnnotatedMessage {
	in, out := m.RawAMQPMessage, outgoing(firstID(m))
	out.Body, out.Footer = in.Body, in.Footer
	if in.Header != nil {
		out.Header = &azservicebus.AMQPAnnotatedMessageHeader{Durable: in.Header.Durable, Priority: in.Header.Priority}
	}
	if in.Properties != nil {
		properties := *in.Properties
		properties.MessageID, properties.AbsoluteExpiryTime = out.Properties.MessageID, nil
		out.Properties = &properties
	}
	maps.Copy(out.ApplicationProperties, in.ApplicationProperties)
	for key, value := range in.MessageAnnotations {
		if name := text(key); name == annotationPartition || !strings.HasPrefix(name, "x-opt-") {
			out.MessageAnnotations[key] = value
		}
	}
	return out
}

// isNote says that Drover or the broker wrote a property, not the producer.
func isNote(name string) bool {
	return strings.HasPrefix(name, transport.HeaderPrefix) || name == propertyReason || name == propertyDescription
}

// room returns about how many more bytes of properties a message can take.
func room(m *azservicebus.ReceivedMessage) int {
	left := maxProperties
	for name, value := range m.ApplicationProperties {
		left -= propertySize(name, text(value))
	}
	return left
}

func propertySize(name, value string) int {
	const framing = 10
	return len(name) + len(value) + framing
}

// fitting returns notes as properties, or nil if the message has no room for them.
func fitting(m *azservicebus.ReceivedMessage, notes map[string]string) map[string]any {
	properties, left := make(map[string]any, len(notes)), room(m)
	for name, value := range notes {
		properties[name] = value
		left -= propertySize(name, value)
	}
	if left < 0 {
		return nil
	}
	return properties
}

func deadLetterOptions(m *azservicebus.ReceivedMessage, f transport.Failure) *azservicebus.DeadLetterOptions {
	const others = 1024 // the notes besides the error, which is written twice
	f.Reason = clip(f.Reason, maxReason)
	f.Error = clip(f.Error, min(maxReason, max(room(m)-others, 0)/2))
	return &azservicebus.DeadLetterOptions{Reason: &f.Reason, ErrorDescription: &f.Error, PropertiesToModify: fitting(m, f.Headers())}
}

func clip(s string, size int) string {
	return strings.ToValidUTF8(s[:min(len(s), size)], "")
}

func notedFailure(m *azservicebus.ReceivedMessage) transport.Failure {
	return transport.ParseFailure(func(name string) string { return header(m, name) })
}

// plain returns what the producer wrote, as bytes and text. A body with no
// such form is left out.
func plain(m *azservicebus.ReceivedMessage) transport.Message {
	payload, _ := body(m)
	out := transport.Message{ID: firstID(m), Body: bytes.Clone(payload), Headers: map[string]string{}, Group: text(m.SessionID)}
	for name, value := range m.ApplicationProperties {
		if !isNote(name) {
			out.Headers[name] = text(value)
		}
	}
	return out
}

// detached returns a deep copy without the lock token or the SDK's hidden
// link, either of which could settle the message.
func detached(m *azservicebus.ReceivedMessage) *azservicebus.ReceivedMessage {
	clone := deepCopy(reflect.ValueOf(m)).Interface().(*azservicebus.ReceivedMessage)
	clone.LockToken = [16]byte{}
	clone.RawAMQPMessage.DeliveryTag, clone.RawAMQPMessage.DeliveryAnnotations = nil, nil
	delete(clone.RawAMQPMessage.MessageAnnotations, "x-opt-lock-token")
	return clone
}

// deepCopy copies all that can be reached from v through exported fields.
func deepCopy(v reflect.Value) reflect.Value {
	if v.IsZero() {
		return v
	}
	switch value := v.Interface().(type) {
	case time.Time:
		return v
	case []byte:
		return reflect.ValueOf(bytes.Clone(value))
	}
	out := reflect.New(v.Type()).Elem()
	switch v.Kind() {
	case reflect.Interface:
		out.Set(deepCopy(v.Elem()))
	case reflect.Pointer:
		out.Set(reflect.New(v.Type().Elem()))
		out.Elem().Set(deepCopy(v.Elem()))
	case reflect.Slice:
		out.Set(reflect.MakeSlice(v.Type(), v.Len(), v.Len()))
		for i := range v.Len() {
			out.Index(i).Set(deepCopy(v.Index(i)))
		}
	case reflect.Map:
		out.Set(reflect.MakeMap(v.Type()))
		for key, value := range v.Seq2() {
			out.SetMapIndex(key, deepCopy(value))
		}
	case reflect.Struct:
		for i := range v.NumField() {
			if out.Field(i).CanSet() {
				out.Field(i).Set(deepCopy(v.Field(i)))
			}
		}
	default:
		return v
	}
	return out
}
