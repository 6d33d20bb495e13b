package sqs_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"golang.org/x/sync/errgroup"

	"github.com/drover/drover/internal/testserver/sqsserver"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/sqs"
)

func TestAPollOutlivesItsContext(t *testing.T) {
	t.Parallel()
	remote := newQueue(t, sqsserver.Spec{Lease: 5 * time.Minute})
	fill(t, remote, 10, 1)
	q := open(t, remote)
	reply := remote.Inject(sqsserver.Fault{Kind: sqsserver.HoldReply, Action: sqsserver.Receive})

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var poll errgroup.Group
	var got []*transport.Delivery
	poll.Go(func() (err error) { got, err = q.Receive(ctx, 10); return err })
	await(t, "the poll", func() bool { return reply.Hits() == 1 })
	cancel()
	reply.Clear()
	check(t, poll.Wait())

	check(t, errors.Join(together(got, func(d *transport.Delivery) error { return d.Release(t.Context(), transport.History{}) })...))
	receive(t, open(t, remote), 10)
}

func TestAFailedPollIsOneRequestAndDeliversNothing(t *testing.T) {
	t.Parallel()
	// Hang lasts until the poll's own deadline.
	for _, kind := range []sqsserver.Kind{sqsserver.Throttle, sqsserver.ServerError, sqsserver.LoseReply, sqsserver.CorruptReply, sqsserver.Hang} {
		remote := newQueue(t, sqsserver.Spec{})
		fill(t, remote, 1, 1)
		q := open(t, remote)
		remote.Inject(sqsserver.Fault{Kind: kind, Action: sqsserver.Receive, Times: 1})

		got, err := q.Receive(t.Context(), 10)
		if requests := remote.Stats().Requests[sqsserver.Receive]; err == nil || errors.Is(err, transport.ErrSetup) || len(got) > 0 || requests != 1 {
			t.Fatalf("fault %d: %d deliveries from %d requests, error %v", kind, len(got), requests, err)
		}
		remote.ExpireLeases()
		receive(t, q, 1)
	}
}

func TestALeaseThatBeganLateInAPollIsStillUsable(t *testing.T) {
	t.Parallel()
	remote := newQueue(t, sqsserver.Spec{Lease: 3 * time.Second})
	set(t, remote, "ReceiveMessageWaitTimeSeconds", "20")
	q := open(t, remote)
	time.AfterFunc(4500*time.Millisecond, func() { _ = remote.Send(transport.Message{Body: []byte("late")}) })
	d := receive(t, q, 1)[0]
	must(d.Extend(t.Context()))(t)
}

func TestTheLeaseDoesNotDependOnTheQueuesSetting(t *testing.T) {
	t.Parallel()
	remote := newQueue(t, sqsserver.Spec{Lease: time.Second}) // too short to renew
	fill(t, remote, 1, 1)
	q := open(t, remote)
	set(t, remote, "VisibilityTimeout", "0")
	d := receive(t, q, 1)[0]
	if hidden := remote.Hidden(); len(hidden) != 1 || hidden[0] < 20*time.Second || time.Until(d.Expires) < 20*time.Second {
		t.Fatalf("hidden for %v, expires in %v", hidden, time.Until(d.Expires))
	}
}

func TestOneReceiveReturnsSeveralOfAGroupInOrder(t *testing.T) {
	t.Parallel()
	remote := newQueue(t, sqsserver.Spec{FIFO: true})
	fill(t, remote, 5, 1)
	q := open(t, remote)
	for range 2 {
		got := must(q.Receive(t.Context(), 10))(t)
		if ids := idsOf(got); ids != "m0 m1 m2 m3 m4 " {
			t.Fatalf("got %s", ids)
		}
		check(t, errors.Join(together(got, func(d *transport.Delivery) error { return d.Release(t.Context(), transport.History{}) })...))
	}
}

func TestTheTeamsClientKeepsItsDialerAndGainsAPool(t *testing.T) {
	t.Parallel()
	const polls = 40
	remote := newQueue(t, sqsserver.Spec{})
	var dials atomic.Int32
	options := sqsserver.Shared(t).Client().Options()
	client := awssqs.New(options, func(o *awssqs.Options) {
		o.HTTPClient = awshttp.NewBuildableClient().WithTransportOptions(func(pool *http.Transport) {
			pool.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
				dials.Add(1)
				return new(net.Dialer).DialContext(ctx, network, addr)
			}
		})
	})
	q := must(sqs.New(client).Open(t.Context(), transport.Options{Queue: remote.URL}))(t)
	defer q.Close(t.Context())

	fill(t, remote, 3*polls, 1)
	for range 3 {
		replies := remote.Inject(sqsserver.Fault{Kind: sqsserver.HoldReply})
		var round errgroup.Group
		for range polls {
			round.Go(func() error { _, err := q.Receive(t.Context(), 1); return err })
		}
		await(t, "every poll", func() bool { return replies.Hits() == polls })
		replies.Clear()
		check(t, round.Wait())
	}
	if n := dials.Load(); n < polls || n > polls*3/2 {
		t.Errorf("three rounds of %d polls dialled %d times", polls, n)
	}
}

func idsOf(deliveries []*transport.Delivery) (ids string) {
	for _, d := range deliveries {
		ids += d.ID + " "
	}
	return ids
}
