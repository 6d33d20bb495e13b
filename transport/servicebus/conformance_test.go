package servicebus

import (
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver"
	"github.com/drover/drover/internal/testserver/busserver"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/transporttest"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	for _, kind := range []struct {
		name            string
		topic, sessions bool
	}{
		{name: "Queue"},
		{name: "Subscription", topic: true},
		{name: "Sessions", sessions: true},
	} {
		t.Run(kind.name, func(t *testing.T) {
			t.Parallel()
			spec := busserver.Spec{Lock: 2 * time.Second, Sessions: kind.sessions, DuplicateDetection: true}
			url, create := os.Getenv(busserver.URLVariable), createOnAzure
			own := url == ""
			if own {
				url, create = busserver.Shared(t).URL(), createOnTestServer
			} else {
				spec.Lock = 5 * time.Second // Azure's shortest
			}
			broker := newBroker(t, url)
			transporttest.Run(t, transporttest.Target{
				NewQueue: func(t *testing.T) (transport.Broker, transport.Options) {
					return broker, transport.Options{Queue: create(t, broker, spec, kind.topic)}
				},
				Send:  func(t *testing.T, path string, messages ...transport.Message) { publish(t, broker, path, messages) },
				Lease: spec.Lock, Binary: true, Fenced: true, Creates: own,
			})
		})
	}
}

func createOnTestServer(t *testing.T, _ *Broker, spec busserver.Spec, topic bool) string {
	if !topic {
		return newRig(t, spec).name
	}
	name, err := busserver.Shared(t).NewTopic(spec, "ours", "theirs")
	testkit.Must(t, err)
	return name + "/subscriptions/ours"
}

func createOnAzure(t *testing.T, b *Broker, spec busserver.Spec, topic bool) string {
	if b.Admin == nil {
		t.Fatalf("%s gives no way to the admin API, which makes the queues", busserver.URLVariable)
	}
	ctx, name, lock := context.Background(), testserver.Name(), fmt.Sprintf("PT%.0fS", spec.Lock.Seconds())
	if !topic {
		_, err := b.Admin.CreateQueue(ctx, name, &admin.CreateQueueOptions{Properties: &admin.QueueProperties{
			LockDuration: &lock, RequiresSession: &spec.Sessions, RequiresDuplicateDetection: &spec.DuplicateDetection,
		}})
		testkit.Must(t, err)
		t.Cleanup(func() { _, _ = b.Admin.DeleteQueue(ctx, name, nil) })
		return name
	}
	_, err := b.Admin.CreateTopic(ctx, name, nil)
	testkit.Must(t, err)
	t.Cleanup(func() { _, _ = b.Admin.DeleteTopic(ctx, name, nil) })
	_, err = b.Admin.CreateSubscription(ctx, name, "ours", &admin.CreateSubscriptionOptions{Properties: &admin.SubscriptionProperties{LockDuration: &lock}})
	testkit.Must(t, err)
	return name + "/subscriptions/ours"
}

// publish sends to the topic of a subscription.
func publish(t *testing.T, b *Broker, path string, messages []transport.Message) {
	subscription, err := parseEntity(path)
	testkit.Must(t, err)
	client, err := b.newClient()
	testkit.Must(t, err)
	defer hangUp(client)
	sender, err := client.NewSender(subscription.name, nil)
	testkit.Must(t, err)
	for _, m := range messages {
		testkit.Must(t, sender.SendAMQPAnnotatedMessage(t.Context(), new(queue).compose(m), nil))
	}
}
