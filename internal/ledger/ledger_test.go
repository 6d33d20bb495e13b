package ledger

import (
	"slices"
	"testing"
	"time"
)

func TestEachRuleCanFail(t *testing.T) {
	at := func(n int) time.Time { return time.Unix(int64(n), 0) }
	for rule, spoil := range map[Rule]func(*Ledger){
		"":           func(*Ledger) {},
		Lost:         func(l *Ledger) { l.Dead = nil },
		WronglyDead:  func(l *Ledger) { l.Dead["a"] = true },
		RanAfterDone: func(l *Ledger) { l.Runs = append(l.Runs, Run{ID: "a", Start: at(20), End: at(21)}) },
		Overlapped:   func(l *Ledger) { l.Runs[0].End = at(4) },
		OutOfOrder:   func(l *Ledger) { l.Runs[2].Start = at(2) },
		NotOnce:      func(l *Ledger) { l.Effects["a"]++ },
		Overcharged:  func(l *Ledger) { l.Runs[0].Failed = false },
		NeverSent:    func(l *Ledger) { l.Runs = append(l.Runs, Run{ID: "c"}) },
	} {
		l := &Ledger{
			Guarded: true,
			Sent:    []Message{{ID: "a", Key: "k"}, {ID: "b", Key: "k", Bad: true}},
			Runs: []Run{
				{ID: "a", Start: at(1), End: at(2), Attempt: 1, Failed: true},
				{ID: "a", Start: at(3), End: at(5), Attempt: 2, Succeeded: true},
				{ID: "b", Start: at(7), End: at(8)},
			},
			Recorded: map[string]time.Time{"a": at(6)},
			Dead:     map[string]bool{"b": true},
			Effects:  map[string]int{"a": 1},
		}
		spoil(l)
		var got, want []Rule
		for _, v := range l.Check().Violations {
			got = append(got, v.Rule)
		}
		if rule != "" {
			want = []Rule{rule}
		}
		if !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
