package chaos

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/drover/drover/internal/testserver"
)

const (
	// A soak sends each queue soakBurst messages every soakPace: 250 a second in all.
	soakBurst = 500
	soakPace  = 6 * time.Second
	// restTimeout is how long the worker gets to let go of what it held.
	restTimeout = time.Minute
)

// Soak keeps one worker on all three brokers under faults that do not end it,
// and checks that it is left holding no more than when it had warmed up.
type Soak struct {
	// Seed fixes the messages and the faults.
	Seed uint64
	// Duration is how long the load lasts. The first fifth is the warm-up.
	Duration time.Duration
}

// Run is as [Campaign.Run], and also fails on a leak.
func (s Soak) Run(dir string, out io.Writer) error {
	results := newSummary()
	var shared servers
	defer shared.stop()
	r, err := newRig(&shared, dir,
		setup{name: "quorum-redis", broker: quorum, guard: redis},
		setup{name: "sqs-inbox", broker: amazon, guard: inbox},
		setup{name: "bus-unguarded", broker: azure})
	defer r.close()
	if err != nil {
		return err
	}
	if err := errors.Join(r.fleet.start(1), r.fleet.awaitConsuming()); err != nil {
		return err
	}
	storm := newStorm(r, rand.New(rand.NewPCG(s.Seed, 0)), func(f fault) bool { return f.ends })
	results.fail(s.play(r, storm, out))
	results.conclude(r, storm)
	return results.print(out)
}

func (s Soak) play(r *rig, storm *storm, out io.Writer) error {
	p := r.fleet.occupant(r.fleet.seats[0])
	rounds := int(s.Duration / soakPace)
	if err := load(r, storm, ceil(rounds, 5)); err != nil {
		return err
	}
	baseline, err := p.footprint()
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "warm:", baseline)

	if err := load(r, storm, rounds-ceil(rounds, 5)); err != nil {
		return err
	}
	var last footprint
	err = eventually(restTimeout, func() (err error) {
		time.Sleep(time.Second)
		if last, err = p.footprint(); err == nil && !last.within(baseline) {
			return errors.New("the worker did not return to its warm baseline")
		}
		return err
	})
	fmt.Fprintf(out, "last: %v\n\n", last)
	return err
}

// load gives every burst a fault, and every third a drop of all links too.
// It returns when the worker has come to rest.
func load(r *rig, storm *storm, rounds int) error {
	for round := range rounds {
		next := time.After(soakPace)
		for _, c := range r.consumers {
			if err := c.send(soakBurst, mixed(storm.dice, false, 30*time.Millisecond)); err != nil {
				return err
			}
		}
		storm.strike()
		if round%3 == 0 {
			r.links.each((*testserver.Proxy).Cut)
			storm.count("every link: cut", nil)
		}
		<-next
	}
	storm.running.Wait()
	for _, c := range r.consumers {
		if err := c.awaitBacklog(0); err != nil {
			return err
		}
	}
	// Pools keep as many links as the last burst needed. A last drop makes one rest like another.
	r.links.each((*testserver.Proxy).Cut)
	time.Sleep(3 * lease)
	return nil
}
