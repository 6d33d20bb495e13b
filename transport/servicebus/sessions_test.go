package servicebus

import (
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver/busserver"
	"github.com/drover/drover/transport"
)

func TestSessionsStayInOrderThroughReleases(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{Sessions: true})
	groups, ids := numbered("g", 12), numbered("m", 10)
	for _, group := range groups {
		r.send(group, ids...)
	}
	q := r.open()
	random := rand.New(rand.NewPCG(1, 2))
	done := map[string][]string{}
	held := r.take(q, len(groups)) // every session at once
	for finished := 0; finished < len(groups)*len(ids); held = nil {
		if held == nil {
			held = r.take(q, 1)
		}
		var settling sync.WaitGroup
		for _, d := range held {
			settle := func() error { return d.Release(r.ctx, transport.History{}) }
			if d.Receives > 2 || random.IntN(8) > 0 {
				settle = func() error { return d.Ack(r.ctx) }
				done[d.Group] = append(done[d.Group], d.ID)
				finished++
			}
			settling.Go(func() {
				if err := settle(); err != nil {
					t.Error(err)
				}
			})
		}
		settling.Wait()
	}
	for _, group := range groups {
		if !slices.Equal(done[group], ids) {
			t.Errorf("%s ran in the order %v", group, done[group])
		}
	}
}

func TestReleaseDoesNotChargeTheNextMessage(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{Sessions: true})
	r.send("group", "1", "2")
	q := r.open()
	for range 3 {
		testkit.Must(t, r.expect(q, "1").Release(r.ctx, transport.History{}))
	}
	testkit.Must(t, r.expect(q, "1").Ack(r.ctx))
	if d := r.expect(q, "2"); d.Receives != 1 {
		t.Errorf("the next message has %d receives", d.Receives)
	}
}

func TestRevokedSessionIsAcceptedAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{Sessions: true})
	ids := numbered("m", 4)
	r.send("group", ids...)
	q := r.open()
	d := r.expect(q, ids[0])
	testkit.Must(t, r.server.RevokeLocks(r.name))
	_, err := d.Extend(r.ctx)
	wantLost(t, "Extend", err)
	if !d.Lost() {
		t.Error("Lost is false of a session that was revoked")
	}
	for _, id := range ids {
		testkit.Must(t, r.expect(q, id).Ack(r.ctx))
	}
}

func TestShortHandlersKeepTheSessionLock(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{Sessions: true, Lock: 2 * time.Second})
	ids := numbered("m", 30)
	r.send("group", ids...)
	q := r.open()
	for _, id := range ids {
		d := r.expect(q, id)
		time.Sleep(100 * time.Millisecond)
		testkit.Must(t, d.Ack(r.ctx))
	}
	if r.counts().Renewals == 0 {
		t.Error("the session outlasted its lock with no renewal")
	}
}

func TestSessionsFollowDemand(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{Sessions: true})
	for _, group := range numbered("g", 10) {
		r.send(group, "1", "2")
	}
	held := r.take(r.open(), 3)
	if locked := r.counts().Sessions; locked != 3 {
		t.Errorf("%d sessions are locked for 3 deliveries", locked)
	}
	for _, d := range held {
		testkit.Must(t, d.Ack(r.ctx))
	}
	testkit.Eventually(t, "the sessions to be let go", func() bool { return r.counts().Sessions == 0 })
}

func TestIdleSessionIsReleased(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{Sessions: true})
	r.send("group", "a")
	testkit.Must(t, r.expect(r.open(), "a").Ack(r.ctx))
	testkit.Eventually(t, "the session to be let go", func() bool { return r.counts().Sessions == 0 })
}

// The server prefers the session with the oldest message, which is the busy one.
func TestBusySessionGivesWay(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{Sessions: true})
	const backlog = 500
	r.send("busy", numbered("m", backlog)...)
	r.send("quiet", "last")
	b := newBroker(t, r.server.URL())
	b.timing = &timing{silence: patience, attach: patience, turn: 200 * time.Millisecond}
	q := r.openWith(b, transport.Options{})
	for range backlog / 2 {
		d := r.take(q, 1)[0]
		if d.Group == "quiet" {
			return
		}
		time.Sleep(20 * time.Millisecond) // the next message is fetched by now, so the session never idles
		testkit.Must(t, d.Ack(r.ctx))
		time.Sleep(5 * time.Millisecond)
	}
	t.Error("the quiet session starved")
}

func TestExtraConnectionsCloseWithTheirSessions(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{Sessions: true})
	groups := numbered("g", 8)
	for _, group := range groups {
		r.send(group, "a")
	}
	b, proxy := r.proxy()
	held := r.take(r.openWith(b, transport.Options{}), len(groups))
	if n := proxy.Connections(); n < 2 {
		t.Errorf("the sessions were accepted over %d connections", n)
	}
	for _, d := range held {
		testkit.Must(t, d.Ack(r.ctx))
	}
	testkit.Eventually(t, "one connection", func() bool { return proxy.Connections() == 1 })
}

func TestManyAcceptsAreUnderWayAtOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{Sessions: true})
	proxied, proxy := r.proxy()
	client, err := proxied.newClient()
	testkit.Must(t, err)
	t.Cleanup(func() { hangUp(client) })
	for _, c := range []struct {
		broker               *Broker
		accepts, connections int
	}{
		{proxied, 64, 32},
		{&Broker{Namespace: proxied.Namespace, Client: client}, 2, 1},
	} {
		q := r.openWith(c.broker, transport.Options{})
		p := q.conn.sessions
		p.update(func() { p.streak = 1000 }) // as under a backlog
		testkit.Must(t, p.accept(1000))
		p.update(func() {
			if p.accepting != c.accepts {
				t.Errorf("%d accepts are under way, want %d", p.accepting, c.accepts)
			}
		})
		testkit.Eventually(t, "the connections", func() bool { return proxy.Connections() == c.connections })
		testkit.Must(t, q.Close(r.ctx))
		testkit.Eventually(t, "the extra connections to close", func() bool { return proxy.Connections() <= 1 })
	}
}
