package sqs_test

import (
	"errors"
	"testing"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver/sqsserver"
	"github.com/drover/drover/transport"
)

func trySweep(t *testing.T, q transport.Sweeper, action transport.Action) (seen []transport.DeadLetter, err error) {
	err = q.Sweep(t.Context(), transport.Sweep{Action: action, Choose: func(letter transport.DeadLetter) (bool, error) {
		seen = append(seen, letter)
		return true, nil
	}})
	return seen, err
}

func sweepAll(t *testing.T, q transport.Sweeper, action transport.Action) []transport.DeadLetter {
	t.Helper()
	return must(trySweep(t, q, action))(t)
}

func TestRedriveSurvivesFIFODeduplication(t *testing.T) {
	t.Parallel()
	_, q, held := hold(t, sqsserver.Spec{FIFO: true}, 1)
	d := held[0]
	for range 2 {
		testkit.Must(t, d.DeadLetter(t.Context(), failure))
		sweepAll(t, q, transport.Redrive)
		if d = receive(t, q, 1)[0]; d.ID != "m0" || d.Group != "g0" || d.Receives != 1 || d.Header("drover-failure") != "" {
			t.Fatalf("came back as %+v", d)
		}
	}
}

func TestALetterThatSQSMovedIsExplainedAndKeepsItsID(t *testing.T) {
	t.Parallel()
	remote := newQueue(t, sqsserver.Spec{MaxReceiveCount: 1})
	testkit.Must(t, remote.Send(transport.Message{Body: []byte("x")}))
	q := open(t, remote)
	first := receive(t, q, 1)[0]
	testkit.Must(t, first.Release(t.Context(), transport.History{}))
	must(open(t, remote).Receive(t.Context(), 1))(t) // this one receive too many moves it

	want := transport.Failure{Reason: "maxReceiveCount", Queue: remote.Name}
	if got := sweepAll(t, q, transport.Redrive); len(got) != 1 || got[0].Failure != want {
		t.Fatalf("got %+v", got)
	}
	if again := receive(t, q, 1)[0]; again.ID != first.ID {
		t.Errorf("%q came back as %q", first.ID, again.ID)
	}
}

func TestASharedDeadLetterQueueShowsEachSourceItsOwn(t *testing.T) {
	t.Parallel()
	ours, q, held := hold(t, sqsserver.Spec{}, 1)
	testkit.Must(t, held[0].DeadLetter(t.Context(), failure))
	theirs := newQueue(t, sqsserver.Spec{})
	fill(t, theirs, 1, 1)
	other := must(tryOpen(t, transport.Options{Queue: theirs.URL, DeadLetter: ours.DeadLetter.URL}))(t)
	testkit.Must(t, receive(t, other, 1)[0].DeadLetter(t.Context(), failure))

	sweepAll(t, q, transport.Redrive)
	wantCount(t, ours, 1)
	wantCount(t, ours.DeadLetter, 1)
}

func TestAFIFOSweepSeesWholeGroupsOfUpToTen(t *testing.T) {
	t.Parallel()
	remote := newQueue(t, sqsserver.Spec{FIFO: true})
	fill(t, remote.DeadLetter, 28, 4)
	if got := sweepAll(t, open(t, remote), transport.Keep); len(got) != 28 || remote.DeadLetter.Stats().Held != 0 {
		t.Errorf("saw %d letters, and left %d hidden", len(got), remote.DeadLetter.Stats().Held)
	}
}

func TestAFIFOSweepSaysWhatItCouldNotSee(t *testing.T) {
	t.Parallel()
	remote := newQueue(t, sqsserver.Spec{FIFO: true})
	fill(t, remote.DeadLetter, 13, 1)
	q := open(t, remote)
	_, err := trySweep(t, q, transport.Keep)
	testkit.Mentions(t, err, "about 3 dead letters were out of reach")

	sweepAll(t, q, transport.Redrive)
	if ids := idsOf(receive(t, q, 10)); ids != "m0 m1 m2 m3 m4 m5 m6 m7 m8 m9 " {
		t.Errorf("came back as %s", ids)
	}
	wantCount(t, remote, 13)
}

func TestAFailedRedriveLosesNothing(t *testing.T) {
	t.Parallel()
	remote := newQueue(t, sqsserver.Spec{})
	fill(t, remote.DeadLetter, 5, 1)
	q := open(t, remote)

	remote.Deny(sqsserver.Send)
	_, err := trySweep(t, q, transport.Redrive)
	testkit.Wraps(t, err, errors.ErrUnsupported, "sqs:SendMessage")

	remote.Deny()
	remote.Inject(sqsserver.Fault{Kind: sqsserver.FailEntry, Times: 1})
	_, err = trySweep(t, q, transport.Redrive)
	testkit.Mentions(t, err, "InternalError")
	if depth := must(q.Depth(t.Context()))(t); depth.Ready != 4 || depth.Dead != 1 || remote.DeadLetter.Stats().Held != 0 {
		t.Errorf("left %+v", depth)
	}
}
