package chaos

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/drover/drover/internal/ledger"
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

// eachLine runs test on every line, side by side.
func eachLine(t *testing.T, test func(trial), lines ...line) {
	t.Parallel()
	for _, spec := range lines {
		t.Run(spec.name, func(t *testing.T) {
			t.Parallel()
			test(newTrial(t, &common, spec))
		})
	}
}

func newTrial(t *testing.T, s *servers, spec line) trial {
	r, err := newRig(s, t.ArtifactDir(), spec)
	t.Cleanup(r.close)
	testserver.Require(t, "the brokers", err)
	return trial{t, r, r.consumers[0]}
}

// privateServers are for a test that takes a server down.
func privateServers(t *testing.T) *servers {
	var s servers
	t.Cleanup(s.stop)
	return &s
}

func (t trial) must(err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (t trial) start(workers int) {
	t.Helper()
	t.must(t.fleet.start(workers))
}

func (t trial) sendAlike(n int, each task, copies int) {
	t.Helper()
	t.must(t.send(n, func(int) (task, int) { return each, copies }))
}

// await waits until the journals hold n events of a kind.
func (t trial) await(n int, k kind) {
	t.Helper()
	t.must(eventually(stallTimeout, func() error {
		if got := t.count(k); got < n {
			return fmt.Errorf("%d runs %s, want %d", got, k, n)
		}
		return nil
	}))
}

func (t trial) count(k kind) (n int) {
	for _, p := range t.fleet.processes() {
		n += countIn(p.journal, string(k))
	}
	return n
}

func countIn(path, word string) int {
	text, _ := os.ReadFile(path)
	return strings.Count(string(text), word)
}

// kill ends the worker in a seat with kill -9, and returns when that was.
func (t trial) kill(seat int) span {
	from := time.Now()
	t.fleet.end(t.fleet.seats[seat], syscall.SIGKILL)
	return span{from, time.Now()}
}

func (t trial) audited() audit {
	t.Helper()
	audits, err := t.finish()
	t.must(err)
	return audits[0]
}

// clean finishes the trial, and fails it if any promise was broken.
func (t trial) clean() audit {
	t.Helper()
	a := t.audited()
	t.must(a.explain(t.name))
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
