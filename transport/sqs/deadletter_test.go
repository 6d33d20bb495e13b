package sqs_test

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver/sqsserver"
	"github.com/drover/drover/transport"
)

var failure = transport.Failure{
	Reason: "exhausted", Error: "card declined", Attempts: 5, Queue: "payments", Time: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC),
}

func TestTheNoteIsVersion1(t *testing.T) {
	t.Parallel()
	remote, q, held := hold(t, sqsserver.Spec{}, 1)
	if id := held[0].Header("drover-id"); id != "m0" {
		t.Errorf("drover-id is %q", id)
	}
	testkit.Must(t, held[0].DeadLetter(t.Context(), failure))

	want := `{"id":"m0","source":"` + remote.Name + `","reason":"exhausted","error":"card declined","attempts":5,` +
		`"queue":"payments","time":"2026-01-02T03:04:05Z"}`
	d := receive(t, open(t, remote.DeadLetter), 1)[0]
	if got := d.Header("drover-failure"); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	testkit.Must(t, d.Release(t.Context(), transport.History{}))
	if got := sweepAll(t, q, transport.Keep); len(got) != 1 || got[0].Failure != failure || got[0].ID != "m0" {
		t.Errorf("read back %+v", got)
	}
}

func TestTheOriginalSurvivesHoweverLittleRoomThereIs(t *testing.T) {
	t.Parallel()
	long := failure
	long.Error = strings.Repeat("\x00\uffff🐑", 256)
	for name, c := range map[string]struct {
		attributes, body int
		added            string
	}{
		"nine attributes":  {9, 10, "drover-failure"},
		"ten attributes":   {10, 10, ""},
		"room for a note":  {0, 1<<20 - 400, "drover-failure"},
		"room for the ID":  {0, 1<<20 - 60, "drover-id"},
		"room for nothing": {0, 1 << 20, ""},
	} {
		t.Run(name, func(t *testing.T) {
			remote := newQueue(t, sqsserver.Spec{})
			body, attributes := "🐑"+strings.Repeat("x", c.body-4), typedAttributes(c.attributes)
			must(sqsserver.Shared(t).Client().SendMessage(t.Context(),
				&awssqs.SendMessageInput{QueueUrl: &remote.URL, MessageBody: &body, MessageAttributes: attributes}))(t)
			original := receive(t, open(t, remote), 1)[0]
			testkit.Must(t, original.DeadLetter(t.Context(), long))
			wantCount(t, remote, 0)

			letter := receive(t, open(t, remote.DeadLetter), 1)[0]
			got := letter.Native().(*types.Message).MessageAttributes
			if c.added != "" && (letter.Header(c.added) == "" || letter.ID != original.ID) {
				t.Errorf("%s is %q, and the ID %q", c.added, letter.Header(c.added), letter.ID)
			}
			delete(got, c.added)
			if string(letter.Body) != body || len(got) != len(attributes) || len(got) > 0 && !reflect.DeepEqual(got, attributes) {
				t.Errorf("got %d bytes and %v", len(letter.Body), got)
			}
		})
	}
}

func typedAttributes(n int) map[string]types.MessageAttributeValue {
	kinds := []types.MessageAttributeValue{
		{DataType: aws.String("Binary.gzip"), BinaryValue: []byte{0, 0xff}},
		{DataType: aws.String("Number"), StringValue: aws.String("12345678901234567890")},
		{DataType: aws.String("String"), StringValue: aws.String("text")},
	}
	attributes := map[string]types.MessageAttributeValue{}
	for i := range n {
		attributes[fmt.Sprint("a", i)] = kinds[i%len(kinds)]
	}
	return attributes
}

func TestADeadLetterFitsASizeLimitThatWasNotKnown(t *testing.T) {
	t.Parallel()
	remote := newQueue(t, sqsserver.Spec{})
	q := open(t, remote)
	set(t, remote.DeadLetter, "MaximumMessageSize", "1024")
	testkit.Must(t, remote.Send(transport.Message{Body: bytes.Repeat([]byte("x"), 1024)}))
	testkit.Must(t, receive(t, q, 1)[0].DeadLetter(t.Context(), failure))
	wantCount(t, remote.DeadLetter, 1)

	testkit.Must(t, remote.Send(transport.Message{Body: bytes.Repeat([]byte("x"), 1025)}))
	testkit.Wraps(t, receive(t, q, 1)[0].DeadLetter(t.Context(), failure), errors.ErrUnsupported)
	wantCount(t, remote, 1)
}

func TestTheOriginalStaysUntilItsCopyIsConfirmed(t *testing.T) {
	t.Parallel()
	remote, _, held := hold(t, sqsserver.Spec{}, 2)
	remote.DeadLetter.Inject(sqsserver.Fault{Kind: sqsserver.FailEntry, Times: 1})
	testkit.Mentions(t, held[0].DeadLetter(t.Context(), failure), remote.DeadLetter.Name)
	wantCount(t, remote, 2)

	remote.Inject(sqsserver.Fault{Kind: sqsserver.FailEntry, Action: sqsserver.Delete, Times: 1})
	testkit.Mentions(t, held[0].DeadLetter(t.Context(), failure))
	testkit.Must(t, held[0].DeadLetter(t.Context(), failure))
	wantCount(t, remote.DeadLetter, 1)

	remote.DeadLetter.Delete()
	testkit.Wraps(t, held[1].DeadLetter(t.Context(), failure), errors.ErrUnsupported, remote.DeadLetter.Name)
	wantCount(t, remote, 1)
}

func TestAStandardQueueCanDeadLetterToAFIFOOne(t *testing.T) {
	t.Parallel()
	remote, dead := newQueue(t, sqsserver.Spec{}), newQueue(t, sqsserver.Spec{FIFO: true})
	fill(t, remote, 1, 1)
	q := must(tryOpen(t, transport.Options{Queue: remote.Name, DeadLetter: dead.Name}))(t)
	testkit.Must(t, receive(t, q, 1)[0].DeadLetter(t.Context(), failure))
	wantCount(t, dead, 1)
}

func TestSendSplitsBatchesBySize(t *testing.T) {
	t.Parallel()
	remote := newQueue(t, sqsserver.Spec{})
	q := open(t, remote)
	remote.ResetStats()
	messages := make([]transport.Message, 14)
	for i := range messages {
		messages[i].Body = []byte("small")
	}
	messages[0].Body = bytes.Repeat([]byte("x"), 600<<10)
	messages[1].Body = messages[0].Body
	testkit.Must(t, q.Send(t.Context(), messages...))
	wantCount(t, remote, len(messages))
	if n := remote.Stats().Total(); n != 3 {
		t.Errorf("it took %d requests", n)
	}
}

func TestSendRefusesWhatSQSCannotCarry(t *testing.T) {
	t.Parallel()
	remote := newQueue(t, sqsserver.Spec{FIFO: true})
	q := open(t, remote)
	ten := map[string]string{}
	for name := range typedAttributes(10) {
		ten[name] = "x"
	}
	good := transport.Message{Body: []byte("x"), Group: "g"}
	for cause, bad := range map[string]transport.Message{
		"UTF-8":          {Body: []byte{0xff}, Group: "g"},
		"not empty":      {Group: "g"},
		"limit of":       {Body: bytes.Repeat([]byte("x"), 1<<20+1), Group: "g"},
		"needs a group":  {Body: good.Body},
		`header "empty"`: {Body: good.Body, Group: "g", Headers: map[string]string{"empty": ""}},
		"10 headers":     {Body: good.Body, Group: "g", Headers: ten, ID: "a"},
	} {
		testkit.Mentions(t, q.Send(t.Context(), good, bad), "message 2", cause)
	}
	wantCount(t, remote, 0)
}
