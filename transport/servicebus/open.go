package servicebus

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"

	"github.com/drover/drover/transport"
)

// defaultMaxDeliveries is Azure's default, assumed where the real one cannot be read.
const defaultMaxDeliveries = 10

// Open implements [transport.Broker].
func (b *Broker) Open(ctx context.Context, opts transport.Options) (transport.Queue, error) {
	if b.Namespace == "" || b.Client == nil && b.newClient == nil {
		return nil, fmt.Errorf("%w: a servicebus.Broker needs a Namespace and a Client", transport.ErrSetup)
	}
	if opts.Exclusive {
		return nil, fmt.Errorf("%w: Service Bus cannot give %s to one consumer alone; use sessions and drop order.key, or set `order.scope: process`", transport.ErrSetup, opts.Queue)
	}
	source, err := parseEntity(opts.Queue)
	if err != nil {
		return nil, err
	}
	q := &queue{
		broker: b,
		entity: source,
		timing: *cmp.Or(b.timing, &defaultTiming),
		logger: cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)),
		info: transport.Info{
			System:       "azure.servicebus",
			Address:      b.Namespace,
			Name:         source.String(),
			Identity:     strings.ToLower("servicebus/" + (&url.URL{Host: b.Namespace}).Hostname() + "/" + source.String()),
			MaxBatch:     maxBatch,
			MaxReceivers: maxLinks,
			ReceiveLimit: defaultMaxDeliveries,
		},
	}
	q.ctx, q.close = context.WithCancel(context.Background())
	if err := q.survey(ctx, opts); err != nil {
		_ = q.Close(ctx)
		return nil, err
	}
	return q, nil
}

// survey learns what kind of entity this is, and what the login may do there.
func (q *queue) survey(ctx context.Context, opts transport.Options) error {
	c, err := q.connection()
	if err != nil {
		return err
	}
	create := opts.Create && !opts.Passive
	err = q.reach(ctx, q.entity, create, func() error { return c.pool.grow(ctx) })
	switch {
	case needsSessions(err):
		q.info.Grouped, q.info.MaxReceivers = true, 1
	case err != nil:
		return explain(q.info.Name, err)
	}

	var lacks []string
	if q.entity.subscription == "" && !q.info.Grouped {
		switch _, err := c.sender(ctx, q.entity.name); {
		case err == nil:
			q.info.Retry = transport.RetryByCopy
		case isUnauthorized(err):
			lacks = append(lacks, "the Send right (the Azure Service Bus Data Sender role), so a failed message waits in the worker instead of the queue")
		case !isDisabled(err):
			return explain(q.info.Name, err)
		default:
			q.info.Warnings = append(q.info.Warnings, "sending to "+q.info.Name+" is disabled, so a failed message waits in the worker; set its status to Active")
		}
	}
	if opts.DeadLetter != "" {
		switch err := q.surveyDeadLetter(ctx, c, opts.DeadLetter, create); {
		case isUnauthorized(err):
			lacks = append(lacks, "the Send right on "+opts.DeadLetter+", so dead letters go to the dead-letter sub-queue")
		case err != nil:
			return explain(opts.DeadLetter, err)
		}
	}
	if q.broker.Admin != nil {
		switch limit, err := q.entity.maxDeliveries(ctx, q.broker.Admin); {
		case err == nil:
			q.info.ReceiveLimit = limit
		case httpStatus(err) == http.StatusUnauthorized || httpStatus(err) == http.StatusForbidden:
			lacks = append(lacks, "the Manage right (the Azure Service Bus Data Owner role), so the depth is unknown and MaxDeliveryCount is taken to be 10")
		default:
			q.logger.DebugContext(ctx, "the admin API is out of reach; MaxDeliveryCount is taken to be 10", "error", err)
		}
	}
	if len(lacks) > 0 {
		q.info.Warnings = append(q.info.Warnings, "the login lacks "+strings.Join(lacks, "; and ")+". Grant what you need of these")
	}
	return ctx.Err()
}

func (q *queue) surveyDeadLetter(ctx context.Context, c *connection, name string, create bool) error {
	target, err := parseEntity(name)
	if err != nil || target.subscription != "" || strings.EqualFold(name, q.entity.name) {
		return fmt.Errorf("%w: dead_letter must name another queue; leave it out to use the dead-letter sub-queue", transport.ErrSetup)
	}
	err = q.reach(ctx, target, create, func() error {
		_, err := c.sender(ctx, name)
		return err
	})
	if err == nil {
		q.deadLetter = name
	}
	return err
}

// reach attaches to an entity, which it may create if that shows it missing.
func (q *queue) reach(ctx context.Context, e entity, create bool, attach func() error) error {
	if err := attach(); !create || !isMissing(err) {
		return err
	}
	if err := e.create(ctx, q.broker.Admin); err != nil {
		return err
	}
	return attach()
}
