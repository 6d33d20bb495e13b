package worker_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/drover/drover/idempotency/memstore"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/memory"
	"github.com/drover/drover/worker"
)

func TestFailureBacksOffThenDeadLetters(t *testing.T) {
	eachRetryMode(t, memory.Spec{}, func(r *rig) {
		r.broker.Send("q", transport.Message{ID: "1", Body: []byte("body"), Headers: map[string]string{"h": "v"}})
		hooked := make(chan worker.Failure, 2)
		r.start(worker.Consumer{}, func(_ context.Context, m *worker.Message) error {
			if string(m.Body) != "body" || m.Header("h") != "v" {
				r.Errorf("attempt %d got %q, header %q", m.Attempt, m.Body, m.Header("h"))
			}
			copy(m.Body, "XXXX")
			return errBoom
		}, worker.OnDeadLetter(func(_ context.Context, _ *worker.Message, f worker.Failure) { hooked <- f }))
		r.awaitIdle(time.Minute)

		r.wantAttempts("1", 1, 2, 3, 4, 5)
		runs := r.allRuns()
		for i, least := 1, time.Second; i < len(runs); i, least = i+1, least*2 {
			if gap := runs[i].at - runs[i-1].at; gap < least || gap > least*5/4+time.Millisecond {
				r.Errorf("attempt %d came after %v, want %v and up to a quarter more", i+1, gap, least)
			}
		}
		r.wantDead("1 exhausted")
		letter := r.broker.DeadLetters("q")[0]
		if f := letter.Failure; string(letter.Body) != "body" || f.Error != "boom" || f.Attempts != 5 || f.Queue != "q" || f.Time.IsZero() {
			r.Errorf("the dead letter is %+v", letter)
		}
		if len(hooked) != 1 {
			r.Errorf("the hook ran %d times", len(hooked))
		}
	})
}

func TestEachResultSettlesAsDocumented(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		for _, body := range []string{"permanent", "after", "panic", "slow", "unavailable", "late success"} {
			r.send(1, body)
		}
		r.start(worker.Consumer{Timeout: time.Minute, Retry: worker.Retry{MaxAttempts: 2}},
			func(ctx context.Context, m *worker.Message) error {
				switch string(m.Body) {
				case "permanent":
					return fmt.Errorf("wrapped: %w", worker.Permanent(errBoom))
				case "after":
					return worker.RetryAfter(nil, time.Hour)
				case "panic":
					panic("oh no")
				case "slow":
					return workFor(time.Hour)(ctx, m)
				case "late success":
					time.Sleep(10 * time.Minute)
				case "unavailable":
					if len(r.runsOf(m.ID)) < 4 {
						return worker.UnavailableFor(errBoom, time.Minute)
					}
				}
				return nil
			})
		r.awaitIdle(2 * time.Hour)

		r.wantDead("1 permanent", "2 exhausted", "3 exhausted", "4 exhausted")
		r.wantAttempts("1", 1)
		r.wantAttempts("3", 1, 2)
		r.wantAttempts("5", 1, 1, 1, 1)
		r.wantAttempts("6", 1)
		if at := r.runsOf("2")[1].at; at < time.Hour || at > time.Hour+time.Second {
			r.Errorf("RetryAfter an hour came at %v", at)
		}
		if r.logged("handler timed out") == 0 || r.logged("panic: oh no") == 0 {
			r.Error("the log does not name the timeout and the panic")
		}
	})
}

func TestUnavailableSpendsAttemptsAfterMaxOpen(t *testing.T) {
	eachRetryMode(t, memory.Spec{}, func(r *rig) {
		r.send(1, "")
		r.start(worker.Consumer{Breaker: worker.Breaker{MaxOpen: 10 * time.Minute}},
			func(context.Context, *worker.Message) error { return worker.Unavailable(errBoom) })
		if took := r.awaitIdle(time.Hour); took < 10*time.Minute {
			r.Errorf("dead-lettered after only %v", took)
		}
		r.wantDead("1 exhausted")
	})
}

func TestBackoffCostsNoSlot(t *testing.T) {
	eachRetryMode(t, memory.Spec{}, func(r *rig) {
		for range 100 {
			r.send(19, "good")
			r.send(1, "bad")
		}
		r.start(worker.Consumer{}, func(ctx context.Context, m *worker.Message) error {
			time.Sleep(10 * time.Millisecond)
			return failBad(ctx, m)
		})
		r.awaitIdle(time.Minute)

		r.wantRuns(1900 + 100*5)
		if at, ideal := r.runsOf("1999")[0].at, 2000*10*time.Millisecond/16; at > ideal*12/10 {
			r.Errorf("the last healthy message started at %v; with no failures it would be %v", at, ideal)
		}
		if r.depth().Dead != 100 || r.logged("breaker open") > 0 {
			r.Errorf("%d dead letters, breaker opened %d times", r.depth().Dead, r.logged("breaker open"))
		}
	})
}

func TestBackoffSurvivesTheWorker(t *testing.T) {
	eachRetryMode(t, memory.Spec{}, func(r *rig) {
		r.send(50, "")
		first := r.start(worker.Consumer{}, func(context.Context, *worker.Message) error {
			return worker.RetryAfter(errBoom, 10*time.Second)
		})
		r.pass(2 * time.Second)
		first.stop()
		r.start(worker.Consumer{}, succeed)
		r.awaitIdle(time.Minute)

		r.wantRuns(100)
		for _, one := range r.allRuns()[50:] {
			if one.attempt != 2 || one.at < 10*time.Second {
				r.Fatalf("came back as %+v", one)
			}
		}
	})
}

func TestLongBackoffsAreNotHeld(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		r.send(50_000, "bad")
		r.send(1, "good")
		r.start(worker.Consumer{}, func(ctx context.Context, m *worker.Message) error {
			if err := failBad(ctx, m); err != nil {
				return worker.RetryAfter(err, time.Hour)
			}
			return nil
		})
		r.pass(10 * time.Second)
		r.wantAttempts("50001", 1)
		if d := r.depth(); d.InFlight != 0 || d.Delayed != 50_000 {
			r.Errorf("the queue is %+v", d)
		}
	})
}

func TestHeldBackoffsAreBounded(t *testing.T) {
	simulate(t, memory.Spec{Retry: memory.RetryUnsupported}, func(r *rig) {
		r.send(5000, "")
		r.start(worker.Consumer{}, func(context.Context, *worker.Message) error { return worker.RetryAfter(errBoom, time.Hour) })
		r.pass(time.Minute)
		if held := r.depth().InFlight; held < 1000 || held > 3100 {
			r.Errorf("%d are held", held)
		}
	})
}

func TestNowhereToDeadLetterKeepsTheMessage(t *testing.T) {
	eachRetryMode(t, memory.Spec{NoDeadLetter: true}, func(r *rig) {
		r.send(1, "")
		r.start(worker.Consumer{}, func(context.Context, *worker.Message) error { return worker.Permanent(errBoom) })
		r.pass(12 * time.Minute)
		r.wantRuns(3)
		if d := r.depth(); d.Ready+d.InFlight+d.Delayed != 1 || r.logged("nowhere to dead-letter") != 3 {
			r.Errorf("the queue is %+v", d)
		}
	})
}

func TestAttemptsFitUnderTheBrokersLimit(t *testing.T) {
	for attempts, want := range map[int][]int{0: {1, 2, 3}, 5: {1, 2, 3, 4, 5}} {
		simulate(t, memory.Spec{Retry: memory.RetryInPlace, ReceiveLimit: 3}, func(r *rig) {
			r.send(1, "")
			r.start(worker.Consumer{Retry: worker.Retry{MaxAttempts: attempts}}, fail)
			r.awaitIdle(time.Minute)
			r.wantAttempts("1", want...)
			r.wantDead("1 exhausted")
		})
	}
}

func TestAStoreCountsFailuresRatherThanReceives(t *testing.T) {
	simulate(t, memory.Spec{Retry: memory.RetryInPlace}, func(r *rig) {
		r.store = memstore.New()
		r.send(1, "")
		r.start(worker.Consumer{Retry: worker.Retry{MaxAttempts: 3}}, func(ctx context.Context, m *worker.Message) error {
			if len(r.allRuns()) == 2 {
				r.broker.Revoke("q")
				return workFor(time.Minute)(ctx, m)
			}
			return errBoom
		})
		r.awaitIdle(time.Minute)
		r.wantAttempts("1", 1, 2, 2, 3)
	})
}

func TestErrorTextIsCutAndHarmless(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		r.send(1, "")
		r.start(worker.Consumer{}, func(context.Context, *worker.Message) error {
			return worker.Permanent(fmt.Errorf("\x1b[2J\u009b\xff\n%s", strings.Repeat("é", 1<<20)))
		})
		r.awaitIdle(time.Second)
		text := r.broker.DeadLetters("q")[0].Failure.Error
		if len(text) < 2000 || len(text) > 2048 || !utf8.ValidString(text) || strings.ContainsAny(text, "\x1b\u009b\n") {
			r.Errorf("the error is %d bytes: %.40q", len(text), text)
		}
	})
}

func TestUndecodableBodiesAreDeadLettered(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		for _, body := range []string{`{"n":1}`, "text", `{"n":`, "null", "eyJuIjoxfQ==", strings.Repeat("[", 10_000), `{"n":2}`} {
			r.send(1, body)
		}
		r.start(worker.Consumer{}, worker.JSON(func(context.Context, *worker.Message, struct{ N int }) error { return nil }))
		r.awaitIdle(time.Second)
		r.wantDead("2 malformed", "3 malformed", "4 malformed", "5 malformed", "6 malformed")
	})
}

func TestAStrandedMessageGetsNoFreshBudget(t *testing.T) {
	simulate(t, memory.Spec{Retry: memory.RetryInPlace, NoDeadLetter: true}, func(r *rig) {
		r.store = memstore.New()
		r.send(1, "")
		r.start(worker.Consumer{}, fail)
		r.pass(7 * time.Minute)
		r.wantAttempts("1", 1, 2, 3, 4, 5, 6)
	})
}
