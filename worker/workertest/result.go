package workertest

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/drover/drover/worker"
)

// Outcome is how a message left its queue.
type Outcome string

const (
	// Done means that its handler succeeded.
	Done Outcome = "done"
	// Duplicate means that the guard acked it, because its work was already done.
	Duplicate Outcome = "duplicate"
	// Dead means that it was dead-lettered.
	Dead Outcome = "dead-lettered"
)

// Result is what became of one message.
type Result struct {
	// ID is the message's.
	ID string
	// Outcome is how it ended.
	Outcome Outcome
	// Runs are its handler's runs, in order. More than one means that it was retried.
	Runs []Run
	// Failure says why it is Dead.
	Failure worker.Failure
}

// Run is one run of the handler.
type Run struct {
	// Attempt counts from 1.
	Attempt int
	// At is the virtual time from sending to the start of the run.
	At time.Duration
	// Err is what the handler returned, or its panic.
	Err error
}

// WantDone fails the test unless the message succeeded, after exactly this many runs.
func (r Result) WantDone(t testing.TB, runs int) {
	t.Helper()
	if r.Outcome != Done || len(r.Runs) != runs {
		t.Errorf("%v; want done after %s", r, countRuns(runs))
	}
}

// WantDead fails the test unless the message was dead-lettered for this reason,
// such as [worker.ReasonPermanent], with an error that contains text.
func (r Result) WantDead(t testing.TB, reason, text string) {
	t.Helper()
	if r.Outcome != Dead || r.Failure.Reason != reason || !strings.Contains(r.Failure.Error, text) {
		t.Errorf("%v; want dead-lettered as %s, with %q", r, reason, text)
	}
}

// String sums the result up in a line.
func (r Result) String() string {
	text := fmt.Sprintf("message %q: %s after %s", r.ID, r.Outcome, countRuns(len(r.Runs)))
	if r.Outcome == Dead {
		text += fmt.Sprintf(", as %s, with %q", r.Failure.Reason, r.Failure.Error)
	}
	return text
}

func countRuns(n int) string {
	if n == 1 {
		return "1 run"
	}
	return fmt.Sprintf("%d runs", n)
}
