// Package ledger checks a record of what was sent and run against Drover's
// promises. It knows nothing of Drover's code, so it cannot share its mistakes.
package ledger

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// Ledger is the record of a run that ended with its queue empty.
type Ledger struct {
	// Guarded says that the idempotency guard was on.
	Guarded bool
	// Sent lists each message once, in the order of sending.
	Sent []Message
	Runs []Run
	// Recorded holds the first time that the store confirmed each ID as done.
	Recorded map[string]time.Time
	// Dead holds the IDs in the dead-letter queue.
	Dead map[string]bool
	// Effects counts the writes that the inbox committed for each ID. It is nil with no inbox.
	Effects map[string]int
}

// Message is one piece of work, however many times it was sent.
type Message struct {
	ID string
	// Key is its order key, or "" if it has none.
	Key string
	// Bad says that it never succeeds.
	Bad bool
}

// Run is one run of the handler.
type Run struct {
	ID    string
	Start time.Time
	// End is when it returned or was fenced off: cancelled, frozen or killed.
	End time.Time
	// Succeeded says that it had its effect and returned nil.
	Succeeded bool
	// Failed says that it returned an error of its own, and was not just cancelled.
	Failed bool
	// Attempt is what the handler was told, or zero where that is only an upper bound.
	Attempt int
}

// Rule is one of the promises.
type Rule string

// The rules that a ledger checks.
const (
	Lost         Rule = "lost"
	RanAfterDone Rule = "ran after done"
	Overlapped   Rule = "overlapped"
	OutOfOrder   Rule = "out of order"
	WronglyDead  Rule = "wrongly dead-lettered"
	NeverSent    Rule = "never sent"
	NotOnce      Rule = "effect not exactly once"
	Overcharged  Rule = "charged an attempt that it did not fail"
)

// Violation is one message that broke one rule.
type Violation struct {
	Rule Rule
	ID   string
}

func (v Violation) String() string { return fmt.Sprintf("%s: %s", v.ID, v.Rule) }

// Report is what a ledger shows.
type Report struct {
	Violations []Violation
	// Repeats counts successes beyond each message's first. A crash between the
	// effect and its record makes them, so they break no rule.
	Repeats int
}

// Check applies every rule to every message.
func (l *Ledger) Check() Report {
	runs := map[string][]Run{}
	for _, run := range l.Runs {
		runs[run.ID] = append(runs[run.ID], run)
	}

	var report Report
	cleared := map[string]time.Time{} // when each key's latest message let the next one start
	for _, m := range l.Sent {
		own := runs[m.ID]
		delete(runs, m.ID)
		slices.SortFunc(own, func(a, b Run) int { return cmp.Or(a.Start.Compare(b.Start), byEnd(a, b)) })
		broke := func(rule Rule, broken bool) {
			if broken {
				report.Violations = append(report.Violations, Violation{rule, m.ID})
			}
		}

		successes := slices.DeleteFunc(slices.Clone(own), func(run Run) bool { return !run.Succeeded })
		report.Repeats += max(len(successes)-1, 0)
		// A worker can die between the inbox's commit and its own note of success.
		broke(Lost, len(successes) == 0 && l.Effects[m.ID] == 0 && !l.Dead[m.ID])
		broke(NotOnce, l.Effects[m.ID] > 1 || l.Effects != nil && l.Effects[m.ID] == 0 && len(successes) > 0)
		broke(Overcharged, overcharged(own))
		broke(WronglyDead, l.Dead[m.ID] && !m.Bad)
		if len(own) == 0 {
			continue
		}
		if l.Guarded {
			recorded, ok := l.Recorded[m.ID]
			broke(RanAfterDone, ok && own[len(own)-1].Start.After(recorded))
			broke(Overlapped, overlap(own))
		}
		if m.Key != "" {
			broke(OutOfOrder, own[0].Start.Before(cleared[m.Key]))
			cleared[m.Key] = slices.MinFunc(own, byEnd).End // a bad one must at least have been tried
			if len(successes) > 0 {
				cleared[m.Key] = slices.MinFunc(successes, byEnd).End
			}
		}
	}
	for id := range runs {
		report.Violations = append(report.Violations, Violation{NeverSent, id})
	}
	return report
}

func overlap(runs []Run) bool {
	for i := 1; i < len(runs); i++ {
		if runs[i].Start.Before(runs[i-1].End) {
			return true
		}
	}
	return false
}

func overcharged(runs []Run) bool {
	failures := 0
	for _, run := range runs {
		if run.Attempt > failures+1 {
			return true
		}
		if run.Failed {
			failures++
		}
	}
	return false
}

func byEnd(a, b Run) int { return a.End.Compare(b.End) }
