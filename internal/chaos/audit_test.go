package chaos

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/drover/drover/internal/ledger"
	"github.com/drover/drover/internal/testkit"
)

func TestExcusesCoverOnlyTheirOwnMoments(t *testing.T) {
	window := []span{{at(10), at(20)}}
	for name, c := range map[string]struct {
		journal    string
		violations int
	}{
		"a record lost in a failover":     {"recorded 15s c a 0 0\nstarted 30s c a 1 1\n", 0},
		"a record from before it":         {"recorded 5s c a 0 0\nstarted 30s c a 1 1\n", 1},
		"a record made again after it":    {"recorded 15s c a 0 0\nrecorded 25s c a 0 0\nstarted 30s c a 1 1\n", 1},
		"a run caught by a freeze":        {"recorded 45s c a 0 0\nstarted 50s c a 1 1\n", 0},
		"a second run after the thaw":     {"recorded 45s c a 0 0\nstarted 50s c a 1 1\nstarted 50s c a 2 1\n", 1},
		"a run some time after the thaw":  {"recorded 45s c a 0 0\nstarted 51s c a 1 1\n", 1},
		"a record from before the freeze": {"recorded 35s c a 0 0\nstarted 50s c a 1 1\n", 1},
	} {
		p := frozen(t, span{at(40), at(50)}, c.journal+"succeeded 60s c a 1 1\n")
		got := 0
		for _, v := range judged(t, excuses{amnesia: window, afterThaw: 1}, p).Violations {
			if v.Rule == ledger.RanAfterDone {
				got++
			}
		}
		if got != c.violations {
			t.Errorf("%s: %d violations, want %d", name, got, c.violations)
		}
	}
}

// Workers are frozen one after another. A run that rightly starts at the thaw
// would, if dated back to its worker's freeze, meet one that was frozen later.
func TestAnExcuseMakesNoViolation(t *testing.T) {
	first := frozen(t, span{at(40), at(50)}, "started 50s c a 1 1\nsucceeded 51s c a 1 1\n")
	second := frozen(t, span{at(41), at(50)}, "started 39s c a 1 1\ncancelled 50s c a 1 1\n")
	if a := judged(t, excuses{afterThaw: 1}, first, second); len(a.Violations) > 0 || a.excused != 0 {
		t.Errorf("violations %v and %d excused, want none", a.Violations, a.excused)
	}
}

func at(seconds int64) time.Time { return time.Unix(seconds, 0) }

// frozen returns a process that was frozen once. In its journal, "s" stands for seconds.
func frozen(t *testing.T, freeze span, journal string) *process {
	p := &process{journal: filepath.Join(t.TempDir(), "journal"), freezes: []span{freeze}}
	testkit.Must(t, os.WriteFile(p.journal, []byte(strings.ReplaceAll(journal, "s c", "000000000 c")), 0o600))
	return p
}

// judged audits the guarded consumer "c", which was sent the message "a".
func judged(t *testing.T, granted excuses, processes ...*process) audit {
	r := &rig{fleet: &fleet{all: processes}}
	a, err := r.judge(&consumer{setup: setup{name: "c", guard: redis}, queue: &queue{}, sent: []ledger.Message{{ID: "a"}}}, granted)
	testkit.Must(t, err)
	return a
}
