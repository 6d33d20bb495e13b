package sqs

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/drover/drover/transport"
)

// headerNote holds a [note]. It is a stored format: see docs/sqs.md.
const headerNote = transport.HeaderPrefix + "failure"

// note is all that Drover writes on a dead letter. It takes one attribute,
// because a message has only ten.
type note struct {
	ID string `json:"id"`
	// Source tells whose letter it is, where queues share a dead-letter queue.
	Source string `json:"source"`
	transport.Failure
}

// noteOn returns the zero note if the message has none that can be read.
func noteOn(m *types.Message) (n note) {
	if attribute, ok := m.MessageAttributes[headerNote]; ok && json.Unmarshal([]byte(text(attribute)), &n) != nil {
		return note{}
	}
	return n
}

// encode returns n in at most room bytes, or "" if cutting its error is not enough.
func (n note) encode(room int) string {
	for {
		encoded, err := json.Marshal(n)
		if err != nil {
			return ""
		}
		// JSON escapes every character that SQS forbids but these.
		escaped := strings.NewReplacer("\uFFFE", `\ufffe`, "\uFFFF", `\uffff`).Replace(string(encoded))
		if len(escaped) <= room {
			return escaped
		}
		if n.Error == "" {
			return ""
		}
		n.Error = strings.ToValidUTF8(n.Error[:len(n.Error)*3/4], "")
	}
}

// firstID returns the ID that the message had before any copy was made.
func firstID(m *types.Message) string {
	return cmp.Or(text(m.MessageAttributes[transport.HeaderID]), noteOn(m).ID, aws.ToString(m.MessageId))
}

func system(m *types.Message, name types.MessageSystemAttributeName) string {
	return m.Attributes[string(name)]
}

func groupOf(m *types.Message) string {
	return system(m, types.MessageSystemAttributeNameMessageGroupId)
}

func sentAt(m *types.Message) time.Time {
	ms, err := strconv.ParseInt(system(m, types.MessageSystemAttributeNameSentTimestamp), 10, 64)
	if err != nil {
		return time.Time{}
	}
	return time.UnixMilli(ms)
}

func text(attribute types.MessageAttributeValue) string {
	if attribute.StringValue != nil {
		return *attribute.StringValue
	}
	return string(attribute.BinaryValue)
}

// clone copies m deeply, but for its receipt handle.
func clone(m *types.Message) *types.Message {
	copied := &types.Message{
		MessageId:              cloneString(m.MessageId),
		Body:                   cloneString(m.Body),
		MD5OfBody:              cloneString(m.MD5OfBody),
		MD5OfMessageAttributes: cloneString(m.MD5OfMessageAttributes),
		Attributes:             maps.Clone(m.Attributes),
		MessageAttributes:      maps.Clone(m.MessageAttributes),
	}
	for name, a := range copied.MessageAttributes {
		copied.MessageAttributes[name] = types.MessageAttributeValue{
			DataType: cloneString(a.DataType), StringValue: cloneString(a.StringValue), BinaryValue: bytes.Clone(a.BinaryValue),
		}
	}
	return copied
}

func cloneString(s *string) *string {
	if s == nil {
		return nil
	}
	return new(*s)
}
