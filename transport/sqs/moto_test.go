package sqs_test

import (
	"errors"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver"
	"github.com/drover/drover/internal/testserver/sqsserver"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/transporttest"
)

// moto is a second reading of SQS. Unlike fauxqs, it keeps the trace header of a single send.
func TestMoto(t *testing.T) {
	t.Parallel()
	server, err := sqsserver.StartMoto()
	testserver.Require(t, "moto", err)
	defer server.Stop()

	t.Run("standard", func(t *testing.T) { transporttest.Run(t, target(server.Client(), false)) })

	t.Run("fifo", func(t *testing.T) {
		const trace = "Root=1-5759e988-bd862e3fe1be46a994272793"
		remote := server.TestQueue(t, sqsserver.Spec{FIFO: true})
		must(server.Client().SendMessage(t.Context(), &awssqs.SendMessageInput{
			QueueUrl: &remote.URL, MessageBody: aws.String("🐑"), MessageGroupId: aws.String("g0"), MessageDeduplicationId: aws.String("1"),
			MessageSystemAttributes: map[string]types.MessageSystemAttributeValue{
				"AWSTraceHeader": {DataType: aws.String("String"), StringValue: aws.String(trace)},
			},
		}))(t)
		fill(t, remote, 2, 1)
		var sent spy[awssqs.SendMessageBatchInput]
		q := must(sent.on(server.Client()).Open(t.Context(), transport.Options{Queue: remote.Name}))(t).(fullQueue)
		defer q.Close(t.Context())

		held := must(q.Receive(t.Context(), 10))(t)
		if len(held) != 3 || idsOf(held[1:]) != "m0 m1 " {
			t.Fatalf("one receive gave %s", idsOf(held))
		}
		testkit.Must(t, held[0].DeadLetter(t.Context(), failure))
		if got := aws.ToString(sent.last.Entries[0].MessageSystemAttributes["AWSTraceHeader"].StringValue); got != trace || held[0].Header("AWSTraceHeader") != trace {
			t.Errorf("received the trace header %q, and sent %q", held[0].Header("AWSTraceHeader"), got)
		}
		testkit.Must(t, errors.Join(together(held[1:], ack)...))
		sweepAll(t, q, transport.Redrive)

		d := receive(t, q, 1)[0]
		if d.ID != held[0].ID || d.Group != "g0" || string(d.Body) != "🐑" {
			t.Errorf("came back as %+v", d)
		}
		testkit.Must(t, d.Retry(t.Context(), 13*time.Hour, transport.History{}))
	})
}
