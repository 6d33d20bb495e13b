package main

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/drover/drover/internal/ops"
	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/transport"
)

func withLetters(t *testing.T) inMemory {
	m := newInMemory(t)
	m.Bury(transport.Message{ID: "a", Body: []byte(`{"n":1}`)}, transport.Failure{Reason: "exhausted", Error: "timeout", Time: time.Now()})
	m.Bury(transport.Message{ID: "b"}, transport.Failure{Reason: "permanent", Error: "negative", Queue: "work"})
	m.Bury(transport.Message{ID: "theirs"}, transport.Failure{Reason: "permanent", Queue: "other"})
	return m
}

func TestWrongUsageChangesNothing(t *testing.T) {
	m := withLetters(t)
	for line, want := range map[string]string{
		"dlq purge jobs --yes":                       "or else --all",
		"dlq purge jobs --yes --limit 1":             "or else --all",
		"dlq purge jobs --yes --error=":              "it is empty",
		"dlq purge jobs --yes --id=":                 "it is empty",
		"dlq purge jobs --yes --older-than 0s":       "above 0",
		"dlq purge jobs --yes --older-than 7":        "like 250ms",
		"dlq purge jobs --yes --all --limit 0":       "above 0",
		"dlq purge jobs --yes --all --reason x":      "not both",
		"dlq purge jobs --yes --reason a --reason b": "only once",
		"dlq purge jobs a --yes --all":               `unexpected argument "a"`,
		"dlq purge jobs --all":                       "no terminal",
		"dlq redrive jobs --all --yes --rate NaN":    "like 200/s",
		"dlq redrive --all --yes":                    "name a consumer",
		"dlq redrive job --all --yes":                "it has jobs",
		"dlq drop jobs":                              "unknown command",
		"send jobs":                                  "exactly one",
		"send jobs {} --file x":                      "exactly one",
		"send jobs --jsonl x --id 1":                 "cannot go with",
		"send jobs {} --header a=1 --header a=2":     "only once",
		"plan":                                       "handler-time",
	} {
		m.expect(exitUsage, line, want)
	}
	m.expectDepth(0, 3)
}

func TestLooking(t *testing.T) {
	m := withLetters(t)
	m.expect(0, "dlq list jobs --limit 1", "jobs: 2 dead letters", "negative", "and 1 more", "Skipped 1 letter from other queues")
	m.expect(0, "dlq list jobs --newer-than 1d", "1 of 2", "Left out 1 letter of unknown age")
	m.expect(0, "dlq show jobs a", `"n": 1`, "exhausted")
	m.expect(exitFailed, "dlq show jobs theirs", "no letter matches")
	m.expect(0, "dlq purge jobs --all --dry-run", "would purge 2 letters")
	m.expect(0, "dlq purge jobs --all --dry-run --limit 1", "1 dead letter matched and more unread", "would purge 1 letter")
	m.expect(0, "dlq purge jobs --all --dry-run --limit 1 --json", `"limited":true`)
	m.expect(0, "dlq export jobs --output -", `"id":"a"`, `"id":"b"`)
	m.expect(0, "stats --json", `"backlog":0`, `"dead_letters":3`)
	m.expect(0, "__complete dlq list j", "jobs\n")
	m.expect(0, "completion bash", "__start_drover")
	m.expectDepth(0, 3)
}

// after runs do when it is first read, as a person would act at the prompt.
type after struct {
	do func()
	io.Reader
}

func (a *after) Read(p []byte) (int, error) {
	if a.do != nil {
		a.do()
		a.do = nil
	}
	return a.Reader.Read(p)
}

func TestAsking(t *testing.T) {
	m := withLetters(t)
	for _, answer := range []string{"\n", "no\n", "yep\n", "y", ""} {
		m.typing(strings.NewReader(answer)).expect(exitFailed, "dlq purge jobs --all", "Delete 2 letters of jobs for good?", "nothing was changed")
	}
	m.expectDepth(0, 3)

	late := func() { m.Bury(transport.Message{ID: "late"}, transport.Failure{}) }
	m.typing(&after{late, strings.NewReader("Y\r\n")}).expect(0, "dlq redrive jobs --all", "Redrove 2 dead letters")
	m.expectDepth(2, 2)
	m.typing(strings.NewReader("")).expect(0, "dlq redrive jobs --id a", "0 of 1 dead letter matched")
	m.expect(0, "dlq purge jobs --id late --yes --json", `"done":1`, `"skipped":1`)
}

func TestInterruptWhileWaitingForInput(t *testing.T) {
	for _, line := range []string{"dlq purge jobs --all", "send jobs --jsonl -"} {
		m := withLetters(t)
		ctx, interrupt := context.WithCancel(t.Context())
		silent, hangUp := io.Pipe()
		if _, errOut, exit := m.typing(&after{interrupt, silent}).runUnder(ctx, strings.Fields(line)...); exit != exitInterrupted {
			t.Errorf("%s: exit code %d\n%s", line, exit, errOut)
		}
		testkit.Must(t, hangUp.Close())
		m.expectDepth(0, 3)
	}
}

func TestProgressAndWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := withLetters(t)
		m.typing(nil).expect(0, "dlq redrive jobs --all --yes --rate 30/m", "Redriving [################--------] 2 of 3", "in 2s")

		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		if out, _, exit := m.runUnder(ctx, "stats", "--watch", "--json"); exit != 0 || strings.Count(out, `"backlog":2`) != 3 {
			t.Errorf("exit code %d after\n%s", exit, out)
		}
	})
}

func TestUnknownIsNotZero(t *testing.T) {
	c := newCLI(t, "queue: work")
	c.expect(exitFailed, "stats", "unknown  unknown", "builds the broker in code", "DROVER_CONSUMERS_JOBS_BROKER")
	c.expect(exitFailed, "stats --json", `"backlog":null,"in_flight":null,"delayed":null,"dead_letters":null`)
	c.expect(exitFailed, "dlq list jobs", "no broker URL")
	c.expect(exitFailed, "plan jobs --handler-time 1s", "the backlog is unknown")
	c.expect(0, "check", "no broker URL", "2 warnings")
	c.expect(exitFailed, "check --strict")
	newCLI(t, "broker: 'memory://', queue: work").expect(exitFailed, "send jobs {}", "inside the worker's process")
}

func TestCheckListsEveryMistake(t *testing.T) {
	newCLI(t, "queue: work, timeout: 5, concurency: 3").expect(exitFailed, "check", "drover.yaml:2", "has no unit", "concurrency", "2 errors")
	newCLI(t, "queue: work, broker: 'kafka://x'").expect(exitFailed, "check --json", `"config_errors":["`, "unknown scheme")
	cli{t: t, config: filepath.Join(t.TempDir(), "none")}.expect(exitFailed, "stats", "--config")
}

func TestMessagesStayText(t *testing.T) {
	const nasty = "<b>\x1b]0;x\a\x1b[2J\u009b\u202e\r\n\tforged\xff"
	m := newInMemory(t)
	for _, body := range []string{nasty, strings.ToValidUTF8(nasty, ""), "\"\u009b\u202e\""} {
		m.Bury(transport.Message{ID: nasty, Body: []byte(body), Headers: map[string]string{nasty: nasty}}, transport.Failure{Reason: nasty, Error: nasty})
	}
	for _, line := range []string{"dlq list jobs", "dlq show jobs --limit 3", "dlq export jobs", "dlq purge jobs --all --dry-run"} {
		for _, format := range []string{"", " --json"} {
			out := m.expect(0, line+format)
			if !utf8.ValidString(out) || strings.ContainsFunc(out, func(r rune) bool { return !unicode.IsGraphic(r) && r != '\n' && r != '\t' }) {
				t.Errorf("drover %s prints %q", line+format, out)
			}
		}
	}
	var survey ops.Survey
	m.decode("dlq list jobs", &survey)
	m.expect(0, "dlq show jobs "+survey.Letters[0].ID, `<b>\x1b]0;x\a\x1b[2J\u009b\u202e\r\n\tforged\xff`, "binary")
}

func TestExportAndSend(t *testing.T) {
	from, to, dir := withLetters(t), newInMemory(t), t.TempDir()
	path := filepath.Join(dir, "dead.jsonl")
	from.expect(0, "dlq export jobs --output "+path, "Exported 2 dead letters")
	from.expect(exitFailed, "dlq export jobs --id a --output "+path, "exists")
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the export is %v, %v", info, err)
	}
	to.expect(0, "send jobs --jsonl "+path, "Sent 2 messages")
	to.expect(0, "send jobs hello --id h-1 --header k=v=w", "h-1")
	to.typing(strings.NewReader("\ufeff[1]")).expect(0, "send jobs --file - --id f-1")

	queue, err := to.Broker.Open(t.Context(), transport.Options{Queue: "work"})
	testkit.Must(t, err)
	defer queue.Close(t.Context())
	var got []string
	for len(got) < 4 {
		deliveries, err := queue.Receive(t.Context(), 4)
		testkit.Must(t, err)
		for _, d := range deliveries {
			got = append(got, d.ID+":"+string(d.Body)+":"+d.Header("k"))
		}
	}
	if want := `a:{"n":1}: b:: h-1:hello:v=w f-1:[1]:`; strings.Join(got, " ") != want {
		t.Errorf("received %q, want %s", got, want)
	}
}

func TestPlan(t *testing.T) {
	c := newCLI(t, "queue: work, concurrency: 10, fleet: {concurrency: 25}")
	c.expect(0, "plan --arrival 500/s --handler-time 200ms", "Run 7 workers: the fewest")
	c.expect(0, "plan --arrival 500/s --handler-time 200ms --downstream-rate 200", "Run 3 workers. More would not help", "grows by 300/s")
	c.expect(0, "plan --backlog 24000 --handler-time 200ms --max-workers 4", "Run 4 workers, the most allowed", "1m15s")
	c.expect(0, "plan jobs --backlog 0 --arrival 6000/m --handler-time 1s --json", `"workers":3,"limited_by":"fleet_concurrency"`)
	c.expect(0, "plan --arrival 1e300 --handler-time 99d", "the most allowed")

	const busy = "plan jobs --backlog 0 --arrival 500/s --handler-time 200ms"
	newCLI(t, "queue: work, order: {key: header.a}").expect(0, busy, "Run 1 worker. More would only stand by", "grows by 420/s")
	newCLI(t, "queue: work, order: {key: header.a, scope: process}").expect(0, busy, "Run 7 workers")
}
