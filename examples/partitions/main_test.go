package main

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/drover/drover/examples/internal/program"
	"github.com/drover/drover/internal/testserver"
	"github.com/drover/drover/internal/testserver/rabbitserver"
)

const entries = 25

func TestMain(m *testing.M) {
	defer rabbitserver.StopShared()
	m.Run()
}

func TestSharesAndFailover(t *testing.T) {
	rabbit, path := rabbitserver.Shared(t), program.Build(t)
	env := []string{"AMQP_URL=" + rabbit.URL()}
	var queues []string
	for i := range 4 {
		queues = append(queues, testserver.Name())
		env = append(env, fmt.Sprintf("DROVER_CONSUMERS_LEDGER_%d_QUEUE=%s", i, queues[i]))
	}
	start := func(share, rate string, queues ...string) *program.Process {
		p := program.Start(t, path, append(slices.Clone(env), "DROVER_DEFAULTS_RATE="+rate), "-share", share, "-of", "2")
		p.Until("its queues have an active consumer", func() bool {
			active := 0
			for _, queue := range queues {
				state, _ := rabbit.Inspect(queue) // it may not exist yet
				active += state.Consumers
			}
			return active == 2 && strings.Count(p.Output(), "consuming") == 2
		})
		return p
	}
	first := start("1", "off", queues[0], queues[2])
	second := start("2", "10/s", queues[1], queues[3]) // slow, so that the kill finds it at work
	standby := start("2", "off", queues[1], queues[3])

	sender := program.Start(t, path, env, "-send", fmt.Sprint(entries))
	second.Until("it is at work", func() bool { return strings.Count(second.Output(), "posted") >= 30 })
	if strings.Contains(standby.Output(), "posted") {
		t.Fatalf("the standby ran beside the active consumer:\n%s", standby.Output())
	}
	second.Signal(syscall.SIGKILL)
	<-second.Exited()
	sender.Wait()

	finished := func() int {
		return complete(t, first.Output()) + complete(t, second.Output()+standby.Output())
	}
	standby.Until("every account is complete", func() bool { return finished() >= accounts })
	for name, p := range map[string]*program.Process{"share 1": first, "the standby": standby} {
		if complete := strings.Count(p.Stop(), fmt.Sprintf("\" %d\n", entries)); complete == 0 {
			t.Errorf("%s completed no account", name)
		}
	}
	if n := finished(); n != accounts {
		t.Errorf("%d accounts are complete, want %d", n, accounts)
	}
}

// complete checks the order of one share's output, and counts the accounts that
// reached their last entry. After a kill, entries that were not acked run again,
// so an account may go back once. It may never skip.
func complete(t *testing.T, out string) (n int) {
	t.Helper()
	last, rewound := map[string]int{}, map[string]bool{}
	for line := range strings.Lines(out) {
		var e entry
		if _, err := fmt.Sscanf(line, "posted %q %d\n", &e.Account, &e.Sequence); err != nil || !strings.HasSuffix(line, "\n") {
			continue
		}
		if e.Sequence <= last[e.Account] && !rewound[e.Account] {
			rewound[e.Account] = true
		} else if e.Sequence != last[e.Account]+1 {
			t.Fatalf("%s went from %d to %d:\n%s", e.Account, last[e.Account], e.Sequence, out)
		}
		last[e.Account] = e.Sequence
	}
	for _, sequence := range last {
		if sequence == entries {
			n++
		}
	}
	return n
}
