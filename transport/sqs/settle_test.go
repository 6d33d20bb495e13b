package sqs_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver/sqsserver"
	"github.com/drover/drover/transport"
)

func ack(d *transport.Delivery) error { return d.Ack(context.Background()) }

func release(d *transport.Delivery) error {
	return d.Release(context.Background(), transport.History{})
}

func extend(d *transport.Delivery) error {
	_, err := d.Extend(context.Background())
	return err
}

func TestCallsMadeTogetherShareRequests(t *testing.T) {
	t.Parallel()
	remote, _, held := hold(t, sqsserver.Spec{}, 200)
	testkit.Must(t, errors.Join(together(held, extend)...))
	testkit.Must(t, errors.Join(together(held, ack)...))
	wantCount(t, remote, 0)
	if requests := remote.Stats().Requests; requests[sqsserver.Delete] > 30 || requests[sqsserver.ChangeVisibility] > 60 {
		t.Errorf("200 messages took %v", requests)
	}
}

func TestAFailedEntryFailsAlone(t *testing.T) {
	t.Parallel()
	remote, _, held := hold(t, sqsserver.Spec{}, 10)
	for _, call := range []func(*transport.Delivery) error{extend, ack} {
		remote.Inject(sqsserver.Fault{Kind: sqsserver.FailEntry, Times: 1})
		errs := together(held, call)
		i := slices.IndexFunc(errs, func(err error) bool { return err != nil })
		if i < 0 || errors.Is(errs[i], transport.ErrLeaseLost) || errors.Join(errs[i+1:]...) != nil {
			t.Fatalf("got %v, want one passing failure", errs)
		}
		testkit.Must(t, call(held[i]))
	}
	wantCount(t, remote, 0)
}

func TestOneMessageHeldTwiceIsReallyDeleted(t *testing.T) {
	t.Parallel()
	remote, q, held := hold(t, sqsserver.Spec{}, 1)
	remote.ExpireLeases()
	held = append(held, receive(t, q, 1)...)
	testkit.Must(t, errors.Join(together(held, ack)...))
	wantCount(t, remote, 0)
}

func TestAStaleHandleIsALostLease(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		fifo bool
		call func(*transport.Delivery) error
	}{{false, extend}, {true, extend}, {true, ack}} {
		remote, _, held := hold(t, sqsserver.Spec{FIFO: c.fifo}, 1)
		remote.Inject(sqsserver.Fault{Kind: sqsserver.ExpireHandle})
		testkit.Wraps(t, c.call(held[0]), transport.ErrLeaseLost)
		wantCount(t, remote, 1)
	}
}

func TestALapsedLeaseIsNotTrusted(t *testing.T) {
	t.Parallel()
	remote, _, held := hold(t, sqsserver.Spec{Lease: 2 * time.Second}, 3)
	time.Sleep(time.Until(held[2].Expires) + time.Millisecond)
	testkit.Wraps(t, extend(held[0]), transport.ErrLeaseLost)
	testkit.Wraps(t, held[1].DeadLetter(t.Context(), failure), transport.ErrLeaseLost)
	testkit.Wraps(t, ack(held[2]), transport.ErrLeaseLost)
	wantCount(t, remote.DeadLetter, 0)
	if stats := remote.Stats(); stats.Total() != 1 || stats.Requests[sqsserver.Delete] != 1 {
		t.Errorf("got requests %v, want only the delete", stats.Requests)
	}
}

func TestRetryDelaysAreRoundedUpAndClamped(t *testing.T) {
	t.Parallel()
	const ceiling = 12*time.Hour - time.Minute
	for delay, want := range map[time.Duration]time.Duration{
		time.Minute + time.Millisecond: 61 * time.Second,
		16 * time.Minute:               16 * time.Minute,
		12 * time.Hour:                 ceiling,
		13 * time.Hour:                 ceiling,
		1<<63 - 1:                      ceiling,
	} {
		began := time.Now()
		remote, _, held := hold(t, sqsserver.Spec{}, 1)
		testkit.Must(t, held[0].Retry(t.Context(), delay, transport.History{}))
		if got := remote.Hidden()[0]; got > want || got < want-time.Since(began) {
			t.Errorf("a delay of %v hid the message for %v, want %v", delay, got, want)
		}
	}
}

func TestRenewalStopsAtTheCeiling(t *testing.T) {
	t.Parallel()
	_, _, held := hold(t, sqsserver.Spec{Lease: 12 * time.Hour}, 1)
	d := held[0]
	if expires := must(d.Extend(t.Context()))(t); expires.After(d.Ceiling) || d.Expires.After(d.Ceiling) || time.Until(expires) < 11*time.Hour {
		t.Errorf("expires %v, then %v, with the ceiling at %v", d.Expires, expires, d.Ceiling)
	}
}

func TestALateRenewalDoesNotOverwriteARetryDelay(t *testing.T) {
	t.Parallel()
	remote, _, held := hold(t, sqsserver.Spec{}, 1)
	renewal := remote.Inject(sqsserver.Fault{Kind: sqsserver.HoldRequest, Times: 1, Delay: 500 * time.Millisecond})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var abandoned errgroup.Group
	abandoned.Go(func() error { _, err := held[0].Extend(ctx); return err })
	testkit.Eventually(t, "the renewal", func() bool { return renewal.Hits() == 1 })
	cancel()
	_ = abandoned.Wait() // it was cancelled, unless this machine is very slow

	testkit.Must(t, held[0].Retry(t.Context(), time.Hour, transport.History{}))
	time.Sleep(600 * time.Millisecond) // for a renewal that was overtaken to land
	if hidden := remote.Hidden()[0]; hidden < 59*time.Minute {
		t.Errorf("the message is hidden for %v", hidden)
	}
}

func TestADeleteOutlastsPassingFaults(t *testing.T) {
	t.Parallel()
	for _, kind := range []sqsserver.Kind{sqsserver.Throttle, sqsserver.ServerError, sqsserver.LoseReply} {
		remote, _, held := hold(t, sqsserver.Spec{}, 1)
		remote.Inject(sqsserver.Fault{Kind: kind, Times: 1})
		testkit.Must(t, ack(held[0]))
		wantCount(t, remote, 0)
	}
}

func TestAnUnansweredDeleteEndsAndMayBeRepeated(t *testing.T) {
	t.Parallel()
	remote, _, held := hold(t, sqsserver.Spec{}, 1)
	remote.Inject(sqsserver.Fault{Kind: sqsserver.Hang, Times: 1})
	testkit.Wraps(t, ack(held[0]), context.DeadlineExceeded)
	testkit.Must(t, ack(held[0]))
	wantCount(t, remote, 0)
}

func TestCloseFlushesDeletesUntilItsDeadline(t *testing.T) {
	t.Parallel()
	for kind, want := range map[sqsserver.Kind]error{sqsserver.HoldRequest: nil, sqsserver.Hang: context.DeadlineExceeded} {
		remote, q, held := hold(t, sqsserver.Spec{}, 1)
		slow := remote.Inject(sqsserver.Fault{Kind: kind, Delay: 100 * time.Millisecond})
		var acking errgroup.Group
		acking.Go(func() error { return ack(held[0]) })
		testkit.Eventually(t, "the delete", func() bool { return slow.Hits() == 1 })

		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		closed, acked := q.Close(ctx), acking.Wait()
		cancel()
		if !errors.Is(closed, want) || (acked == nil) != (want == nil) {
			t.Errorf("fault %d: Close gave %v and Ack gave %v", kind, closed, acked)
		}
	}
}
