package sqs_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver"
	"github.com/drover/drover/internal/testserver/sqsserver"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/sqs"
)

func TestBadURLsAreRefusedWithoutBeingQuoted(t *testing.T) {
	for url, cause := range map[string]string{
		"sqs://":                                                "no region",
		"sqs://key:hunter2%zz@us-east-1":                        "no region",
		"sqs://key:hunter2@us-east-1":                           "credentials",
		"sqs://us-east-1/hunter2":                               "path",
		"sqs://us-east-1?secret=hunter2":                        "one parameter",
		"sqs://us-east-1?endpoint=hunter2":                      "http or https",
		"sqs://us-east-1?endpoint=http://key:hunter2@127.0.0.1": "without credentials",
	} {
		_, err := transport.FromURL(url)
		if testkit.Mentions(t, err, cause); strings.Contains(err.Error(), "hunter2") {
			t.Errorf("error %q quotes the URL", err)
		}
	}
}

func TestInfoIsTheSameByNameAndByURL(t *testing.T) {
	t.Parallel()
	remote := newQueue(t, sqsserver.Spec{MaxReceiveCount: 7})
	for _, queue := range []string{remote.Name, remote.URL, "https://sqs.us-east-1.amazonaws.com/000000000000/" + remote.Name} {
		info := must(tryOpen(t, transport.Options{Queue: queue}))(t).Info()
		// The identity is a stored format.
		if info.Identity != "sqs:us-east-1:000000000000:"+remote.Name || info.Name != remote.Name || info.System != "aws.sqs" ||
			"http://"+info.Address != sqsserver.Shared(t).Endpoint() || info.ReceiveLimit != 7 || len(info.Warnings) > 0 {
			t.Errorf("%s: %+v", queue, info)
		}
	}
}

func TestSetupMistakesNameTheirRemedy(t *testing.T) {
	t.Parallel()
	remote := newQueue(t, sqsserver.Spec{})
	for _, c := range []struct {
		opts   transport.Options
		deny   sqsserver.Action
		remedy string
	}{
		{opts: transport.Options{Queue: "absent"}, remedy: "create: true"},
		{opts: transport.Options{Queue: "absent", Create: true, Passive: true}, remedy: "does not exist"},
		{opts: transport.Options{Queue: "absent"}, remedy: "allow sqs:GetQueueUrl"},
		{opts: transport.Options{Queue: strings.Repeat("q", 77), Create: true}, remedy: "set dead_letter"},
		{opts: transport.Options{Queue: "two words"}, remedy: "letters, digits"},
		{opts: transport.Options{Queue: "https://sqs.eu-west-1.amazonaws.com/1/q"}, remedy: "use sqs://eu-west-1"},
		{opts: transport.Options{Queue: remote.Name, Exclusive: true}, remedy: "use a FIFO queue and drop order.key, or set `order.scope: process`"},
		{opts: transport.Options{Queue: remote.Name, DeadLetter: "absent"}, remedy: `"absent" does not exist`},
		{opts: transport.Options{Queue: remote.Name, DeadLetter: remote.URL}, remedy: "its own dead-letter queue"},
		{opts: transport.Options{Queue: remote.Name}, deny: sqsserver.GetURL, remedy: "give the queue's URL"},
		{opts: transport.Options{Queue: remote.Name}, deny: sqsserver.Delete, remedy: "allow sqs:DeleteMessage"},
		{opts: transport.Options{Queue: remote.Name}, deny: sqsserver.ChangeVisibility, remedy: "allow sqs:ChangeMessageVisibility"},
	} {
		remote.Deny(c.deny)
		_, err := tryOpen(t, c.opts)
		testkit.Wraps(t, err, transport.ErrSetup, c.remedy)
	}
	remote.Deny(sqsserver.Receive)
	_, err := open(t, remote).Receive(t.Context(), 1)
	testkit.Wraps(t, err, transport.ErrSetup, "allow sqs:ReceiveMessage")
}

func TestNoCredentialsIsASetupMistake(t *testing.T) {
	t.Parallel()
	options := sqsserver.Shared(t).Client().Options()
	options.Credentials = ec2rolecreds.New(func(o *ec2rolecreds.Options) {
		o.Client = imds.New(imds.Options{ClientEnableState: imds.ClientDisabled, Endpoint: *options.BaseEndpoint})
	})
	_, err := sqs.New(awssqs.New(options)).Open(t.Context(), transport.Options{Queue: "any"})
	testkit.Wraps(t, err, transport.ErrSetup, "no AWS credentials")
}

// failingRole answers every request for credentials with an HTTP status.
type failingRole int

func (status failingRole) GetMetadata(context.Context, *imds.GetMetadataInput, ...func(*imds.Options)) (*imds.GetMetadataOutput, error) {
	response := &smithyhttp.Response{Response: &http.Response{StatusCode: int(status)}}
	return nil, &smithyhttp.ResponseError{Response: response, Err: errors.New("no credentials")}
}

func TestABusyCredentialSourceIsAnOutage(t *testing.T) {
	t.Parallel()
	for status, setup := range map[failingRole]bool{404: true, 429: false, 503: false} {
		options := sqsserver.Shared(t).Client().Options()
		options.Credentials = ec2rolecreds.New(func(o *ec2rolecreds.Options) { o.Client = status })
		_, err := sqs.New(awssqs.New(options)).Open(t.Context(), transport.Options{Queue: "any"})
		if err == nil || errors.Is(err, transport.ErrSetup) != setup {
			t.Errorf("HTTP %d gave %v", status, err)
		}
	}
}

func TestAnOutageAtOpenIsNoSetupMistake(t *testing.T) {
	t.Parallel()
	remote := newQueue(t, sqsserver.Spec{})
	remote.Inject(sqsserver.Fault{Kind: sqsserver.ServerError})
	if _, err := tryOpen(t, transport.Options{Queue: remote.URL}); err == nil || errors.Is(err, transport.ErrSetup) {
		t.Fatalf("got %v, want an outage", err)
	}
}

func TestCreateMakesAQueueAndItsDeadLetterQueue(t *testing.T) {
	t.Parallel()
	for _, suffix := range []string{"", ".fifo"} {
		name := testserver.Name()
		q := must(tryOpen(t, transport.Options{Queue: name + suffix, Create: true}))(t)
		if info := q.Info(); info.Grouped != (suffix != "") || info.ReceiveLimit != 100 || len(info.Warnings) > 0 {
			t.Errorf("%+v", info)
		}
		testkit.Must(t, q.Send(t.Context(), transport.Message{ID: "a", Body: []byte("x"), Group: "g"}))
		testkit.Must(t, receive(t, q, 1)[0].DeadLetter(t.Context(), failure))
		// The name is a stored format.
		if d := receive(t, must(tryOpen(t, transport.Options{Queue: name + "-dlq" + suffix}))(t), 1)[0]; d.ID != "a" {
			t.Errorf("the dead letter is %q", d.ID)
		}
	}
}

func TestUnsafeSetupsAreWarnedOf(t *testing.T) {
	t.Parallel()
	bare := newQueue(t, sqsserver.Spec{NoDeadLetter: true})
	wantWarning(t, open(t, bare), "no dead-letter queue")

	orphan := newQueue(t, sqsserver.Spec{})
	orphan.DeadLetter.Delete()
	wantWarning(t, open(t, orphan), "no dead-letter queue")

	brief := newQueue(t, sqsserver.Spec{})
	set(t, brief.DeadLetter, "MessageRetentionPeriod", "345600")
	wantWarning(t, open(t, brief), "MessageRetentionPeriod")

	small := newQueue(t, sqsserver.Spec{})
	set(t, small.DeadLetter, "MaximumMessageSize", "1024")
	wantWarning(t, open(t, small), "MaximumMessageSize")
}

func TestConsumeRightsAreEnough(t *testing.T) {
	t.Parallel()
	for right, narrow := range map[string]func(*sqsserver.Queue){
		"sqs:GetQueueAttributes": (*sqsserver.Queue).ConsumeOnly,
		"sqs:SendMessage":        func(q *sqsserver.Queue) { q.DeadLetter.Deny(sqsserver.Send, sqsserver.GetAttributes) },
	} {
		remote := newQueue(t, sqsserver.Spec{Lease: 20 * time.Second, FIFO: true})
		fill(t, remote, 1, 1)
		narrow(remote)
		q := open(t, remote)
		wantWarning(t, q, right)

		d := receive(t, q, 1)[0]
		if believed, truth := time.Until(d.Expires), remote.Hidden()[0]; believed > truth+time.Second || believed < truth-5*time.Second {
			t.Errorf("the lease is thought to last %v, but lasts %v", believed, truth)
		}
		if depth := must(q.Depth(t.Context()))(t); depth.Dead != transport.Unknown || d.Group != "g0" {
			t.Errorf("depth %+v, group %q", depth, d.Group)
		}
		testkit.Wraps(t, d.DeadLetter(t.Context(), failure), errors.ErrUnsupported)
		testkit.Wraps(t, q.Sweep(t.Context(), transport.Sweep{}), errors.ErrUnsupported)
		wantCount(t, remote, 1)
		testkit.Must(t, d.Ack(t.Context()))
		wantCount(t, remote, 0)
	}
}

func wantWarning(t *testing.T, q transport.Queue, words string) {
	t.Helper()
	if got := q.Info().Warnings; len(got) != 1 || !strings.Contains(got[0], words) {
		t.Errorf("got warnings %q, want one about %q", got, words)
	}
}

func set(t *testing.T, remote *sqsserver.Queue, name, value string) {
	t.Helper()
	must(sqsserver.Shared(t).Client().SetQueueAttributes(t.Context(),
		&awssqs.SetQueueAttributesInput{QueueUrl: &remote.URL, Attributes: map[string]string{name: value}}))(t)
}
