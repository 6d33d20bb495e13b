package fleet

import "time"

// grace is how late a start may be used. It is what lets one second hold more
// than the rate: by 7%.
const grace = 70 * time.Millisecond

// schedule holds the starts that a member has booked and not yet used.
type schedule struct {
	interval time.Duration // zero when there is no rate limit
	batches  []batch
	count    int
	end      time.Time // of the last booking
}

// batch is n starts, an interval apart. The first may be used between due and stale.
type batch struct {
	due, stale time.Time
	n          int
}

// add books n starts, the first of which lies between earliest and latest.
func (s *schedule) add(n int, earliest, latest time.Time) {
	// Half an interval keeps slow rates from losing a start to a short pause.
	s.batches = append(s.batches, batch{due: latest, stale: earliest.Add(max(grace, s.interval/2)), n: n})
	s.count += n
	s.end = latest.Add(time.Duration(n) * s.interval)
}

// take uses a start if one is due.
func (s *schedule) take(now time.Time) bool {
	s.expire(now)
	if s.count == 0 || now.Before(s.batches[0].due) {
		return false
	}
	s.drop(1)
	return true
}

func (s *schedule) expire(now time.Time) {
	for s.count > 0 && now.After(s.batches[0].stale) {
		first := s.batches[0]
		s.drop(min(first.n, 1+int(now.Sub(first.stale)/s.interval)))
	}
}

// drop removes n starts from the first batch.
func (s *schedule) drop(n int) {
	first, span := &s.batches[0], time.Duration(n)*s.interval
	first.due, first.stale = first.due.Add(span), first.stale.Add(span)
	first.n -= n
	s.count -= n
	if first.n == 0 {
		s.batches = s.batches[1:]
	}
}
