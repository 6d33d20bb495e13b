package sqs

import (
	"context"
	"errors"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/smithy-go"
)

// The limits of SQS.
const (
	maxBatch      = 10
	maxAttributes = 10
	maxBytes      = 1 << 20 // for a message, and for a batch of them
	maxHidden     = 12 * time.Hour
	maxRetention  = 14 * 24 * time.Hour
)

// The SDK sets no deadline on a call. These include its retries.
const (
	// callTimeout leaves time to try a renewal again within the default lease.
	callTimeout = 5 * time.Second
	// transferTimeout is for calls that carry bodies.
	transferTimeout = 15 * time.Second
)

const fifoSuffix = ".fifo"

// remote makes the calls to one SQS queue, each under a deadline.
type remote struct {
	client *sqs.Client
	url    string
	// maxBytes is the queue's own limit on a message, as far as it is known.
	maxBytes int
}

func (r *remote) name() string { return path.Base(r.url) }
func (r *remote) fifo() bool   { return strings.HasSuffix(r.url, fifoSuffix) }

// sibling returns another queue of the same account and region.
func (r *remote) sibling(name string) *remote {
	return &remote{client: r.client, url: strings.TrimSuffix(r.url, r.name()) + name, maxBytes: maxBytes}
}

// attributes are a queue's settings and counts.
type attributes map[string]string

// number returns zero for an attribute that is absent.
func (a attributes) number(name types.QueueAttributeName) int {
	n, _ := strconv.Atoi(a[string(name)])
	return n
}

func (r *remote) describe(ctx context.Context) (*sqs.GetQueueAttributesOutput, error) {
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	return r.client.GetQueueAttributes(ctx, &sqs.GetQueueAttributesInput{
		QueueUrl: &r.url, AttributeNames: []types.QueueAttributeName{types.QueueAttributeNameAll},
	})
}

func (r *remote) attributes(ctx context.Context) (attributes, error) {
	out, err := r.describe(ctx)
	if err != nil {
		return nil, err
	}
	return out.Attributes, nil
}

var (
	allAttributes       = []string{"All"}
	allSystemAttributes = []types.MessageSystemAttributeName{types.MessageSystemAttributeNameAll}
)

// receive polls once. Neither wait nor lease may be under a second: the SDK
// leaves a zero out, and the queue's own setting would apply.
func (r *remote) receive(ctx context.Context, limit int, wait, lease time.Duration) ([]types.Message, error) {
	ctx, cancel := context.WithTimeout(ctx, wait+transferTimeout)
	defer cancel()
	out, err := r.client.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{
		QueueUrl:                    &r.url,
		MaxNumberOfMessages:         int32(min(limit, maxBatch)),
		WaitTimeSeconds:             seconds(wait),
		VisibilityTimeout:           seconds(lease),
		MessageAttributeNames:       allAttributes,
		MessageSystemAttributeNames: allSystemAttributes,
	}, withoutRetries)
	if err != nil {
		return nil, err
	}
	return out.Messages, nil
}

// withoutRetries keeps failing polls from spending the retry budget that deletes need.
func withoutRetries(o *sqs.Options) { o.Retryer = aws.NopRetryer{} }

// remove deletes up to ten messages, and returns a result for each.
func (r *remote) remove(ctx context.Context, handles []*string) ([]error, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	entries := make([]types.DeleteMessageBatchRequestEntry, len(handles))
	for i, handle := range handles {
		entries[i] = types.DeleteMessageBatchRequestEntry{Id: &entryIDs[i], ReceiptHandle: handle}
	}
	out, err := r.client.DeleteMessageBatch(ctx, &sqs.DeleteMessageBatchInput{QueueUrl: &r.url, Entries: entries})
	if err != nil {
		return nil, err
	}
	return results(len(entries), out.Failed, out.Successful, func(e types.DeleteMessageBatchResultEntry) *string { return e.Id }), nil
}

// hiding asks that a message stay hidden for a time from now.
type hiding struct {
	handle *string
	time   time.Duration
}

// hide changes the visibility of up to ten messages, and returns a result for each.
func (r *remote) hide(ctx context.Context, changes []hiding) ([]error, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	entries := make([]types.ChangeMessageVisibilityBatchRequestEntry, len(changes))
	for i, c := range changes {
		entries[i] = types.ChangeMessageVisibilityBatchRequestEntry{Id: &entryIDs[i], ReceiptHandle: c.handle, VisibilityTimeout: seconds(c.time)}
	}
	out, err := r.client.ChangeMessageVisibilityBatch(ctx, &sqs.ChangeMessageVisibilityBatchInput{QueueUrl: &r.url, Entries: entries})
	if err != nil {
		return nil, err
	}
	return results(len(entries), out.Failed, out.Successful, func(e types.ChangeMessageVisibilityBatchResultEntry) *string { return e.Id }), nil
}

// send adds one batch of messages, and returns a result for each.
func (r *remote) send(ctx context.Context, messages []outgoing) ([]error, error) {
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	entries := make([]types.SendMessageBatchRequestEntry, len(messages))
	for i, m := range messages {
		entries[i] = m.entry(r.fifo())
		entries[i].Id = &entryIDs[i]
	}
	out, err := r.client.SendMessageBatch(ctx, &sqs.SendMessageBatchInput{QueueUrl: &r.url, Entries: entries})
	if err != nil {
		return nil, err
	}
	return results(len(entries), out.Failed, out.Successful, func(e types.SendMessageBatchResultEntry) *string { return e.Id }), nil
}

// entryIDs are positions, because one message can be in a batch twice.
var entryIDs = [maxBatch]string{"0", "1", "2", "3", "4", "5", "6", "7", "8", "9"}

var errNoResult = errors.New("SQS gave no result for the message")

// results puts a batch's outcomes in the order of its n entries. Only an entry
// that SQS lists as successful gets nil.
func results[Success any](n int, failed []types.BatchResultErrorEntry, succeeded []Success, id func(Success) *string) []error {
	errs := make([]error, n)
	for i := range errs {
		errs[i] = errNoResult
	}
	set := func(id *string, err error) {
		if i, malformed := strconv.Atoi(aws.ToString(id)); malformed == nil && 0 <= i && i < n {
			errs[i] = err
		}
	}
	for _, entry := range succeeded {
		set(id(entry), nil)
	}
	for _, entry := range failed {
		set(entry.Id, &smithy.GenericAPIError{Code: aws.ToString(entry.Code), Message: aws.ToString(entry.Message)})
	}
	return errs
}

// firstError reduces the outcome of a batch call to one error.
func firstError(errs []error, err error) error {
	for _, entry := range errs {
		if entry != nil {
			return entry
		}
	}
	return err
}

// seconds rounds up, so that nothing comes back early.
func seconds(d time.Duration) int32 { return int32((d + time.Second - 1) / time.Second) }
