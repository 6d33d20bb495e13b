package sqsserver_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/smithy-go"

	"github.com/drover/drover/internal/testserver/sqsserver"
	"github.com/drover/drover/transport"
)

func TestMain(m *testing.M) {
	code := m.Run()
	sqsserver.StopShared()
	os.Exit(code)
}

// The adapter's tests of these limits mean nothing unless the proxy enforces them.
func TestLimitsAreEnforced(t *testing.T) {
	server := sqsserver.Shared(t)
	q, client, ctx := server.TestQueue(t, sqsserver.Spec{}), server.Client(), t.Context()
	want := func(code string) func(any, error) {
		return func(_ any, err error) {
			t.Helper()
			if refusal, ok := errors.AsType[smithy.APIError](err); !ok || !strings.HasSuffix(refusal.ErrorCode(), code) {
				t.Errorf("got %v, want %s", err, code)
			}
		}
	}
	eleven := map[string]types.MessageAttributeValue{}
	for i := range 11 {
		eleven[fmt.Sprint("a", i)] = types.MessageAttributeValue{DataType: aws.String("String"), StringValue: aws.String("x")}
	}
	want("InvalidParameterValue")(client.SendMessage(ctx, &sqs.SendMessageInput{QueueUrl: &q.URL, MessageBody: aws.String("x"), MessageAttributes: eleven}))
	want("InvalidMessageContents")(client.SendMessage(ctx, &sqs.SendMessageInput{QueueUrl: &q.URL, MessageBody: aws.String("\uffff")}))
	want("ReceiptHandleIsInvalid")(client.DeleteMessage(ctx, &sqs.DeleteMessageInput{QueueUrl: &q.URL, ReceiptHandle: aws.String("bogus")}))

	if err := q.Send(transport.Message{Body: []byte("x")}); err != nil {
		t.Fatal(err)
	}
	out, err := client.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{QueueUrl: &q.URL})
	if err != nil {
		t.Fatal(err)
	}
	handle := out.Messages[0].ReceiptHandle
	twice := types.DeleteMessageBatchRequestEntry{Id: aws.String("a"), ReceiptHandle: handle}
	want("BatchEntryIdsNotDistinct")(client.DeleteMessageBatch(ctx, &sqs.DeleteMessageBatchInput{QueueUrl: &q.URL, Entries: []types.DeleteMessageBatchRequestEntry{twice, twice}}))
	change := &sqs.ChangeMessageVisibilityInput{QueueUrl: &q.URL, ReceiptHandle: handle, VisibilityTimeout: 43200}
	want("InvalidParameterValue")(client.ChangeMessageVisibility(ctx, change))
	q.ExpireLeases()
	want("MessageNotInflight")(client.ChangeMessageVisibility(ctx, change))

	if stats := q.Stats(); stats.Total() != 7 || stats.MostPolls != 1 || stats.Held != 0 || stats.MostHeld != 1 {
		t.Errorf("%+v", stats)
	}
}
