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

	"github.com/drover/drover/internal/testkit"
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
	testkit.Eventually(t, "the poll", func() bool { return reply.Hits() == 1 })
	cancel()
	reply.Clear()
	testkit.Must(t, poll.Wait())

	testkit.Must(t, errors.Join(together(got, release)...))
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

// A lease is counted from the start of its poll, so one that began at the end
// is usable only if the poll was short. A wait of zero would mean the queue's own.
func TestAPollLeavesMostOfTheLease(t *testing.T) {
	t.Parallel()
	for lease, wait := range map[int32]int32{2: 1, 3: 1, 8: 2, 30: 10, 300: 10} {
		length := time.Duration(lease) * time.Second
		remote := newQueue(t, sqsserver.Spec{Lease: length})
		var poll spy[awssqs.ReceiveMessageInput]
		q := must(poll.on(sqsserver.Shared(t).Client()).Open(t.Context(), transport.Options{Queue: remote.URL}))(t)
		fill(t, remote, 2, 1)
		for _, want := range []int32{1, wait} { // the first poll only shows that SQS answers
			began := time.Now()
			d := receive(t, q, 1)[0]
			if got := poll.last; got.WaitTimeSeconds != want || got.VisibilityTimeout != lease || d.Expires.Before(began.Add(length)) {
				t.Errorf("a lease of %v: waited %d s for a lease of %d s, which ends after %v", length, got.WaitTimeSeconds, got.VisibilityTimeout, d.Expires.Sub(began))
			}
		}
		testkit.Must(t, q.Close(t.Context()))
	}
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
		testkit.Must(t, errors.Join(together(got, release)...))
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
		testkit.Eventually(t, "every poll", func() bool { return replies.Hits() == polls })
		replies.Clear()
		testkit.Must(t, round.Wait())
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
