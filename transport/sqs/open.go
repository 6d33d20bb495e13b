package sqs

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/drover/drover/transport"
)

const (
	// openTimeout covers every call that Open makes.
	openTimeout = 30 * time.Second
	// minLease is the shortest visibility timeout that outlasts a poll and a renewal.
	minLease = 2 * time.Second
	// defaultLease replaces a visibility timeout that is unknown or too short.
	defaultLease = 30 * time.Second
)

var (
	queueName = regexp.MustCompile(`^([\w-]{1,80}|[\w-]{1,75}\.fifo)$`)
	awsHost   = regexp.MustCompile(`^sqs\.([a-z0-9-]+)\.amazonaws\.com`)
)

// Open implements [transport.Broker].
func (b *broker) Open(ctx context.Context, opts transport.Options) (transport.Queue, error) {
	if opts.Exclusive {
		return nil, fmt.Errorf("%w: SQS cannot give queue %q to one worker alone; "+
			"use a FIFO queue and drop order.key, or set `order.scope: process`", transport.ErrSetup, path.Base(opts.Queue))
	}
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	client, disconnect, err := b.connect(ctx)
	if err != nil {
		return nil, err
	}
	s := &survey{client: client, opts: opts}
	for _, step := range []func(context.Context) error{s.findSource, s.checkConsuming, s.findDeadLetter, s.checkDeadLettering} {
		if err := step(ctx); err != nil {
			disconnect()
			return nil, err
		}
	}
	return newQueue(s, disconnect), nil
}

// survey is what Open learns about a queue and the login's rights on it.
type survey struct {
	client *sqs.Client
	opts   transport.Options

	source   *remote
	settings attributes // nil if the login may not read them
	policy   redrivePolicy
	dead     *remote // nil if there is none, or none that is known
	lacking  []string
	warnings []string
}

type redrivePolicy struct {
	Target string `json:"deadLetterTargetArn"`
	// SQS gives the count as a number or as a string.
	MaxReceiveCount json.Number `json:"maxReceiveCount"`
}

func (s *survey) mayCreate() bool { return s.opts.Create && !s.opts.Passive }

func (s *survey) findSource(ctx context.Context) error {
	err := s.readSource(ctx)
	if missing(err) && s.mayCreate() {
		if err = s.createSource(ctx); err == nil {
			err = s.readSource(ctx)
		}
	}
	return err
}

func (s *survey) readSource(ctx context.Context) (err error) {
	if s.source, err = s.locate(ctx, s.opts.Queue); err != nil {
		return err
	}
	if s.settings, err = s.read(ctx, s.source); err != nil {
		return err
	}
	if text := s.settings[string(types.QueueAttributeNameRedrivePolicy)]; text != "" {
		if err := json.Unmarshal([]byte(text), &s.policy); err != nil {
			return fmt.Errorf("%w: mend the RedrivePolicy of queue %q: %w", transport.ErrSetup, s.source.name(), err)
		}
	}
	return nil
}

// locate finds a queue by name or URL. A name needs a call only until the source's account is known.
func (s *survey) locate(ctx context.Context, queue string) (*remote, error) {
	if queueName.MatchString(queue) {
		if s.source != nil {
			return s.source.sibling(queue), nil
		}
		out, err := s.client.GetQueueUrl(ctx, &sqs.GetQueueUrlInput{QueueName: &queue})
		if err != nil {
			return nil, explain(err, "sqs:GetQueueUrl (or give the queue's URL in place of its name)", queue)
		}
		queue = aws.ToString(out.QueueUrl)
	}
	u := parseHTTP(queue)
	if u == nil || !queueName.MatchString(path.Base(u.Path)) || path.Dir(u.Path) == "/" || !strings.HasSuffix(queue, path.Clean(u.Path)) {
		return nil, fmt.Errorf("%w: name an SQS queue by up to 80 letters, digits, - and _, "+
			"or by a URL such as https://sqs.REGION.amazonaws.com/ACCOUNT/NAME", transport.ErrSetup)
	}
	// The SDK calls its own region whatever the URL says, and might find a namesake there.
	if host, region := awsHost.FindStringSubmatch(u.Host), s.client.Options().Region; host != nil && host[1] != region {
		return nil, fmt.Errorf("%w: queue %q is in %s, but the broker is in %s; use sqs://%[3]s",
			transport.ErrSetup, path.Base(u.Path), host[1], region)
	}
	return &remote{client: s.client, url: queue, maxBytes: maxBytes}, nil
}

// read returns a queue's settings, or nil if the login may not see them.
func (s *survey) read(ctx context.Context, r *remote) (attributes, error) {
	const right = "sqs:GetQueueAttributes"
	settings, err := r.attributes(ctx)
	if denied(err) {
		s.lack(right, r)
		return nil, nil
	}
	r.maxBytes = cmp.Or(settings.number(types.QueueAttributeNameMaximumMessageSize), maxBytes)
	return settings, explain(err, right, r.name())
}

// checkConsuming finds out now, not after a handler has run, that its message
// cannot be settled. An empty batch tests a right and can change nothing.
func (s *survey) checkConsuming(ctx context.Context) error {
	if err := s.checkSettling("sqs:DeleteMessage", firstError(s.source.remove(ctx, nil))); err != nil {
		return err
	}
	return s.checkSettling("sqs:ChangeMessageVisibility", firstError(s.source.hide(ctx, nil)))
}

func (s *survey) checkSettling(right string, answer error) error {
	switch {
	case answer == nil || hasCode(answer, "EmptyBatchRequest"):
		return nil
	case denied(answer) && s.opts.Passive: // a tool may only want to look
		s.lack(right, s.source)
		return nil
	}
	return explain(answer, right, s.source.name())
}

func (s *survey) findDeadLetter(ctx context.Context) (err error) {
	name := cmp.Or(s.opts.DeadLetter, nameInARN(s.policy.Target))
	if name == "" {
		if s.settings != nil {
			s.warnNoDeadLetter()
		}
		return nil
	}
	if s.dead, err = s.locate(ctx, name); err != nil {
		return err
	}
	if s.identify(s.dead) == s.identify(s.source) {
		return fmt.Errorf("%w: queue %q is its own dead-letter queue; name another", transport.ErrSetup, s.source.name())
	}
	settings, err := s.read(ctx, s.dead)
	switch {
	case missing(err) && s.opts.DeadLetter == "":
		s.dead = nil
		s.warnNoDeadLetter()
		return nil
	case missing(err) && s.mayCreate():
		_, err = s.ensureDeadLetter(ctx, s.dead.name())
	case settings != nil && s.settings != nil:
		s.compare(settings)
	}
	return err
}

func (s *survey) checkDeadLettering(ctx context.Context) error {
	// Any other answer is left for DeadLetter to meet.
	if s.dead != nil && denied(firstError(s.dead.send(ctx, nil))) {
		s.lack("sqs:SendMessage", s.dead)
	}
	return ctx.Err()
}

// compare warns of a dead-letter queue that keeps less than its source.
func (s *survey) compare(dead attributes) {
	const retention = types.QueueAttributeNameMessageRetentionPeriod
	if dead.number(retention) <= s.settings.number(retention) {
		s.warn("dead-letter queue %q keeps messages no longer than %q, and one that SQS moves there may keep its age "+
			"and expire unseen; make its MessageRetentionPeriod the longer", s.dead.name(), s.source.name())
	}
	if s.dead.maxBytes < s.source.maxBytes {
		s.warn("dead-letter queue %q refuses messages that %q accepts; raise its MaximumMessageSize to %d",
			s.dead.name(), s.source.name(), s.source.maxBytes)
	}
}

func (s *survey) warnNoDeadLetter() {
	s.warn("queue %q has no dead-letter queue, so a message that keeps failing stays until its retention ends; "+
		"give it a RedrivePolicy that names an existing queue, or set dead_letter", s.source.name())
}

func (s *survey) warn(format string, args ...any) {
	s.warnings = append(s.warnings, fmt.Sprintf(format, args...))
}

func (s *survey) lack(right string, r *remote) {
	s.lacking = append(s.lacking, fmt.Sprintf("%s on %q", right, r.name()))
}

// identify is a stored format: idempotency records are scoped by it.
func (s *survey) identify(r *remote) string {
	account := path.Base(path.Dir(r.url))
	return "sqs:" + s.client.Options().Region + ":" + account + ":" + r.name()
}

func (s *survey) lease() time.Duration {
	if lease := time.Duration(s.settings.number(types.QueueAttributeNameVisibilityTimeout)) * time.Second; lease >= minLease {
		return lease
	}
	return defaultLease
}

func (s *survey) info() transport.Info {
	warnings := s.warnings
	if len(s.lacking) > 0 {
		warnings = append(warnings, "the login lacks "+strings.Join(s.lacking, " and ")+"; until that is allowed, "+
			"counts may be unknown and dead-lettering may be left to the queue's RedrivePolicy")
	}
	address := cmp.Or(parseHTTP(aws.ToString(s.client.Options().BaseEndpoint)), parseHTTP(s.source.url))
	limit, _ := s.policy.MaxReceiveCount.Int64() // zero without a policy
	return transport.Info{
		System:       "aws.sqs",
		Address:      address.Host,
		Name:         s.source.name(),
		Identity:     s.identify(s.source),
		MaxBatch:     maxBatch,
		MaxReceivers: maxReceivers,
		Grouped:      s.source.fifo(),
		MaxLease:     maxLease,
		Retry:        transport.RetryInPlace,
		ReceiveLimit: int(limit),
		Warnings:     warnings,
	}
}

func nameInARN(arn string) string { return arn[strings.LastIndexByte(arn, ':')+1:] }
