package ops

import (
	"context"
	"errors"
	"time"

	"golang.org/x/time/rate"

	"github.com/drover/drover/transport"
)

var errEnough = errors.New("the pass has all that it came for")

// Tally says what a pass over the dead letters met.
type Tally struct {
	// Seen counts this consumer's letters, and Matched those that were chosen.
	Seen    Count `json:"seen"`
	Matched Count `json:"matched"`
	// Skipped counts the letters of other queues that share the dead-letter queue.
	Skipped Count `json:"skipped"`
	// Unseen is about how many more the broker counted than it showed. Some
	// adapters leave out other queues' letters themselves.
	Unseen Count `json:"unseen"`
	// Undated counts the letters that an age filter could not judge.
	Undated Count `json:"undated"`
	// Done counts the letters that were redriven or purged.
	Done Count `json:"done"`
	// Limited says that the pass stopped at its limit, with letters left unread.
	Limited bool `json:"limited"`
}

// Selection is the very letters that a person was shown and agreed to. It
// takes a few bytes a letter, whatever their size.
type Selection struct {
	copies map[uint64]int32 // by fingerprint
	size   int
}

// Add puts a letter in the selection.
func (s *Selection) Add(l Letter) {
	if s.copies == nil {
		s.copies = map[uint64]int32{}
	}
	s.copies[l.fingerprint()]++
	s.size++
}

func (s *Selection) take(l Letter) bool {
	key := l.fingerprint()
	if s.copies[key] == 0 {
		return false
	}
	s.copies[key]--
	s.size--
	return true
}

// Pass is one sweep of a consumer's dead letters.
type Pass struct {
	// Action is what to do with the letters that match. The zero one only looks.
	Action transport.Action
	Filter Filter
	// Only, if set, replaces Filter, and is used up.
	Only *Selection
	// Rate limits the letters a second. Zero is no limit.
	Rate float64
	// Visit, if set, is given each letter that matches, before Action is applied.
	Visit func(Letter) error
}

// Sweep makes the pass. The tally is right beside an error too.
func (c *Consumer) Sweep(ctx context.Context, p Pass) (tally Tally, err error) {
	sweeper, info, err := open[transport.Sweeper](ctx, c, "read dead letters")
	if err != nil {
		return tally, err
	}
	matches, limit := p.Filter.matcher(time.Now()), Count(p.Filter.Limit)
	if p.Only != nil {
		matches, limit = p.Only.take, Count(p.Only.size)
	}
	pace := rate.NewLimiter(rate.Inf, 0)
	if p.Rate > 0 {
		// The burst makes up for timers that fire late.
		pace = rate.NewLimiter(rate.Limit(p.Rate), 1+int(min(p.Rate/50, 1000)))
	}
	counted := c.Stats(ctx).Dead

	choose := func(dead transport.DeadLetter) (bool, error) {
		letter := Letter{dead}
		if limit > 0 && tally.Matched == limit {
			tally.Limited = true
			return false, errEnough
		}
		if from := dead.Failure.Queue; from != "" && from != info.Name {
			tally.Skipped++
			return false, nil
		}
		tally.Seen++
		if p.Filter.byAge() && dead.Failure.Time.IsZero() {
			tally.Undated++
		}
		if !matches(letter) {
			return false, nil
		}
		if err := pace.Wait(ctx); err != nil {
			return false, err
		}
		if p.Visit != nil {
			if err := p.Visit(letter); err != nil {
				return false, err
			}
		}
		tally.Matched++
		return p.Action != transport.Keep, nil
	}
	err = sweeper.Sweep(ctx, transport.Sweep{Action: p.Action, Choose: choose, Done: func(n int) { tally.Done += Count(n) }})
	if err == nil {
		tally.Unseen = max(0, counted-tally.Seen-tally.Skipped)
	}
	if err = without(err, errEnough); err == nil && p.Action != transport.Keep && tally.Done < tally.Matched {
		// An adapter returns one error, and stopping early may have hidden another.
		err = errors.New((tally.Matched - tally.Done).Of("chosen letter") + " could not be moved; list the dead letters, and run this again")
	}
	return tally, err
}

// without takes unwanted out of err, and leaves whatever was joined to it.
func without(err, unwanted error) error {
	if !errors.Is(err, unwanted) {
		return err
	}
	var rest []error
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, part := range joined.Unwrap() {
			rest = append(rest, without(part, unwanted))
		}
	}
	return errors.Join(rest...)
}

// Notes are sentences on the letters that the pass had to leave out.
func (t Tally) Notes() (notes []string) {
	if t.Skipped > 0 {
		notes = append(notes, "Skipped "+t.Skipped.Of("letter")+" from other queues that share this dead-letter queue.")
	}
	if t.Unseen > 0 {
		notes = append(notes, "Skipped about "+t.Unseen.Of("letter")+" that other queues put in this dead-letter queue, or that another reader holds.")
	}
	if t.Undated > 0 {
		notes = append(notes, "Left out "+t.Undated.Of("letter")+" of unknown age, which no age filter matches.")
	}
	return notes
}
