package chaos

import (
	"errors"
	"io"
	"math/rand/v2"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"time"
)

// scenario is a setup with its share of a campaign's messages. The shares suit
// what each test server can carry.
type scenario struct {
	setup
	share int
}

var scenarios = []scenario{
	{setup{name: "classic-redis", broker: classic, guard: redis}, 24},
	{setup{name: "classic-ordered", broker: classic, ordered: true}, 8},
	{setup{name: "quorum-unguarded", broker: quorum}, 20},
	{setup{name: "quorum-inbox-ordered", broker: quorum, guard: inbox, ordered: true}, 4},
	{setup{name: "three-nodes-sentinel", broker: threeNodes, guard: sentinel}, 12},
	{setup{name: "sqs-unguarded", broker: amazon}, 8},
	{setup{name: "sqs-inbox", broker: amazon, guard: inbox}, 4},
	{setup{name: "sqs-fifo-redis", broker: amazon, guard: redis, ordered: true}, 3},
	{setup{name: "bus-unguarded", broker: azure}, 7},
	{setup{name: "bus-redis-cluster", broker: azure, guard: redisCluster}, 7},
	{setup{name: "bus-sessions-redis", broker: azure, guard: redis, ordered: true}, 3},
}

// Campaign runs scenarios side by side, each with three workers under random faults.
type Campaign struct {
	// Seed fixes the messages and the faults. Timing varies the rest.
	Seed uint64
	// Messages and Faults are the least that all scenarios have together.
	Messages, Faults int
	// Pace is the mean time between one scenario's faults.
	Pace time.Duration
	// Only picks scenarios by name.
	Only *regexp.Regexp
	// Brief leaves out the faults from which recovery can take tens of seconds.
	Brief bool
}

// Run keeps journals and logs in dir, and prints a summary. It returns an
// error if a promise was broken, or if it could not tell.
func (c Campaign) Run(dir string, out io.Writer) error {
	var s servers
	defer s.stop()
	results := newSummary()
	chosen := slices.DeleteFunc(slices.Clone(scenarios), func(sc scenario) bool { return !c.Only.MatchString(sc.name) })
	// All are set up before any fault can take a shared server down.
	var rigs []*rig
	shares := 0
	for _, sc := range chosen {
		r, err := newRig(&s, filepath.Join(dir, sc.name), sc.setup)
		defer r.close()
		if err != nil {
			return err
		}
		rigs, shares = append(rigs, r), shares+sc.share
	}
	if len(rigs) == 0 {
		return errors.New("no scenario has such a name")
	}

	var running sync.WaitGroup
	for i, r := range rigs {
		rounds := ceil(c.Faults, len(rigs))
		burst := ceil(c.Messages*chosen[i].share, shares*rounds)
		dice := rand.New(rand.NewPCG(c.Seed, uint64(i)))
		running.Go(func() {
			storm := newStorm(r, dice, func(f fault) bool { return c.Brief && f.slow })
			results.fail(c.play(r, storm, rounds, burst))
			results.conclude(r, storm)
		})
	}
	running.Wait()
	return results.print(out)
}

// play sends a burst of messages before each fault, so that the fault meets work.
func (c Campaign) play(r *rig, storm *storm, rounds, burst int) error {
	const workers, slots = 3, 3 * 16
	if err := errors.Join(r.fleet.start(workers), r.fleet.awaitConsuming()); err != nil {
		return err
	}
	consumer, dice := r.consumers[0], storm.dice
	busy := c.Pace / 4 // how long a burst takes
	work := min(busy*slots/time.Duration(burst), 200*time.Millisecond)
	if consumer.ordered {
		work /= workers // one may have the whole queue
	}
	for range rounds {
		next := time.After(between(dice, c.Pace/4, c.Pace*7/4))
		if err := consumer.send(burst, mixed(dice, consumer.ordered, work)); err != nil {
			return err
		}
		time.Sleep(between(dice, 0, busy/2))
		storm.strike()
		<-next
	}
	return nil
}

func ceil(n, by int) int { return max((n+by-1)/by, 1) }
