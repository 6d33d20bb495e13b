package servicebus

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"

	"github.com/drover/drover/transport"
)

// entity is a queue, or a topic's subscription. The SDK has a twin of each
// call for the two.
type entity struct {
	name         string // of the queue or topic
	subscription string
}

var subscriptionPath = regexp.MustCompile(`(?i)^(.+)/subscriptions/([^/]+)$`)

// entityName leaves out what would change the meaning of the admin API's URL.
var entityName = regexp.MustCompile(`^[^/?#%$\\\s]+(/[^/?#%$\\\s]+)*$`)

func parseEntity(path string) (entity, error) {
	if !entityName.MatchString(path) {
		return entity{}, fmt.Errorf("%w: %q is no Service Bus entity; write a queue's name, or TOPIC/subscriptions/NAME", transport.ErrSetup, path)
	}
	if match := subscriptionPath.FindStringSubmatch(path); match != nil {
		return entity{name: match[1], subscription: match[2]}, nil
	}
	return entity{name: path}, nil
}

func (e entity) String() string {
	if e.subscription == "" {
		return e.name
	}
	return e.name + "/subscriptions/" + e.subscription
}

// checkAddressable refuses an entity that no message can be sent to alone.
func (e entity) checkAddressable() error {
	if e.subscription != "" {
		return fmt.Errorf("%w: a message for %s would go through its topic, and reach the other subscriptions too", errors.ErrUnsupported, e)
	}
	return nil
}

// mainQueue stands for the entity itself, as opposed to a sub-queue.
const mainQueue azservicebus.SubQueue = 0

// attach opens a receiver that the broker has answered. It takes no message.
func (e entity) attach(ctx context.Context, client *azservicebus.Client, sub azservicebus.SubQueue) (r *azservicebus.Receiver, err error) {
	options := &azservicebus.ReceiverOptions{SubQueue: sub}
	if e.subscription == "" {
		r, err = client.NewReceiverForQueue(e.name, options)
	} else {
		r, err = client.NewReceiverForSubscription(e.name, e.subscription, options)
	}
	if err != nil {
		return nil, err
	}
	if err := ping(ctx, r); err != nil {
		hangUp(r)
		return nil, err
	}
	return r, nil
}

// ping makes the broker answer. It peeks from the start, because a number past
// the end could name a partition that does not exist.
func ping(ctx context.Context, r *azservicebus.Receiver) error {
	if _, err := peek(ctx, r, 0, 1); !errors.Is(err, errUndecodable) {
		return err
	}
	return nil
}

func peek(ctx context.Context, r *azservicebus.Receiver, from int64, limit int) ([]*azservicebus.ReceivedMessage, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return decoded(func() ([]*azservicebus.ReceivedMessage, error) {
		return r.PeekMessages(ctx, limit, &azservicebus.PeekMessagesOptions{FromSequenceNumber: &from})
	})
}

func (e entity) acceptSession(ctx context.Context, client *azservicebus.Client) (*azservicebus.SessionReceiver, error) {
	if e.subscription == "" {
		return client.AcceptNextSessionForQueue(ctx, e.name, nil)
	}
	return client.AcceptNextSessionForSubscription(ctx, e.name, e.subscription, nil)
}

var errNoEntity = errors.New("the entity does not exist")

// create makes the entity with Azure's defaults, unless it exists.
func (e entity) create(ctx context.Context, manager *admin.Client) (err error) {
	if manager == nil {
		return fmt.Errorf("%w: %s does not exist, and there is no admin client to create it with; create it yourself", transport.ErrSetup, e)
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if e.subscription == "" {
		_, err = manager.CreateQueue(ctx, e.name, nil)
	} else {
		_, err = manager.CreateSubscription(ctx, e.name, e.subscription, nil)
	}
	switch status := httpStatus(err); {
	case err == nil, status == http.StatusConflict:
		return nil
	case status >= 400 && status <= http.StatusNotFound:
		return fmt.Errorf("%w: %s cannot be created (HTTP %d); that needs the Manage right, and for a subscription its topic", transport.ErrSetup, e, status)
	}
	return fmt.Errorf("create %s: %w", e, err)
}

func (e entity) maxDeliveries(ctx context.Context, manager *admin.Client) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	if e.subscription == "" {
		r, err := manager.GetQueue(ctx, e.name, nil)
		if r == nil || r.MaxDeliveryCount == nil {
			return 0, orNoEntity(err)
		}
		return int(*r.MaxDeliveryCount), nil
	}
	r, err := manager.GetSubscription(ctx, e.name, e.subscription, nil)
	if r == nil || r.MaxDeliveryCount == nil {
		return 0, orNoEntity(err)
	}
	return int(*r.MaxDeliveryCount), nil
}

// depth counts locked messages as ready: Azure does not tell them apart.
func (e entity) depth(ctx context.Context, manager *admin.Client) (transport.Depth, error) {
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	depth := transport.UnknownDepth()
	if e.subscription == "" {
		r, err := manager.GetQueueRuntimeProperties(ctx, e.name, nil)
		if r == nil {
			return depth, orNoEntity(err)
		}
		depth.Ready, depth.Delayed, depth.Dead = int(r.ActiveMessageCount), int(r.ScheduledMessageCount), int(r.DeadLetterMessageCount)
		return depth, nil
	}
	r, err := manager.GetSubscriptionRuntimeProperties(ctx, e.name, e.subscription, nil)
	if r == nil {
		return depth, orNoEntity(err)
	}
	depth.Ready, depth.Dead = int(r.ActiveMessageCount), int(r.DeadLetterMessageCount)
	return depth, nil
}

// orNoEntity fills in the error that the admin client leaves out for a missing entity.
func orNoEntity(err error) error {
	if err == nil {
		return errNoEntity
	}
	return err
}

func httpStatus(err error) int {
	if e, ok := errors.AsType[*azcore.ResponseError](err); ok {
		return e.StatusCode
	}
	return 0
}
