package chaos

import (
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/drover/drover/internal/ledger"
)

// audit is what became of one consumer's messages.
type audit struct {
	ledger.Report
	ledger   *ledger.Ledger
	messages int
	// excused counts the violations that no worker could have prevented. They are not in Report.
	excused int
	// dead holds the reasons of each ID's dead letters.
	dead map[string][]string
}

func (r *rig) audit(c *consumer) (audit, error) {
	if err := eventually(stallTimeout, c.queue.collectDead); err != nil {
		return audit{}, err
	}
	granted := excuses{afterThaw: runtime.NumCPU()}
	if c.store.amnesia != nil {
		granted.amnesia = c.store.amnesia()
	}
	return r.judge(c, granted)
}

// judge reports the violations in the journals that the excuses do not remove.
func (r *rig) judge(c *consumer, granted excuses) (audit, error) {
	strict, err := r.ledger(c, excuses{})
	if err != nil {
		return audit{}, err
	}
	lenient, err := r.ledger(c, granted)
	if err != nil {
		return audit{}, err
	}
	if c.store.effects != nil {
		if strict.Effects, err = c.store.effects(); err != nil {
			return audit{}, err
		}
		lenient.Effects = strict.Effects
	}

	a := audit{Report: strict.Check(), ledger: strict, messages: len(c.sent), dead: c.queue.dead}
	// An excuse only takes violations away. The times that it moves are not real ones.
	found, remaining := len(a.Violations), lenient.Check().Violations
	a.Violations = slices.DeleteFunc(a.Violations, func(v ledger.Violation) bool { return !slices.Contains(remaining, v) })
	a.excused = found - len(a.Violations)
	return a, nil
}

// excuses are the two ways in which a fault can rightly break the guard's rules.
type excuses struct {
	// amnesia holds the times in which the store may have lost a record or a claim.
	amnesia []span
	// afterThaw is how many runs a freeze can catch between Drover's last check
	// of the claim and the handler's first line: one for each processor.
	afterThaw int
}

// thawMoment is how soon a run that was caught there reaches that line.
const thawMoment = 100 * time.Millisecond

// ledger gathers what the journals say of a consumer so far.
func (r *rig) ledger(c *consumer, granted excuses) (*ledger.Ledger, error) {
	l := &ledger.Ledger{Guarded: c.guard != nil, Sent: c.sent, Recorded: map[string]time.Time{}, Dead: map[string]bool{}}
	for id := range c.queue.dead {
		l.Dead[id] = true
	}
	for _, p := range r.fleet.processes() {
		events, err := readJournal(p.journal, c.name)
		if err != nil {
			return nil, err
		}
		for _, e := range events {
			forgotten := slices.ContainsFunc(granted.amnesia, func(s span) bool { return s.holds(e.at) })
			if first, ok := l.Recorded[e.id]; e.kind == recorded && !forgotten && (!ok || e.at.Before(first)) {
				l.Recorded[e.id] = e.at
			}
		}
		runs := p.runs(events)
		for _, freeze := range p.freezes {
			backdate(runs, freeze, granted.afterThaw)
		}
		for _, s := range slices.Concat(p.freezes, granted.amnesia) {
			fence(runs, s)
		}
		l.Runs = append(l.Runs, runs...)
	}
	if c.queue.countsReceives && c.guard == nil {
		for i := range l.Runs {
			l.Runs[i].Attempt = 0
		}
	}
	return l, nil
}

// runs pairs each start with its end. A run with none lasted as long as the process is known to have.
func (p *process) runs(events []event) []ledger.Run {
	var last time.Time
	if p.ending == syscall.SIGKILL {
		last = p.signaled
	}
	var runs []ledger.Run
	open := map[int]int{} // from a run's number to its index
	for _, e := range events {
		if e.at.After(last) {
			last = e.at
		}
		switch e.kind {
		case started:
			open[e.run] = len(runs)
			runs = append(runs, ledger.Run{ID: e.id, Start: e.at, Attempt: e.attempt})
		case succeeded, failed, cancelled:
			run := &runs[open[e.run]]
			run.End, run.Succeeded, run.Failed = e.at, e.kind == succeeded, e.kind == failed
			delete(open, e.run)
		}
	}
	for _, i := range open {
		runs[i].End = last
	}
	return runs
}

// backdate moves the start of the first n runs after a freeze to before it.
func backdate(runs []ledger.Run, freeze span, n int) {
	for i := 0; i < len(runs) && n > 0; i++ {
		if (span{freeze.to, freeze.to.Add(thawMoment)}).holds(runs[i].Start) {
			runs[i].Start = freeze.from
			n--
		}
	}
}

// fence ends the runs that were under way during s where they met it.
func fence(runs []ledger.Run, s span) {
	for i := range runs {
		switch run := &runs[i]; {
		case s.holds(run.Start):
			run.End = run.Start
		case (span{run.Start, run.End}).holds(s.from):
			run.End = s.from
		}
	}
}
