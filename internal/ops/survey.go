package ops

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"
)

const (
	// maxCauses bounds a survey's memory where every error is different.
	maxCauses = 1000
	// maxCauseText is the most that Drover itself writes as an error.
	maxCauseText = 2048
)

// Cause is the letters that have one reason and much the same error.
type Cause struct {
	// Name chooses these letters in [Filter.Cause].
	Name   string `json:"cause"`
	Count  Count  `json:"count"`
	Reason string `json:"reason"`
	// Error is the letters' error, with # where they differ. It and Reason are
	// escaped as by [Line].
	Error  string    `json:"error"`
	Oldest time.Time `json:"oldest,omitzero"`
	Newest time.Time `json:"newest,omitzero"`

	first string // error, until another differs
}

// Entry is a letter in a list. Its text is escaped as by [Line].
type Entry struct {
	// ID is the letter's [Letter.Label].
	ID       string    `json:"id"`
	Ref      string    `json:"ref"`
	Cause    string    `json:"cause"`
	Reason   string    `json:"reason"`
	Error    string    `json:"error"`
	Attempts int       `json:"attempts"`
	Time     time.Time `json:"time,omitzero"`
	Bytes    int       `json:"bytes"`
}

// Survey sums up the letters that match a filter.
type Survey struct {
	Tally
	// Causes has the commonest first.
	Causes []*Cause `json:"causes"`
	// Ungrouped counts the letters that came after there was no room for more causes.
	Ungrouped Count `json:"ungrouped"`
	// Letters are the first that the broker gave.
	Letters []Entry `json:"letters"`
}

// Survey looks at the letters that match, groups them, and lists the first
// few. It gives them all to visit, unless that is nil. What it saw is
// returned beside an error too.
func (c *Consumer) Survey(ctx context.Context, filter Filter, listed int, visit func(Letter)) (s Survey, err error) {
	causes := map[string]*Cause{}
	s.Letters = []Entry{}
	s.Tally, err = c.Sweep(ctx, Pass{Filter: filter, Visit: func(l Letter) error {
		name, pattern := l.cause()
		if causes[name] == nil && len(causes) < maxCauses {
			first := l.Failure.Error
			causes[name] = &Cause{Name: name, Reason: Short(l.Reason(), maxLabel), Error: Short(first, maxCauseText), first: first}
		}
		if cause := causes[name]; cause != nil {
			cause.add(l, pattern)
		} else {
			s.Ungrouped++
		}
		if len(s.Letters) < listed {
			s.Letters = append(s.Letters, Entry{
				ID: l.Label(), Ref: l.Ref(), Cause: name,
				Reason: Short(l.Reason(), maxLabel), Error: Short(l.Failure.Error, maxCauseText),
				Attempts: l.Failure.Attempts, Time: l.Failure.Time, Bytes: len(l.Body),
			})
		}
		if visit != nil {
			visit(l)
		}
		return nil
	}})
	s.Causes = slices.AppendSeq([]*Cause{}, maps.Values(causes))
	slices.SortFunc(s.Causes, func(a, b *Cause) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Error, b.Error), cmp.Compare(a.Name, b.Name))
	})
	return s, err
}

func (c *Cause) add(l Letter, pattern string) {
	c.Count++
	if c.first != "" && c.first != l.Failure.Error {
		c.first, c.Error = "", Short(pattern, maxCauseText)
	}
	died := l.Failure.Time
	if !died.IsZero() && (c.Oldest.IsZero() || died.Before(c.Oldest)) {
		c.Oldest = died
	}
	if died.After(c.Newest) {
		c.Newest = died
	}
}
