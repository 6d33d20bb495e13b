package chaos

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"
	"time"
)

const clock = "15:04:05.000"

// summary adds up the results of rigs that run side by side.
type summary struct {
	began time.Time

	mu       sync.Mutex
	audits   map[string]audit
	faults   map[string]int
	problems error
}

func newSummary() *summary {
	return &summary{began: time.Now(), audits: map[string]audit{}, faults: map[string]int{}}
}

// conclude waits out a rig's storm, finishes the rig and adds its results.
func (s *summary) conclude(r *rig, storm *storm) {
	s.fail(storm.calm())
	audits, err := r.finish()
	s.fail(err)
	for i, a := range audits {
		s.fail(a.explain(r.consumers[i].name))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, a := range audits {
		a.ledger = nil // it is large
		s.audits[r.consumers[i].name] = a
	}
	for name, n := range storm.injected {
		s.faults[name] += n
	}
}

func (s *summary) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.problems = errors.Join(s.problems, err)
}

// print writes the tables, and returns all that went wrong.
func (s *summary) print(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	var messages, violations, faults int
	fmt.Fprintln(table, "scenario\tmessages\tdead-lettered\trepeats\texcused\tviolations")
	for _, name := range slices.Sorted(maps.Keys(s.audits)) {
		a := s.audits[name]
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%d\n", name, a.messages, len(a.dead), a.Repeats, a.excused, len(a.Violations))
		messages, violations = messages+a.messages, violations+len(a.Violations)
	}
	fmt.Fprintln(table, "\nfault\ttimes")
	for _, name := range slices.Sorted(maps.Keys(s.faults)) {
		fmt.Fprintf(table, "%s\t%d\n", name, s.faults[name])
		faults += s.faults[name]
	}
	fmt.Fprintf(table, `
Repeats are successes beyond a message's first: duplicates with no guard, or work cut off before its record.
Excused are breaches of the guard after Redis lost writes in a failover, or by a worker frozen as its handler began.

%d messages, %d faults, %d violations, in %v
`, messages, faults, violations, time.Since(s.began).Round(time.Second))
	return errors.Join(table.Flush(), s.problems)
}

// explain returns the first few violations, each with its message's runs, or nil if there are none.
func (a audit) explain(name string) error {
	if len(a.Violations) == 0 {
		return nil
	}
	var text strings.Builder
	for _, v := range a.Violations[:min(len(a.Violations), 5)] {
		fmt.Fprintf(&text, "\n  %v; recorded %s, dead letters %q", v, a.ledger.Recorded[v.ID].Format(clock), a.dead[v.ID])
		for _, run := range a.ledger.Runs {
			if run.ID == v.ID {
				fmt.Fprintf(&text, "\n    attempt %d ran from %s to %s, succeeded %v, failed %v",
					run.Attempt, run.Start.Format(clock), run.End.Format(clock), run.Succeeded, run.Failed)
			}
		}
	}
	return fmt.Errorf("%s: %d violations, among them:%s", name, len(a.Violations), &text)
}
