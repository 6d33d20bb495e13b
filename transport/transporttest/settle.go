package transporttest

import (
	"errors"
	"time"

	"github.com/drover/drover/transport"
)

// checkAck settles out of order, which an ack for "all up to here" gets wrong.
func checkAck(r *rig) {
	r.send("a", "b", "c")
	c := r.worker()
	held := c.take(3)
	r.ack(held[2], held[0])
	c.close()

	c = r.worker()
	r.ack(c.one(held[1].ID))
	r.gone(c, "after it was acked")
}

func checkAckUnderEndedContext(r *rig) {
	r.send("a")
	c := r.worker()
	d := c.one("a")
	if d.Ack(ended()) != nil {
		r.must("Ack after one that failed with its context", d.Ack(r.ctx()))
	}
	r.gone(c, "after it was acked")
}

func checkRelease(r *rig) {
	r.send("a")
	c := r.worker()
	d, h := c.one("a"), history()
	// On a slow machine even a released message may return only after its lease
	// would have ended, but hardly three times running.
	for range 3 {
		released := d
		r.must("Release", d.Release(r.ctx(), h))
		d = c.one("a")
		inTime := released.Expires.IsZero() || time.Now().Before(released.Expires)
		if d.Receives < 2 {
			r.Errorf("Receives is %d after a Release", d.Receives)
		}
		if d.History != (transport.History{}) {
			r.hasHistory(d, h)
		}
		if inTime {
			r.ack(d)
			return
		}
	}
	r.Errorf("a released message comes back only when its lease ends")
}

func checkRetry(r *rig) {
	r.send("a")
	c := r.worker()
	d, h, mode := c.one("a"), history(), c.Info().Retry
	// Longer than a lease, and no whole number of seconds.
	delay := r.target.Lease + 700*time.Millisecond
	start := time.Now()
	err := d.Retry(r.ctx(), delay, h)
	if mode == transport.RetryUnsupported {
		if !errors.Is(err, errors.ErrUnsupported) {
			r.Fatalf("Retry returned %v, though Info says RetryUnsupported", err)
		}
		r.ack(d)
		return
	}
	r.must("Retry", err)
	c.close() // the wait must not depend on this worker

	c = r.worker()
	d = c.one("a")
	if waited := time.Since(start); waited < delay-slack {
		r.Errorf("a retry after %v came back in %v", delay, waited)
	}
	wantReceives := 2
	if mode == transport.RetryByCopy {
		wantReceives = 1
	} else {
		h = transport.History{}
	}
	r.hasHistory(d, h)
	if d.Receives != wantReceives {
		r.Errorf("Receives is %d after a retry, want %d", d.Receives, wantReceives)
	}

	// A copy of a copy keeps the first ID and takes the new History.
	if mode == transport.RetryByCopy {
		h.Failures++
	}
	r.must("Retry", d.Retry(r.ctx(), 0, h))
	d = c.one("a")
	r.hasHistory(d, h)
	r.ack(d)
	r.gone(c, "after its retry was acked")
}

func checkExtend(r *rig) {
	lease := r.target.Lease
	if lease == 0 {
		r.Skip("leases last as long as their link")
	}
	r.send("a")
	c, rival := r.worker(), r.worker()
	d := c.one("a")
	for until := time.Now().Add(lease * 3 / 2); time.Now().Before(until); {
		asked := time.Now()
		expires, err := d.Extend(r.ctx())
		r.must("Extend", err)
		if expires.Before(asked.Add(lease/4)) || time.Until(expires) > lease+slack {
			r.Fatalf("Extend gave a lease of %v another %v", lease, expires.Sub(asked))
		}
		rival.quiet(lease/5, "while another worker was extending its lease")
	}
	if d.Lost() {
		r.Errorf("Lost is true of a lease that was kept")
	}
	r.ack(d)
}

func checkExpiry(r *rig) {
	if r.target.Lease == 0 {
		r.Skip("leases last as long as their link")
	}
	r.send("a")
	stale := r.worker().one("a")
	d := r.worker().one("a")
	if early := time.Until(stale.Expires); early > slack {
		r.Errorf("the message was delivered again %v before Expires", early)
	}
	if d.Receives < 2 {
		r.Errorf("Receives is %d after a lease ended", d.Receives)
	}
	_, err := stale.Extend(r.ctx())
	if (err != nil || r.target.Fenced) && !errors.Is(err, transport.ErrLeaseLost) {
		r.Errorf("Extend on a lease that had ended returned %v, want ErrLeaseLost", err)
	}
	r.ack(d)
}

func checkClose(r *rig) {
	r.send("a")
	c := r.worker()
	d := c.one("a")
	c.quiet(moment/4, "twice") // leaves a Receive for Close to end
	c.close()
	if r.target.Lease == 0 && !d.Lost() {
		r.Errorf("Lost is false of a lease whose link is closed")
	}
	if late, err := c.Receive(r.ctx(), 1); err == nil || len(late) > 0 {
		r.Errorf("Receive after Close returned %q, %v", ids(late), err)
	}
	again := r.worker().one("a")
	// Service Bus does not count the receives of a session that was closed.
	if again.Receives < 2 && !c.Info().Grouped {
		r.Errorf("Receives is %d after its holder closed", again.Receives)
	}
	r.ack(again)
}

func checkIsolate(r *rig) {
	c := r.worker()
	isolator := as[transport.Isolator](c)
	next := func() *transport.Delivery {
		d, err := isolator.NextIsolated(r.ctx())
		r.must("NextIsolated", err)
		return d
	}
	if d := next(); d != nil {
		r.Fatalf("NextIsolated returned %q from an empty side queue", d.ID)
	}
	h := history()
	for _, id := range []string{"a", "b"} {
		r.send(id)
		r.must("Isolate", isolator.Isolate(r.ctx(), c.one(id), h))
	}
	c.quiet(moment, "after it was isolated")

	var d *transport.Delivery
	for _, id := range []string{"a", "b"} {
		if d != nil {
			r.ack(d)
		}
		if !eventually(func() bool { d = next(); return d != nil }) {
			r.Fatalf("NextIsolated never returned %q", id)
		}
		r.intact(d, message(id))
		r.hasHistory(d, h)
		if d.Receives != 1 {
			r.Errorf("Receives is %d for a new copy on the side queue", d.Receives)
		}
	}
	if c.Info().Retry != transport.RetryUnsupported {
		r.must("Retry", d.Retry(r.ctx(), 0, h))
		d = c.one("b")
	}
	r.ack(d)
	r.gone(c, "after it was acked")
	isolator = as[transport.Isolator](r.worker())
	if d := next(); d != nil {
		r.Errorf("%q is still on the side queue after it was settled", d.ID)
	}
}
