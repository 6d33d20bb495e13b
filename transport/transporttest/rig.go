package transporttest

import (
	"context"
	"errors"
	"maps"
	"testing"
	"time"

	"github.com/drover/drover/transport"
)

const (
	// patience bounds a wait for something that must happen.
	patience = 30 * time.Second
	// moment is how long to watch for something that must not.
	moment = 400 * time.Millisecond
	// slack allows for clocks and timestamps that are kept to the millisecond.
	slack = 20 * time.Millisecond
)

// rig is one check and its queue.
type rig struct {
	testing.TB // takes the verdict
	t          *testing.T
	target     Target
	broker     transport.Broker
	opts       transport.Options
}

func newRig(t *testing.T, target Target) *rig {
	broker, opts := target.NewQueue(t)
	return &rig{TB: t, t: t, target: target, broker: broker, opts: opts}
}

// ctx returns a context for one call.
func (r *rig) ctx() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	r.Cleanup(cancel)
	return ctx
}

func ended() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func (r *rig) must(call string, err error) {
	r.Helper()
	if err != nil {
		r.Fatalf("%s: %v", call, err)
	}
}

// eventually polls until holds does, and reports whether it ever did.
func eventually(holds func() bool) bool {
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(moment / 4) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// message returns the message with an ID. Each is in a group of its own, so
// that a Grouped queue lets several be held at once.
func message(id string) transport.Message {
	return transport.Message{
		ID:      id,
		Body:    []byte(`{"id": "` + id + `", "note": "<naïve> & 日本語 🐑"}` + "\n"),
		Headers: map[string]string{"account": "of " + id, "Mixed-Case": "é"},
		Group:   "group-" + id,
	}
}

// history has every field set, to the millisecond that its header keeps.
func history() transport.History {
	past := time.Now().Add(-time.Minute).Truncate(time.Millisecond)
	return transport.History{Failures: 3, Losses: 1, DeferredAt: past.Add(-time.Hour), NotBefore: past}
}

func (r *rig) send(ids ...string) {
	r.Helper()
	messages := make([]transport.Message, len(ids))
	for i, id := range ids {
		messages[i] = message(id)
	}
	r.sendMessages(messages...)
}

func (r *rig) sendMessages(messages ...transport.Message) {
	r.Helper()
	tool := r.tool()
	defer tool.close()
	err := errors.ErrUnsupported
	if sender, ok := tool.Queue.(transport.Sender); ok {
		err = sender.Send(r.ctx(), messages...)
	}
	if errors.Is(err, errors.ErrUnsupported) && r.target.Send != nil {
		r.target.Send(r.t, r.opts.Queue, messages...)
		return
	}
	r.must("Send (a queue that cannot send needs Target.Send)", err)
}

// intact checks that a delivery is the message that was sent.
func (r *rig) intact(d *transport.Delivery, sent transport.Message) {
	r.Helper()
	got := transport.Message{ID: d.ID, Body: d.Body, Headers: maps.Clone(sent.Headers)}
	for name := range got.Headers {
		got.Headers[name] = d.Header(name)
	}
	r.same(got, sent)
	if d.Unreadable != nil {
		r.Errorf("message %q is Unreadable: %v", d.ID, d.Unreadable)
	}
}

func (r *rig) same(got, sent transport.Message) {
	r.Helper()
	if got.ID != sent.ID || string(got.Body) != string(sent.Body) {
		r.Errorf("got ID %q and body %q, want %q and %q", got.ID, got.Body, sent.ID, sent.Body)
	}
	for name, want := range sent.Headers {
		if got.Headers[name] != want {
			r.Errorf("message %q has header %s = %q, want %q", got.ID, name, got.Headers[name], want)
		}
	}
}

func (r *rig) hasHistory(d *transport.Delivery, want transport.History) {
	r.Helper()
	if d.History.String() != want.String() {
		r.Errorf("message %q has History %v, want %v", d.ID, d.History, want)
	}
}

func (r *rig) ack(deliveries ...*transport.Delivery) {
	r.Helper()
	for _, d := range deliveries {
		r.must("Ack", d.Ack(r.ctx()))
	}
}

// keep renews a lease that the check is not ready to settle.
func (r *rig) keep(d *transport.Delivery) {
	r.Helper()
	if !d.Expires.IsZero() {
		_, err := d.Extend(r.ctx())
		r.must("Extend", err)
	}
}

// gone closes c and checks that nothing comes back, even when its leases end.
func (r *rig) gone(c *client, after string) {
	r.Helper()
	c.close()
	r.worker().quiet(r.target.Lease+2*moment, after)
}
