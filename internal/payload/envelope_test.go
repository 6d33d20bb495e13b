package payload

import (
	"bytes"
	"errors"
	"testing"

	"github.com/drover/drover/internal/testkit"
)

const (
	trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	event = `"specversion":"1.0","id":"e1","source":"/shop","type":"paid"`
)

type opened struct {
	name     string
	envelope Envelope
	body     string
	headers  headers

	id, kind, inner string
	selects         map[string]string
}

func samples() []opened {
	all := []opened{
		{
			"SNS", sns,
			`{"Type":"Notification","MessageId":"m1","TopicArn":"arn:t","Subject":"paid","Message":"{\"k\": \"\\u00e9\"}",
			  "MessageAttributes":{"traceparent":{"Type":"String","Value":"` + trace + `"},"a.b":{"Type":"Number","Value":"7"}}}`,
			headers{"traceparent": "the broker's", "only": "broker"},
			"m1", "paid", `{"k": "\u00e9"}`,
			map[string]string{"id": "m1", "type": "paid", "body.k": "é", "header.traceparent": trace, "header.a.b": "7", "header.TopicArn": "arn:t", "header.only": "broker", "header.Message": ""},
		},
		{"SNS text", sns, `{"Type":"Notification","MessageId":"m1","Subject":null,"Message":"a\nb"}`, nil, "m1", "", "a\nb", nil},
		{
			"EventBridge", eventBridge,
			`{"version":"0","id":"e1","detail-type":"Order Paid","source":"shop","resources":[],"detail":{ "k": 9007199254740993 }}`, nil,
			"e1", "Order Paid", `{ "k": 9007199254740993 }`,
			map[string]string{"id": "e1", "body.k": "9007199254740993", "body.id": "", "header.source": "shop", "header.detail": ""},
		},
		{
			"MassTransit", massTransit,
			"\uFEFF" + `{"messageId":"m1","correlationId":"c1","messageType":["urn:message:Shop:Paid","urn:message:Shop:IEvent"],
			  "message":{"k":1},"headers":{"MT-Activity-Id":"` + trace + `","tenant":3}}`,
			headers{"traceparent": "the broker's"},
			"m1", "urn:message:Shop:Paid", `{"k":1}`,
			map[string]string{"body.k": "1", "header.traceparent": trace, "header.tenant": "3", "header.correlationId": "c1"},
		},
		{"MassTransit without an ID", massTransit, `{"messageType":["t"],"message":{}}`, nil, "broker-id", "t", "{}", nil},
		{
			"structured", cloudEvents, `{` + event + `,"subject":null,"traceparent":"` + trace + `","tracestate":"a=b","data":{"k":1}}`, nil,
			"e1", "paid", `{"k":1}`,
			map[string]string{"id": "/shop e1", "body.k": "1", "header.traceparent": trace, "header.tracestate": "a=b", "header.subject": ""},
		},
		{"JSON string data", cloudEvents, `{` + event + `,"data":"{}"}`, nil, "e1", "paid", `"{}"`, map[string]string{"header.data": ""}},
		{"+json data", cloudEvents, `{` + event + `,"datacontenttype":"A/b+JSON; v=1","data":"x"}`, nil, "e1", "paid", `"x"`, nil},
		{"text data", cloudEvents, `{` + event + `,"datacontenttype":"text/xml","data":"<a b=\"c\"/>"}`, nil, "e1", "paid", `<a b="c"/>`, nil},
		{"base64 data", cloudEvents, `{` + event + `,"data":null,"data_base64":"eyJrIjoxfQ=="}`, nil, "e1", "paid", `{"k":1}`, map[string]string{"body.k": "1"}},
		{"no data", cloudEvents, `{` + event + `}`, nil, "e1", "paid", "", nil},
		{
			"structured, with headers too", cloudEvents, `{` + event + `,"data":1}`,
			headers{"content-type": "application/cloudevents+json; charset=utf-8", "ce-specversion": "1.0"}, "e1", "paid", "1", nil,
		},
	}
	for _, p := range []string{"cloudEvents_", "cloudEvents:", "ce-", "ce_"} {
		all = append(all, opened{
			"binary " + p, cloudEvents, "\x00\xff",
			headers{p + "specversion": "1.0", p + "id": "e1", p + "source": "/shop", p + "type": "paid", p + "traceparent": trace, "only": "broker"},
			"e1", "paid", "\x00\xff",
			map[string]string{"id": "/shop e1", "header.traceparent": trace, "header.only": "broker", "header." + p + "id": "e1"},
		})
	}
	return all
}

func TestOpen(t *testing.T) {
	for _, c := range samples() {
		t.Run(c.name, func(t *testing.T) {
			v, err := c.envelope.Open("broker-id", []byte(c.body), c.headers)
			if err != nil || v.ID != c.id || v.Type != c.kind || string(v.Body) != c.inner {
				t.Fatalf("got ID %q, Type %q, Body %q, %v", v.ID, v.Type, v.Body, err)
			}
			for text, want := range c.selects {
				if got, err := v.Select(selector(t, text)); got != want || (want == "") != errors.Is(err, ErrMissing) {
					t.Errorf("%s is %q, %v; want %q", text, got, err, want)
				}
			}
		})
	}
}

func TestOpenRefuses(t *testing.T) {
	refuses := func(e Envelope, body string, h headers, want string) {
		t.Helper()
		v, err := e.Open("broker-id", []byte(body), h)
		wantError(t, err, ErrMalformed, want)
		if v.ID != "broker-id" || string(v.Body) != body {
			t.Errorf("beside an error, got ID %q and another body", v.ID)
		}
	}
	for _, e := range []Envelope{sns, eventBridge, cloudEvents, massTransit} {
		refuses(e, "x"+secret, nil, e.String()+" envelope: malformed: not JSON")
		refuses(e, "["+secret+"]", nil, "not a JSON object")
		refuses(e, nested(10_000, `{"a":`, "}"), nil, "levels deep")
	}
	refuses(sns, `{"card":`+secret+`}`, nil, "raw message delivery")
	refuses(sns, `{"Type":"SubscriptionConfirmation","MessageId":"m","Message":"x"}`, nil, "not Notification")
	refuses(sns, `{"Type":"Notification","Message":"x"}`, nil, "no MessageId")
	refuses(sns, `{"Type":"Notification","MessageId":"m","Message":{}}`, nil, "no Message string")
	refuses(eventBridge, `{"id":"e","detail-type":"t"}`, nil, "no detail")
	refuses(eventBridge, `{"id":["`+secret+`"],"detail-type":"t","detail":{}}`, nil, "an array")
	refuses(eventBridge, `{"id":"e","detail-type":"t","detail":{},"detail":{"a":1}}`, nil, "twice")
	refuses(massTransit, `{"messageType":"`+secret+`","message":{}}`, nil, "no messageType")
	refuses(massTransit, `{"messageType":["t"],"message":null}`, nil, "no message")
	refuses(cloudEvents, `{"specversion":"`+secret+`"}`, nil, "not 1.x")
	refuses(cloudEvents, `{"specversion":"1.0","id":"e","type":"t"}`, nil, "no source")
	refuses(cloudEvents, `{`+event+`,"data":1,"data_base64":"AA=="}`, nil, "both")
	refuses(cloudEvents, `{`+event+`,"data_base64":"!`+secret+`"}`, nil, "not base64")
	refuses(cloudEvents, "x", headers{"ce-specversion": "1.0"}, "no ce-id")
}

// These keys are in idempotency records, so they must never change.
func TestCloudEventKeyVersion1(t *testing.T) {
	for want, pair := range map[string][2]string{
		"/shop 1": {"/shop", "1"}, "/till 1": {"/till", "1"}, "a b c": {"a", "b c"}, "a%20b c": {"a b", "c"},
	} {
		v, _ := cloudEvents.Open("", nil, headers{"ce_specversion": "1.0", "ce_type": "t", "ce_source": pair[0], "ce_id": pair[1]})
		if got, err := v.Select(Selector{}); got != want {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}

func TestParseEnvelope(t *testing.T) {
	for name, want := range map[string]Envelope{"": bare, "SNS": sns, "EventBridge": eventBridge, "cloudevents": cloudEvents, "MassTransit": massTransit} {
		if got, err := ParseEnvelope(name); got != want || err != nil {
			t.Errorf("%q parsed as %q, %v", name, got, err)
		}
	}
	_, err := ParseEnvelope("sqs")
	testkit.Mentions(t, err, "write sns")
}

func FuzzOpen(f *testing.F) {
	for _, c := range samples() {
		f.Add(uint8(c.envelope), []byte(c.body), "k")
	}
	f.Fuzz(func(t *testing.T, kind uint8, body []byte, name string) {
		original := bytes.Clone(body)
		v, err := Envelope(int(kind)%len(formats)).Open("id", body, nil)
		if err != nil && !errors.Is(err, ErrMalformed) || v.ID == "" {
			t.Fatalf("got ID %q, %v", v.ID, err)
		}
		v.Header(name)

		// The envelope's index must say what a scan of the inner body says.
		s, fresh := Selector{fromBody, name}, View{Body: v.Body}
		got, _ := v.Select(s)
		if want, _ := fresh.Select(s); got != want {
			t.Fatalf("selected %q, want %q", got, want)
		}
		if !bytes.Equal(body, original) {
			t.Fatal("the body was changed")
		}
	})
}
