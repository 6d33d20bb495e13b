package breaker

import (
	"testing"
	"time"
)

func TestItOpensOnRunsThatStartedTogether(t *testing.T) {
	for name, c := range map[string]struct {
		failed []uint64
		want   State
	}{
		"four in a row":         {[]uint64{1, 2, 3, 4}, Closed},
		"five, ending unsorted": {[]uint64{5, 1, 4, 2, 3}, Open},
		"every other one":       {[]uint64{1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31, 33}, Closed},
		"fifteen of twenty":     {[]uint64{1, 2, 3, 4, 6, 7, 8, 9, 11, 12, 13, 14, 16, 17, 18}, Closed},
		"sixteen of twenty":     {[]uint64{1, 2, 3, 4, 6, 7, 8, 9, 11, 12, 13, 14, 16, 17, 18, 20}, Open},
	} {
		var b Breaker
		for _, run := range c.failed {
			b.Fail(run, time.Time{})
		}
		if b.State() != c.want {
			t.Errorf("%s: the state is %d, want %d", name, b.State(), c.want)
		}
	}
}

func TestProbesSlowDownUntilItExpires(t *testing.T) {
	var b Breaker
	opened := time.Unix(0, 0)
	for run := range uint64(inARow) {
		b.Fail(run+1, opened)
	}
	probes := map[time.Duration]int{} // by minute
	now := opened
	for b.State() == Open {
		wait := b.Admit(now, time.Hour)
		if wait == 0 {
			probes[now.Sub(opened)/time.Minute]++
		}
		now = now.Add(wait)
	}
	if probes[0] != 305 || probes[30] != 12 || now.Sub(opened) != time.Hour || b.State() != Expired {
		t.Errorf("%d probes in the first minute and %d in a later one; state %d after %v", probes[0], probes[30], b.State(), now.Sub(opened))
	}
}
