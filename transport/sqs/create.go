package sqs

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/drover/drover/internal/wait"
	"github.com/drover/drover/transport"
)

// createdReceiveLimit is far above any usual attempt limit, because hand-backs count too.
const createdReceiveLimit = "100"

// createWait is how long AWS says to leave a new queue before using it.
const createWait = time.Second

// createSource makes the queue, with a RedrivePolicy if its dead-letter queue is of the same kind.
func (s *survey) createSource(ctx context.Context) error {
	name := path.Base(s.opts.Queue)
	base, fifo := strings.CutSuffix(name, fifoSuffix)
	deadName := base + "-dlq" + name[len(base):]
	if s.opts.DeadLetter != "" {
		deadName = path.Base(s.opts.DeadLetter)
	} else if !queueName.MatchString(deadName) {
		return fmt.Errorf("%w: the dead-letter queue's name %q would be over 80 characters; set dead_letter", transport.ErrSetup, deadName)
	}
	settings := attributes{}
	if strings.HasSuffix(deadName, fifoSuffix) == fifo && deadName != name {
		arn, err := s.ensureDeadLetter(ctx, deadName)
		if err != nil {
			return err
		}
		policy, _ := json.Marshal(redrivePolicy{Target: arn, MaxReceiveCount: createdReceiveLimit}) // cannot fail
		settings[string(types.QueueAttributeNameRedrivePolicy)] = string(policy)
	}
	_, err := s.create(ctx, name, settings)
	return err
}

// ensureDeadLetter makes a dead-letter queue unless it exists, and returns its ARN.
func (s *survey) ensureDeadLetter(ctx context.Context, name string) (string, error) {
	dead, err := s.locate(ctx, name)
	var settings attributes
	if err == nil {
		settings, err = dead.attributes(ctx)
	}
	if missing(err) {
		retention := strconv.Itoa(int(maxRetention.Seconds()))
		if dead, err = s.create(ctx, name, attributes{string(types.QueueAttributeNameMessageRetentionPeriod): retention}); err != nil {
			return "", err
		}
		settings, err = dead.attributes(ctx)
	}
	return settings[string(types.QueueAttributeNameQueueArn)], explain(err, "sqs:GetQueueAttributes", name)
}

// create is safe to race: SQS accepts a repeat with the same settings.
func (s *survey) create(ctx context.Context, name string, settings attributes) (*remote, error) {
	if strings.HasSuffix(name, fifoSuffix) {
		settings[string(types.QueueAttributeNameFifoQueue)] = "true"
	}
	out, err := s.client.CreateQueue(ctx, &sqs.CreateQueueInput{QueueName: &name, Attributes: settings})
	if err != nil {
		return nil, explain(err, "sqs:CreateQueue", name)
	}
	if !wait.Sleep(ctx, createWait) {
		return nil, ctx.Err()
	}
	return &remote{client: s.client, url: *out.QueueUrl, maxBytes: maxBytes}, nil
}
