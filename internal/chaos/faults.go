package chaos

import (
	"math/rand/v2"
	"sync"
	"syscall"
	"time"

	"github.com/drover/drover/internal/testserver"
)

// lease is how long leases and claims last, unless a setup says otherwise.
const lease = 3 * time.Second

// fault is one kind of thing that can go wrong.
type fault struct {
	name string
	// inject returns when the fault is over.
	inject func(dice *rand.Rand) error
	// on, if set, is the shared server that it needs to itself.
	on sync.Locker
	// alone says that no other fault of the rig may overlap it.
	alone bool
	// slow says that recovery can take tens of seconds.
	slow bool
	// ends says that it ends a worker.
	ends bool
}

// linger lets a fault last: sometimes for less than a lease, and sometimes for more.
func linger(dice *rand.Rand) { time.Sleep(between(dice, lease/10, lease*3/2)) }

func between(dice *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(dice.Int64N(int64(most-least)+1))
}

func (r *rig) workerFaults() []fault {
	anySeat := func(dice *rand.Rand) *seat { return r.fleet.seats[dice.IntN(len(r.fleet.seats))] }
	end := func(name string, sig syscall.Signal) fault {
		return fault{name: name, ends: true, inject: func(dice *rand.Rand) error {
			r.fleet.end(anySeat(dice), sig)
			return nil
		}}
	}
	return []fault{
		end("worker: kill -9", syscall.SIGKILL),
		end("worker: SIGTERM", syscall.SIGTERM),
		{name: "worker: SIGSTOP past the lease", inject: func(dice *rand.Rand) error {
			return r.fleet.freeze(func() error {
				time.Sleep(between(dice, lease*3/2, lease*3))
				return nil
			}, anySeat(dice))
		}},
		{name: "worker: config reload", inject: func(dice *rand.Rand) error {
			const noticed = 2 * time.Second
			defer time.Sleep(noticed)
			if err := r.configure(tuning{concurrency: 1 + dice.IntN(64), paused: dice.IntN(3) == 0}); err != nil {
				return err
			}
			time.Sleep(noticed)
			return r.configure(tuning{concurrency: 16 + dice.IntN(32)})
		}},
	}
}

// link is the network between a rig's workers and the nodes of one server.
type link []*testserver.Proxy

func (l link) addrs() (addrs []string) {
	l.each(func(p *testserver.Proxy) { addrs = append(addrs, p.Addr()) })
	return addrs
}

func (l link) each(f func(*testserver.Proxy)) {
	for _, proxy := range l {
		f(proxy)
	}
}

func (l link) faults(to string) []fault {
	// These are never undone: the worker must notice, and connect again.
	lasting := func(name string, slow bool, spoil func(*testserver.Proxy)) fault {
		return fault{name: to + " link: " + name, slow: slow, inject: func(*rand.Rand) error {
			l.each(spoil)
			return nil
		}}
	}
	return []fault{
		lasting("cut", false, (*testserver.Proxy).Cut),
		lasting("silent stall", true, (*testserver.Proxy).Stall),
		lasting("lost replies", true, (*testserver.Proxy).LoseReplies),
		{name: to + " link: outage", inject: func(dice *rand.Rand) error {
			l.each(func(p *testserver.Proxy) { p.Refuse(true); p.Cut() })
			linger(dice)
			l.each(func(p *testserver.Proxy) { p.Refuse(false) })
			return nil
		}},
		{name: to + " link: latency", inject: func(dice *rand.Rand) error {
			rtt := between(dice, 20*time.Millisecond, lease/3)
			l.each(func(p *testserver.Proxy) { p.SetLatency(rtt) })
			linger(dice)
			l.each(func(p *testserver.Proxy) { p.SetLatency(0) })
			return nil
		}},
	}
}
