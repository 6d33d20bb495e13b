package chaos

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/drover/drover/internal/ledger"
	"github.com/drover/drover/internal/testkit"
)

func TestOnlyWorkCutOffByAKillRepeats(t *testing.T) {
	const messages, kills = 1400, 6
	eachSetup(t, func(t trial) {
		t.sendAlike(messages, task{Work: 200 * time.Millisecond}, 2)
		t.start(3)
		for i := range kills {
			t.await((i+1)*messages/(kills+2), succeeded)
			t.kill(i % 3)
		}
		a := t.clean()

		// A run may be repeated only if its worker was killed before it had recorded it.
		cutOff := map[string]int{}
		for _, p := range t.fleet.processes() {
			events, err := readJournal(p.journal, t.name)
			testkit.Must(t, err)
			unrecorded := map[string]bool{}
			for _, e := range events {
				unrecorded[e.id] = e.kind != recorded
			}
			for id, open := range unrecorded {
				if open && p.ending == syscall.SIGKILL {
					cutOff[id]++
				}
			}
		}
		for id, runs := range runsByID(a) {
			if len(runs) > 1+cutOff[id] {
				t.Errorf("%s ran %d times, and was cut off %d times", id, len(runs), cutOff[id])
			}
		}
		// Each kill catches 16 running, and at most a few rounds that wait for their record.
		if len(cutOff) == 0 || len(cutOff) > kills*16*4 {
			t.Errorf("%d kills cut off %d messages", kills, len(cutOff))
		}
		t.Logf("%d runs for %d messages; %d succeeded twice", len(a.ledger.Runs), messages, a.Repeats)
	},
		setup{name: "classic", broker: classic, guard: redis, lease: 5 * time.Second},
		setup{name: "quorum", broker: quorum, guard: redis, lease: 5 * time.Second},
	)
}

func TestSIGTERMFinishesWhatRunsAndStartsNothing(t *testing.T) {
	const slots, messages = 16, 48
	eachSetup(t, func(t trial) {
		t.sendAlike(messages, task{Work: 2 * time.Second}, 1)
		t.start(1)
		t.await(slots, started)
		testkit.Must(t, t.fleet.stop(syscall.SIGTERM))

		// On a busy machine the signal may come late, and meet the second round.
		began, signaled := t.count(started), t.fleet.processes()[0].signaled
		l, err := t.ledger(t.consumer, excuses{})
		testkit.Must(t, err)
		for _, run := range l.Runs {
			if !run.Succeeded || run.Start.After(signaled.Add(time.Second)) {
				t.Errorf("signaled at %v, and then: %+v", signaled, run)
			}
		}
		testkit.Must(t, t.awaitBacklog(messages-began))
		if left, err := t.queue.left(); left != messages-began || err != nil {
			t.Errorf("%d of %d ran, and %d are left: %v", began, messages, left, err)
		}
	},
		setup{name: "classic", broker: classic, guard: redis},
		setup{name: "quorum", broker: quorum},
		setup{name: "sqs", broker: amazon},
		setup{name: "bus", broker: azure},
	)
}

func TestBackoffSurvivesAKillAndABrokerRestart(test *testing.T) {
	test.Parallel()
	const messages, delay = 50, 10 * time.Second
	var s servers // its own, because it takes one down
	test.Cleanup(s.stop)
	t := newTrial(test, &s, setup{name: "classic", broker: classic, retry: "{initial_delay: 10s}"})
	rabbit, err := s.rabbit.Get(startRabbit)
	testkit.Must(t, err)
	t.sendAlike(messages, task{Flakes: 1}, 1)
	testkit.Must(t, t.configure(tuning{concurrency: 16, noBreaker: true}))
	t.start(1)
	t.await(messages, failed)
	testkit.Must(t, eventually(time.Minute, func() error {
		held, err := rabbit.Unacked(t.queue.name)
		if err == nil && held > 0 && t.count(succeeded) == 0 {
			return fmt.Errorf("%d messages are not in a retry queue", held)
		}
		return err
	}))
	t.kill(0)
	testkit.Must(t, rabbit.Restart())

	for id, runs := range runsByID(t.clean()) {
		if waited := runs[1].Start.Sub(runs[0].End); runs[1].Attempt != 2 || waited < delay {
			t.Errorf("%s came back after %v as attempt %d", id, waited, runs[1].Attempt)
		}
	}
}

var shortLeases = []setup{{name: "sqs", broker: amazon}, {name: "bus", broker: azure}}

func TestHandlersLongerThanTheLeaseRunOnce(t *testing.T) {
	const messages = 20
	eachSetup(t, func(t trial) {
		testkit.Must(t, t.configure(tuning{concurrency: 4}))
		t.sendAlike(messages, task{Work: 7 * time.Second}, 1)
		t.start(2)
		if a := t.clean(); len(a.ledger.Runs) != messages {
			t.Errorf("%d messages made %d runs", messages, len(a.ledger.Runs))
		}
	}, shortLeases...)
}

func TestAKilledWorkersMessagesReturnInALease(t *testing.T) {
	const messages = 4
	eachSetup(t, func(t trial) {
		t.start(2)
		testkit.Must(t, t.fleet.awaitConsuming())
		t.sendAlike(messages, task{Work: 7 * time.Second}, 1)
		t.await(messages, started)
		busier := 0
		if countIn(t.fleet.occupant(t.fleet.seats[0]).journal, started) < messages/2 {
			busier = 1
		}
		t.kill(busier)
		killed := time.Now()

		cutOff := 0
		for id, runs := range runsByID(t.clean()) {
			if runs[0].Succeeded {
				continue // the other worker had it
			}
			cutOff++
			if waited := runs[1].Start.Sub(killed); len(runs) != 2 || waited > 3*lease {
				t.Errorf("%s ran %d times, the second %v after the kill", id, len(runs), waited)
			}
		}
		if cutOff == 0 {
			t.Error("the kill cut off nothing")
		}
	}, shortLeases...)
}

func TestTheAuditCatchesSabotage(t *testing.T) {
	t.Parallel()
	for harm, rule := range map[sabotage]ledger.Rule{ackEarly: ledger.Lost, unfenced: ledger.Overlapped, forgetful: ledger.RanAfterDone} {
		t.Run(string(harm), func(test *testing.T) {
			test.Parallel()
			t := newTrial(test, &common, setup{name: "bus", broker: azure, guard: redis})
			t.fleet.env = append(t.fleet.env, sabotageVariable+"="+string(harm))
			copies := 2
			if harm == ackEarly {
				copies = 1
			}
			t.sendAlike(8, task{Work: 3 * time.Second}, copies)
			t.start(1)
			t.await(8, started)
			if harm == ackEarly {
				t.kill(0)
			}
			if a := t.audited(); !slices.ContainsFunc(a.Violations, func(v ledger.Violation) bool { return v.Rule == rule }) {
				t.Errorf("the audit found %v, want %q", a.Violations, rule)
			}
		})
	}
}
