package chaos

import (
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/drover/drover/internal/ledger"
	"github.com/drover/drover/internal/testkit"
)

const crashLease = 2 * time.Second

// convicting are the setups in which Drover can prove which message kills a worker.
var convicting = []setup{
	{name: "classic", broker: classic},
	{name: "quorum", broker: quorum},
	{name: "classic-redis", broker: classic, guard: redis, lease: crashLease},
	{name: "quorum-redis", broker: quorum, guard: redis, lease: crashLease},
	{name: "sqs-redis", broker: amazon, guard: redis, lease: crashLease},
	{name: "bus-redis", broker: azure, guard: redis, lease: crashLease},
}

// crashLoop starts workers on n messages, of which those at the given places kill them.
func crashLoop(t trial, workers, n int, culprits ...int) {
	testkit.Must(t, t.send(n, func(i int) (task, int) {
		each := task{Work: 50 * time.Millisecond}
		if t.ordered {
			each.Key = string(rune('a' + i%8))
		}
		if slices.Contains(culprits, i) {
			each.Work, each.Doom = 10*time.Millisecond, crashes
		}
		return each, 1
	}))
	t.start(workers)
}

// wantConvictions checks that only the culprits are dead-lettered, each within ten crashes.
func wantConvictions(t trial) {
	a := t.clean()
	runs := runsByID(a)
	for id, reasons := range a.dead {
		// A crash between a copy and its ack leaves two of a message, and each is tried by itself.
		if len(runs[id]) > 10*len(reasons) || !slices.Equal(slices.Compact(slices.Clone(reasons)), []string{"crashed"}) {
			t.Errorf("%s was dead-lettered as %q after %d runs", id, reasons, len(runs[id]))
		}
	}
}

func TestAMessageThatKillsTheWorkerIsConvicted(t *testing.T) {
	eachSetup(t, func(t trial) {
		crashLoop(t, 1, 20, 7)
		wantConvictions(t)
	}, convicting...)
}

func TestSeveralSuchMessagesAreConvicted(t *testing.T) {
	eachSetup(t, func(t trial) {
		crashLoop(t, 2, 300, 40, 41, 200)
		wantConvictions(t)
	}, convicting...)
}

func TestAnOrderedQueueConvictsWithAStore(t *testing.T) {
	eachSetup(t, func(t trial) {
		crashLoop(t, 1, 80, 7)
		wantConvictions(t)
	},
		setup{name: "classic", broker: classic, guard: redis, ordered: true, lease: crashLease},
		setup{name: "quorum", broker: quorum, guard: redis, ordered: true, lease: crashLease},
	)
}

// Nothing can be proved here, so those that wait behind the culprit may be dead-lettered with it.
func TestAnOrderedQueueLosesNothingWithNoStore(t *testing.T) {
	eachSetup(t, func(t trial) {
		crashLoop(t, 1, 24, 7)
		a := t.audited()
		for _, v := range a.Violations {
			if v.Rule != ledger.WronglyDead || a.dead[v.ID][0] != "delivery_limit" {
				t.Error(v)
			}
		}
	}, setup{name: "quorum", broker: quorum, ordered: true})
}

func TestWithNoStoreTheBrokersLimitTakesOnlyTheCulprit(t *testing.T) {
	eachSetup(t, func(t trial) {
		crashLoop(t, 1, 40, 7)
		t.clean()
	},
		setup{name: "sqs", broker: amazon, lease: crashLease, receiveLimit: 10, retry: "{}"},
		setup{name: "bus", broker: azure, lease: crashLease, receiveLimit: 10, retry: "{}"},
	)
}

func TestKillsDeploysAndReconnectsConvictNothing(t *testing.T) {
	const messages, upsets = 660, 9
	eachSetup(t, func(t trial) {
		t.sendAlike(messages, task{Work: 400 * time.Millisecond}, 1)
		t.start(2)
		for i := range upsets {
			t.await((i+1)*messages/(upsets+2), succeeded)
			switch i % 3 {
			case 0:
				t.kill(i % 2)
			case 1:
				t.fleet.end(t.fleet.seats[i%2], syscall.SIGTERM)
			case 2:
				t.links[0].Cut()
			}
		}

		// Each worker runs one suspect at a time, so a queue that is barely slowed has few runs with little company.
		runs, lone := t.clean().ledger.Runs, 0
		for _, run := range runs {
			running := 0
			for _, other := range runs {
				if !other.Start.After(run.End) && !run.Start.After(other.End) {
					running++
				}
			}
			if running <= 3 {
				lone++
			}
		}
		if lone > messages/10 {
			t.Errorf("%d of %d runs had little company", lone, len(runs))
		}
	}, convicting...)
}
