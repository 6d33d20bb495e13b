package payload

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"strings"
)

func openSNS(o *opening) {
	o.scanOuter()
	o.require(o.optional("Type") == "Notification", "its Type is not Notification; with raw message delivery, set no envelope")
	o.ID = o.required("MessageId")
	o.Type = o.optional("Subject")
	o.unquote("Message")
}

func snsAttribute(w wrapping, name string) string {
	if text := w.field("MessageAttributes", name, "Value"); text != "" || name == "Message" {
		return text
	}
	return w.field(name)
}

func openEventBridge(o *opening) {
	o.scanOuter()
	o.ID = o.required("id")
	o.Type = o.required("detail-type")
	o.embed(o.member("detail"))
	o.require(o.inner.kind() != 'n', "it has no detail")
}

func eventBridgeAttribute(w wrapping, name string) string { return w.field(name) }

func openMassTransit(o *opening) {
	o.scanOuter()
	o.ID = cmp.Or(o.optional("messageId"), o.ID)
	// The message's own type comes first, then those it inherits.
	var types []string
	err := json.Unmarshal(o.member("messageType").raw(), &types)
	o.require(err == nil && len(types) > 0, "it has no messageType list; with the raw JSON serializer, set no envelope")
	o.Type = cmp.Or(types...)
	o.embed(o.member("message"))
	o.require(o.inner.kind() != 'n', "it has no message")
}

func massTransitAttribute(w wrapping, name string) string {
	text := cmp.Or(w.field("headers", name), w.field(name))
	if text == "" && name == "traceparent" {
		return w.field("headers", "MT-Activity-Id")
	}
	return text
}

// The header prefixes of a binary CloudEvent: AMQP's two, HTTP's and Kafka's.
var cloudEventPrefixes = []string{"cloudEvents_", "cloudEvents:", "ce-", "ce_"}

func openCloudEvent(o *opening) {
	if o.prefix = binaryPrefix(o.wrapping()); o.prefix == "" {
		o.scanOuter()
		openCloudEventData(o)
	}
	o.require(strings.HasPrefix(o.required("specversion"), "1."), "its specversion is not 1.x")
	o.ID = o.required("id")
	o.Type = o.required("type")
	o.required("source")
}

// binaryPrefix returns "" for a structured event, which may repeat its
// attributes as headers but then says what it is in its content type.
func binaryPrefix(w wrapping) string {
	if strings.HasPrefix(mediaType(w.header("content-type")), "application/cloudevents") {
		return ""
	}
	for _, prefix := range cloudEventPrefixes {
		if w.header(prefix+"specversion") != "" {
			return prefix
		}
	}
	return ""
}

func openCloudEventData(o *opening) {
	data := o.member("data")
	media := mediaType(o.optional("datacontenttype"))
	isJSON := media == "" || strings.HasSuffix(media, "/json") || strings.HasSuffix(media, "+json")
	switch {
	case o.member("data_base64").kind() != 'n':
		o.require(data.kind() == 'n', "it has both data and data_base64")
		if o.unquote("data_base64"); o.err == nil {
			var err error
			o.Body, err = base64.RawStdEncoding.AppendDecode(nil, bytes.TrimRight(o.Body, "=\r\n"))
			o.require(err == nil, "its data_base64 is not base64")
		}
	case data.kind() == '"' && !isJSON:
		o.unquote("data")
	default:
		o.embed(data)
	}
}

func cloudEventAttribute(w wrapping, name string) string {
	switch {
	case w.prefix != "":
		return w.header(w.prefix + name)
	case name == "data", name == "data_base64":
		return ""
	}
	return w.field(name)
}

func mediaType(contentType string) string {
	media, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(media))
}
