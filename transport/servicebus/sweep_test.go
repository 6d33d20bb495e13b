package servicebus

import (
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver/busserver"
	"github.com/drover/drover/transport"
)

// kill sends messages and dead-letters them.
func (r *rig) kill(q *queue, ids ...string) {
	r.Helper()
	r.send("", ids...)
	var settling sync.WaitGroup
	for range ids {
		d := r.take(q, 1)[0]
		settling.Go(func() {
			if err := d.DeadLetter(r.ctx, transport.Failure{Reason: "exhausted", Queue: r.name}); err != nil {
				r.Error(err)
			}
		})
	}
	settling.Wait()
}

func TestRedriveSomeOfMany(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{DuplicateDetection: true})
	q := r.open()
	r.kill(q, numbered("m", 300)...)
	seen, done := 0, 0
	testkit.Must(t, q.Sweep(r.ctx, transport.Sweep{
		Action: transport.Redrive,
		Choose: func(l transport.DeadLetter) (bool, error) { seen++; return strings.HasSuffix(l.ID, "7"), nil },
		Done:   func(n int) { done += n },
	}))
	if c := r.counts(); seen != 300 || done != 30 || c.Ready+c.Locked != 30 || c.Dead != 270 {
		t.Errorf("the sweep saw %d and moved %d, leaving %+v", seen, done, c)
	}
}

func TestSlowChoiceOutlastsTheLock(t *testing.T) {
	t.Parallel()
	const lock = 1500 * time.Millisecond
	r := newRig(t, busserver.Spec{Lock: lock})
	q := r.open()
	r.kill(q, "a", "b", "c")
	seen := 0
	testkit.Must(t, q.Sweep(r.ctx, transport.Sweep{Action: transport.Redrive, Choose: func(transport.DeadLetter) (bool, error) {
		if seen++; seen == 1 {
			time.Sleep(lock + lock/4)
		}
		return true, nil
	}}))
	if c := r.counts(); seen != 3 || c.Ready+c.Locked != 3 || c.Dead != 0 {
		t.Errorf("the sweep saw %d letters, leaving %+v", seen, c)
	}
}

func TestBrokersOwnDeadLetterIsRedriven(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{MaxDeliveries: 1})
	q := r.open()
	r.send("", "a")
	testkit.Must(t, r.expect(q, "a").Release(r.ctx, transport.History{Failures: 1}))
	if l := r.letters(q); len(l) != 1 || l[0].Failure.Reason != "MaxDeliveryCountExceeded" || l[0].Failure.Attempts != 1 || len(l[0].Headers) > 0 {
		t.Fatalf("the dead letters are %+v", l)
	}
	testkit.Must(t, q.Sweep(r.ctx, transport.Sweep{Action: transport.Redrive, Choose: all}))
	if d := r.expect(q, "a"); d.History.Failures != 0 || d.Header(propertyReason) != "" {
		t.Errorf("the redriven message has %v", native(d).ApplicationProperties)
	}
}

func TestNothingFansOutFromASubscription(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{})
	topic, err := r.server.NewTopic(busserver.Spec{}, "ours", "theirs")
	testkit.Must(t, err)
	r.name = topic + "/Subscriptions/ours"
	q := r.open()
	r.kill(q, "a")
	for _, err := range []error{q.Sweep(r.ctx, transport.Sweep{Action: transport.Redrive, Choose: all}), q.Send(r.ctx, transport.Message{})} {
		testkit.Mentions(t, err, "other subscriptions")
		if !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("got %v, want ErrUnsupported", err)
		}
	}
	theirs, err := r.server.Counts(topic + "/subscriptions/theirs")
	if err != nil || theirs.Ready != 1 || r.counts().Dead != 1 {
		t.Errorf("the subscriptions have %+v and %+v, %v", r.counts(), theirs, err)
	}
}

func TestNamedDeadLetterQueue(t *testing.T) {
	t.Parallel()
	dead := newRig(t, busserver.Spec{DuplicateDetection: true, MaxDeliveries: 1})
	r, other := newRig(t, busserver.Spec{}), newRig(t, busserver.Spec{})
	b, opts := newBroker(t, r.server.URL()), transport.Options{DeadLetter: dead.name}
	q := r.openWith(b, opts)
	other.kill(other.openWith(b, opts), "theirs")
	r.kill(q, "kept", "a")
	if depth, err := q.Depth(r.ctx); depth.Dead != 3 || r.counts().Dead != 0 || err != nil {
		t.Errorf("Depth is %+v, %v", depth, err)
	}
	testkit.Must(t, q.Sweep(r.ctx, transport.Sweep{Action: transport.Redrive, Choose: func(l transport.DeadLetter) (bool, error) {
		return l.ID != "kept", nil
	}}))
	d := r.expect(q, "a")

	// Being passed over used up the one delivery that this queue allows.
	testkit.Eventually(t, "the sweep's locks to go", func() bool { return dead.counts().Locked == 0 })
	if l := r.letters(q); len(l) != 1 || l[0].ID != "kept" || l[0].Failure.Reason != "exhausted" {
		t.Errorf("the dead letters are %+v", l)
	}

	testkit.Must(t, r.server.Delete(dead.name))
	testkit.Eventually(t, "a dead letter with its queue gone", func() bool { return d.DeadLetter(r.ctx, transport.Failure{Reason: "permanent"}) == nil })
	if c := r.counts(); c.Dead != 1 {
		t.Errorf("the sub-queue should have the letter: %+v", c)
	}
}

func TestPartitionedSweepIsCheckedOrSaysItIsNot(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{})
	testkit.Must(t, r.server.NumberAsPartition(r.name))
	q := r.open()
	r.kill(q, "a", "b")
	if l := r.letters(q); len(l) != 2 {
		t.Errorf("the dead letters are %+v", l)
	}
	blind := r.openWith(newBroker(t, busserver.ConnectionString(r.server.Addr(), busserver.ListenSend)), transport.Options{})
	redrive := transport.Sweep{Action: transport.Redrive, Choose: all}
	testkit.Mentions(t, blind.Sweep(r.ctx, redrive), "partitioned")
	if c := r.counts(); c.Dead != 0 {
		t.Errorf("the redrive left %+v", c)
	}
	testkit.Must(t, blind.Sweep(r.ctx, redrive))
}

func TestFullOrDisabledDeadLetterQueueLeavesTheSubQueue(t *testing.T) {
	t.Parallel()
	r, dead := newRig(t, busserver.Spec{}), newRig(t, busserver.Spec{})
	q := r.openWith(newBroker(t, r.server.URL()), transport.Options{DeadLetter: dead.name})
	for i, condition := range []string{"amqp:resource-limit-exceeded", "com.microsoft:entity-disabled"} {
		testkit.Must(t, r.server.RefuseSends(dead.name, condition))
		r.kill(q, "a")
		if c := r.counts(); c.Dead != i+1 {
			t.Errorf("after %s the queue has %+v", condition, c)
		}
	}
}

func TestRedriveKeepsASessionInOrder(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{Sessions: true})
	q, ids := r.open(), numbered("m", 20)
	r.send("group", ids...)
	for _, id := range ids {
		testkit.Must(t, r.expect(q, id).DeadLetter(r.ctx, transport.Failure{Reason: "exhausted"}))
	}
	testkit.Must(t, q.Sweep(r.ctx, transport.Sweep{Action: transport.Redrive, Choose: all}))
	for _, id := range ids {
		testkit.Must(t, r.expect(q, id).Ack(r.ctx))
	}
}
