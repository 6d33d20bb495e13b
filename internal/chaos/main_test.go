package chaos

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/drover/drover/internal/ledger"
	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver"
)

var common servers

func TestMain(m *testing.M) {
	BecomeWorker()
	_ = flag.Set("test.parallel", "64") // the tests mostly wait for leases
	defer common.stop()
	m.Run()
}

// trial is a rig with one consumer, which fails its test on any error.
type trial struct {
	*testing.T
	*rig
	*consumer
}

// eachSetup runs test on every setup, side by side.
func eachSetup(t *testing.T, test func(trial), setups ...setup) {
	t.Parallel()
	for _, spec := range setups {
		t.Run(spec.name, func(t *testing.T) {
			t.Parallel()
			test(newTrial(t, &common, spec))
		})
	}
}

func newTrial(t *testing.T, s *servers, spec setup) trial {
	r, err := newRig(s, t.ArtifactDir(), spec)
	t.Cleanup(r.close)
	testserver.Require(t, "the brokers", err)
	return trial{t, r, r.consumers[0]}
}

func (t trial) start(workers int) {
	t.Helper()
	testkit.Must(t, t.fleet.start(workers))
}

func (t trial) sendAlike(n int, each task, copies int) {
	t.Helper()
	testkit.Must(t, t.send(n, func(int) (task, int) { return each, copies }))
}

// await waits until the journals hold n events of a kind.
func (t trial) await(n int, k kind) {
	t.Helper()
	testkit.Must(t, eventually(stallTimeout, func() error {
		if got := t.count(k); got < n {
			return fmt.Errorf("%d runs %s, want %d", got, k, n)
		}
		return nil
	}))
}

func (t trial) count(k kind) (n int) {
	for _, p := range t.fleet.processes() {
		n += countIn(p.journal, k)
	}
	return n
}

func countIn(journal string, k kind) int {
	text, _ := os.ReadFile(journal)
	return strings.Count(string(text), string(k))
}

// kill ends the worker in a seat with kill -9.
func (t trial) kill(seat int) { t.fleet.end(t.fleet.seats[seat], syscall.SIGKILL) }

func (t trial) audited() audit {
	t.Helper()
	audits, err := t.finish()
	testkit.Must(t, err)
	return audits[0]
}

// clean finishes the trial, and fails it if any promise was broken.
func (t trial) clean() audit {
	t.Helper()
	a := t.audited()
	testkit.Must(t, a.explain(t.name))
	if a.excused > 0 {
		t.Fatalf("%d violations were excused, with no fault to excuse them", a.excused)
	}
	return a
}

// runsByID returns each message's runs, in the order of their starts.
func runsByID(a audit) map[string][]ledger.Run {
	runs := map[string][]ledger.Run{}
	for _, run := range slices.SortedFunc(slices.Values(a.ledger.Runs), func(a, b ledger.Run) int { return a.Start.Compare(b.Start) }) {
		runs[run.ID] = append(runs[run.ID], run)
	}
	return runs
}
