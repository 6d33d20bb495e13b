package servicebus

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver/busserver"
	"github.com/drover/drover/transport"
)

// eachKind runs a test on a plain queue and on one with sessions.
func eachKind(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	for name, sessions := range map[string]bool{"Queue": false, "Sessions": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newRig(t, busserver.Spec{Sessions: sessions}))
		})
	}
}

func wantLost(t *testing.T, call string, err error) {
	t.Helper()
	if !errors.Is(err, transport.ErrLeaseLost) {
		t.Fatalf("%s gave %v, want ErrLeaseLost", call, err)
	}
}

// The SDK alone would repeat the refused settlement, send nothing, and return nil.
func TestThrottledAckIsNeverTakenForDone(t *testing.T) {
	eachKind(t, func(t *testing.T, r *rig) {
		r.send("group", "a")
		d := r.expect(r.open(), "a")
		testkit.Must(t, r.server.Throttle(r.name, 1000))
		for range 2 {
			if err := d.Ack(r.ctx); err == nil || errors.Is(err, transport.ErrLeaseLost) {
				t.Fatalf("a throttled Ack gave %v", err)
			}
		}
		testkit.Must(t, r.server.Throttle(r.name, 0))
		testkit.Must(t, d.Ack(r.ctx))
		if c := r.counts(); c.Completed != 1 || c.Locked != 0 {
			t.Errorf("after Ack the queue has %+v", c)
		}
	})
}

func TestThrottledCopyKeepsTheOriginal(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{})
	r.send("", "a")
	d := r.expect(r.open(), "a")
	testkit.Must(t, r.server.Throttle(r.name, 1))
	if err := d.Retry(r.ctx, time.Hour, transport.History{}); err == nil || errors.Is(err, errors.ErrUnsupported) || r.counts().Locked != 1 {
		t.Fatalf("a throttled Retry gave %v and left %+v", err, r.counts())
	}
	testkit.Must(t, d.Retry(r.ctx, time.Hour, transport.History{}))
	if c := r.counts(); c.Scheduled != 1 || c.Locked != 0 {
		t.Errorf("after Retry the queue has %+v", c)
	}
}

func TestAckOfRevokedLock(t *testing.T) {
	eachKind(t, func(t *testing.T, r *rig) {
		q := r.open()
		r.send("group", "a")
		d := r.expect(q, "a")
		testkit.Must(t, r.server.RevokeLocks(r.name))
		wantLost(t, "Ack", d.Ack(r.ctx))
		testkit.Must(t, r.expect(q, "a").Ack(r.ctx))
	})
}

func TestRetryAfterExpirySendsNoCopy(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{Lock: time.Second})
	r.send("", "a")
	d := r.expect(r.open(), "a")
	testkit.Eventually(t, "the lock to expire", func() bool { return r.counts().Locked == 0 })
	wantLost(t, "Retry", d.Retry(r.ctx, time.Hour, transport.History{}))
	if c := r.counts(); c.Scheduled != 0 || c.Ready != 1 {
		t.Errorf("the queue has %+v", c)
	}
}

func TestDroppedLinksAndConnections(t *testing.T) {
	eachKind(t, func(t *testing.T, r *rig) {
		q := r.open()
		for _, drop := range []func(string) error{r.server.DropLinks, r.server.DropConnections} {
			r.send("group", "a")
			stale := r.expect(q, "a")
			testkit.Must(t, drop(r.name))
			d := r.expect(q, "a")
			testkit.Eventually(t, "Lost", stale.Lost)
			wantLost(t, "Ack", stale.Ack(r.ctx))
			if q.info.Retry == transport.RetryByCopy {
				testkit.Must(t, d.Retry(r.ctx, 0, transport.History{}))
				d = r.expect(q, "a")
			}
			testkit.Must(t, d.Ack(r.ctx))
		}
		testkit.Eventually(t, "an empty queue", func() bool { c := r.counts(); return c.Ready+c.Locked == 0 })
	})
}

func TestForgottenLinkIsReplaced(t *testing.T) {
	eachKind(t, func(t *testing.T, r *rig) {
		b := newBroker(t, r.server.URL())
		b.timing = &timing{silence: time.Second, attach: patience, turn: patience}
		q := r.openWith(b, transport.Options{})
		r.send("group", "a")
		testkit.Must(t, r.expect(q, "a").Ack(r.ctx))
		testkit.Must(t, r.server.ForgetLinks(r.name))
		r.send("group", "b")
		testkit.Must(t, r.take(q, 1)[0].Ack(r.ctx))
	})
}

func TestReplacingAQuietLinkKeepsItsLocks(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{})
	b := newBroker(t, r.server.URL())
	b.timing = &timing{silence: 300 * time.Millisecond, attach: patience}
	q := r.openWith(b, transport.Options{})
	r.send("", "a")
	d := r.expect(q, "a")
	for range 3 {
		_, err := q.Receive(r.ctx, 1)
		testkit.Must(t, err)
	}
	testkit.Must(t, d.Ack(r.ctx))
	testkit.Eventually(t, "the old links to close", func() bool { return r.counts().Links == 1 })
}

func TestAnOldLinkIsReplacedAndKeepsItsLocks(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{})
	q := r.open()
	r.send("", "a")
	d := r.expect(q, "a")
	old := d.Receipt.(*receipt).holder.(*link)
	old.born = old.born.Add(-maxLinkAge)
	r.send("", "b")
	if r.expect(q, "b").Receipt.(*receipt).holder == holder(old) {
		t.Error("the old link still receives")
	}
	testkit.Must(t, d.Ack(r.ctx))
}

func TestOneDeadLinkSparesTheOthersLocks(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{})
	q := r.open()
	r.send("", "a")
	d := r.expect(q, "a")
	pool := q.conn.pool
	testkit.Must(t, pool.grow(r.ctx))
	hangUp(pool.idle[1].Receiver)
	if _, err := q.Receive(r.ctx, 1); err == nil {
		t.Fatal("a closed link received")
	}
	testkit.Must(t, d.Ack(r.ctx))
}

func TestASessionWaitsForASlowFirstMessage(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{Sessions: true})
	b, proxy := r.proxy()
	q := r.openWith(b, transport.Options{})
	r.send("group", "a")
	proxy.SetLatency(200 * time.Millisecond)
	_, err := q.Receive(r.ctx, 1) // only a probe
	testkit.Must(t, err)
	testkit.Must(t, q.conn.sessions.accept(1))
	testkit.Eventually(t, "the session to be granted", func() bool { return r.counts().Sessions == 1 })
	proxy.SetLatency(2 * sessionIdle)
	defer proxy.SetLatency(0)
	select {
	case <-q.conn.sessions.offers:
	case <-time.After(patience):
		t.Error("the session was given up before its message came")
	}
}

func TestSilentBrokerIsAnOutage(t *testing.T) {
	eachKind(t, func(t *testing.T, r *rig) {
		b, proxy := r.proxy()
		b.timing = &timing{silence: 500 * time.Millisecond, attach: 2 * time.Second, turn: patience}
		q := r.openWith(b, transport.Options{})
		r.send("group", "a")
		stale := r.expect(q, "a")
		proxy.Stall()
		var err error
		for err == nil {
			_, err = q.Receive(r.ctx, 1)
		}
		if r.ctx.Err() != nil || errors.Is(err, transport.ErrSetup) || !stale.Lost() {
			t.Fatalf("Receive gave %v, and Lost is %t", err, stale.Lost())
		}
		testkit.Must(t, r.expect(q, "a").Ack(r.ctx))
	})
}

func TestUnansweredSettlementEndsASilentConnection(t *testing.T) {
	eachKind(t, func(t *testing.T, r *rig) {
		b, proxy := r.proxy()
		b.timing = &timing{silence: time.Hour, attach: 2 * time.Second, turn: patience}
		q := r.openWith(b, transport.Options{})
		r.send("group", "a")
		d := r.expect(q, "a")
		proxy.Stall()
		if err := d.Ack(r.ctx); err == nil {
			t.Fatal("an unanswered ack succeeded")
		}
		testkit.Eventually(t, "the connection to end", d.Lost)
	})
}

func TestSilenceWhileTheSDKHandsAMessageBack(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{})
	b, proxy := r.proxy()
	b.timing = &timing{silence: 5 * time.Second, attach: 2 * time.Second, turn: patience}
	q := r.openWith(b, transport.Options{})
	r.send("", "a")
	testkit.Must(t, r.take(q, 1)[0].Ack(r.ctx))
	ctx, cancel := context.WithTimeout(r.ctx, 200*time.Millisecond)
	defer cancel()
	_, _ = q.Receive(ctx, 20) // only to leave credit unused

	// The message is still on its way when the link stalls.
	proxy.SetLatency(2 * time.Second)
	r.send("", "b")
	time.Sleep(300 * time.Millisecond)
	proxy.Stall()
	time.Sleep(time.Second)

	start := time.Now()
	for err := error(nil); err == nil; {
		_, err = q.Receive(r.ctx, 1)
	}
	if took := time.Since(start); took > patience {
		t.Errorf("the outage took %v to show", took)
	}
	testkit.Eventually(t, "the silent connection to close", func() bool { return proxy.Connections() == 0 })
}

func TestUnusedCreditStrandsNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{})
	q := r.open()
	_, err := q.Receive(r.ctx, 1)
	testkit.Must(t, err)
	ctx, cancel := context.WithTimeout(r.ctx, 200*time.Millisecond)
	defer cancel()
	if _, err := q.Receive(ctx, 20); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("Receive gave %v", err)
	}
	r.send("", numbered("m", 5)...)
	for _, d := range r.take(r.open(), 5) {
		if d.Receives != 1 {
			t.Errorf("%s was charged %d receives", d.ID, d.Receives)
		}
	}
}

func TestExpiryAllowsForClocks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for left, want := range map[time.Duration]time.Duration{
			time.Minute:  54 * time.Second,
			time.Hour:    270 * time.Second,
			-time.Minute: assumedLock,
		} {
			if got := time.Until(renewedExpiry(time.Now().Add(left))); got != want {
				t.Errorf("a lock with %v left lasts %v, want %v", left, got, want)
			}
		}
	})
}
