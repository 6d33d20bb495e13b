package chaos

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/drover/drover/internal/ledger"
)

func TestExcusesCoverOnlyTheirOwnMoments(t *testing.T) {
	at := func(seconds int64) time.Time { return time.Unix(seconds, 0) }
	window := []span{{at(10), at(20)}}
	for name, c := range map[string]struct {
		journal    string // "s" stands for seconds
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
		p := &process{journal: filepath.Join(t.TempDir(), "journal"), freezes: []span{{at(40), at(50)}}}
		text := strings.ReplaceAll(c.journal+"succeeded 60s c a 1 1\n", "s c", "000000000 c")
		if err := os.WriteFile(p.journal, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		r := &rig{fleet: &fleet{all: []*process{p}}}
		l, err := r.ledger(
			&consumer{setup: setup{name: "c", guard: redis}, queue: &queue{}, sent: []ledger.Message{{ID: "a"}}},
			excuses{amnesia: window, afterThaw: 1})
		if err != nil {
			t.Fatal(err)
		}
		got := 0
		for _, v := range l.Check().Violations {
			if v.Rule == ledger.RanAfterDone {
				got++
			}
		}
		if got != c.violations {
			t.Errorf("%s: %d violations, want %d", name, got, c.violations)
		}
	}
}
