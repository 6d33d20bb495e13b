package chaos

import (
	"math/rand/v2"
	"strconv"
	"time"
)

// task is a message's body. It tells the handler what to do.
type task struct {
	Key  string        `json:"key,omitempty"`
	Work time.Duration `json:"work"`
	// Flakes is how many attempts fail before one succeeds.
	Flakes int  `json:"flakes,omitempty"`
	Doom   doom `json:"doom,omitempty"`
}

// doom is the way in which a bad message never succeeds.
type doom string

const (
	fails   doom = "fails"
	refused doom = "refused"
	crashes doom = "crashes"
)

// mixed returns messages that take about work each. Among them are duplicates,
// flaky and bad ones, and a few that outlast their lease.
func mixed(dice *rand.Rand, ordered bool, work time.Duration) func(int) (task, int) {
	return func(int) (task, int) {
		t := task{Work: between(dice, 0, 2*work)}
		if ordered {
			t.Key = "k" + strconv.Itoa(dice.IntN(100))
		}
		switch roll := dice.IntN(1000); {
		case roll < 2:
			t.Doom = fails
		case roll < 4:
			t.Doom = refused
		case roll < 20:
			t.Flakes = 1 + roll%2
		case roll < 22:
			t.Work = between(dice, lease/2, lease*3/2)
		}
		if dice.IntN(10) == 0 {
			return t, 2
		}
		return t, 1
	}
}
