package servicebus

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"go.uber.org/goleak"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver"
	"github.com/drover/drover/internal/testserver/busserver"
	"github.com/drover/drover/transport"
)

// patience bounds a wait for something that must happen.
const patience = 30 * time.Second

func TestMain(m *testing.M) {
	code := m.Run()
	busserver.StopShared()
	if err := goleak.Find(); code == 0 && err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// rig is one queue on the test server.
type rig struct {
	testing.TB
	server *busserver.Server
	name   string
	ctx    context.Context
}

func newRig(t testing.TB, spec busserver.Spec) *rig {
	t.Helper()
	server := busserver.Shared(t)
	name, err := server.NewQueue(spec)
	testkit.Must(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	t.Cleanup(cancel)
	return &rig{TB: t, server: server, name: name, ctx: ctx}
}

func newBroker(t testing.TB, url string) *Broker {
	t.Helper()
	b, err := transport.FromURL(url)
	testkit.Must(t, err)
	return b.(*Broker)
}

func (r *rig) open() *queue {
	r.Helper()
	return r.openWith(newBroker(r, r.server.URL()), transport.Options{})
}

func (r *rig) openWith(b *Broker, opts transport.Options) *queue {
	r.Helper()
	opts.Queue = r.name
	q, err := b.Open(r.ctx, opts)
	testkit.Must(r, err)
	r.Cleanup(func() { testkit.Must(r, q.Close(context.Background())) })
	return q.(*queue)
}

// proxy returns a broker that reaches the server through a proxy.
func (r *rig) proxy() (*Broker, *testserver.Proxy) {
	r.Helper()
	proxy, err := testserver.NewProxy(r.server.Addr())
	testkit.Must(r, err)
	r.Cleanup(proxy.Close)
	return newBroker(r, busserver.ConnectionString(proxy.Addr(), busserver.Manage)), proxy
}

// send adds messages to a group. Each body is the message's ID.
func (r *rig) send(group string, ids ...string) {
	r.Helper()
	messages := make([]transport.Message, len(ids))
	for i, id := range ids {
		messages[i] = transport.Message{ID: id, Body: []byte(id), Group: group}
	}
	testkit.Must(r, r.server.Send(r.name, messages...))
}

// sendRaw sends as any AMQP producer might.
func (r *rig) sendRaw(messages ...*azservicebus.AMQPAnnotatedMessage) {
	r.Helper()
	client, err := azservicebus.NewClientFromConnectionString(r.server.URL(), nil)
	testkit.Must(r, err)
	defer hangUp(client)
	sender, err := client.NewSender(r.name, nil)
	testkit.Must(r, err)
	for _, m := range messages {
		testkit.Must(r, sender.SendAMQPAnnotatedMessage(r.ctx, m, nil))
	}
}

func (r *rig) counts() busserver.Counts {
	r.Helper()
	counts, err := r.server.Counts(r.name)
	testkit.Must(r, err)
	return counts
}

// take receives n messages, with no error on the way.
func (r *rig) take(q *queue, n int) (held []*transport.Delivery) {
	r.Helper()
	for len(held) < n {
		more, err := q.Receive(r.ctx, n-len(held))
		testkit.Must(r, err)
		held = append(held, more...)
	}
	return held
}

// expect receives the message with an ID, going on after errors as a worker does.
func (r *rig) expect(q *queue, id string) *transport.Delivery {
	r.Helper()
	for {
		got, err := q.Receive(r.ctx, 1)
		if r.ctx.Err() != nil {
			r.Fatalf("%q never came: %v", id, err)
		}
		if len(got) > 0 {
			if got[0].ID != id {
				r.Fatalf("received %q, want %q", got[0].ID, id)
			}
			return got[0]
		}
	}
}

// letters returns the dead letters.
func (r *rig) letters(q *queue) (letters []transport.DeadLetter) {
	r.Helper()
	testkit.Must(r, q.Sweep(r.ctx, transport.Sweep{Choose: func(l transport.DeadLetter) (bool, error) {
		letters = append(letters, l)
		return false, nil
	}}))
	return letters
}

func numbered(prefix string, n int) []string {
	ids := make([]string, n)
	for i := range ids {
		ids[i] = prefix + strconv.Itoa(i)
	}
	return ids
}

func all(transport.DeadLetter) (bool, error) { return true, nil }
