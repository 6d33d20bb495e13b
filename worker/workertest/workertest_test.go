package workertest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/idempotency/memstore"
	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/worker"
)

var errBoom = errors.New("boom")

func returning(err error) worker.Handler {
	return func(context.Context, *worker.Message) error { return err }
}

func TestHoursOfBackoff(t *testing.T) {
	config := worker.Consumer{Retry: worker.Retry{MaxAttempts: 4, InitialDelay: time.Hour, MaxDelay: 24 * time.Hour}}
	got := Consumer{Handler: returning(errBoom), Config: config}.Run(t, Message{})[0]
	got.WantDead(t, "exhausted", "boom")
	if last := got.Runs[3]; last.Attempt != 4 || last.At < 7*time.Hour || last.At > 9*time.Hour || !errors.Is(last.Err, errBoom) {
		t.Errorf("the last run is %+v", last)
	}
}

func TestManyFailuresAreNoOutage(t *testing.T) {
	for _, got := range (Consumer{Handler: returning(errBoom)}).Run(t, make([]Message, 30)...) {
		if got.WantDead(t, "exhausted", "boom"); len(got.Runs) != 5 {
			t.Error(got)
		}
	}
}

func TestUnavailableForEverEndsAsInProduction(t *testing.T) {
	got := Consumer{Handler: returning(worker.Unavailable(errBoom))}.Run(t, Message{})[0]
	got.WantDead(t, "exhausted", "boom")
	if at := got.Runs[len(got.Runs)-1].At; at < 6*time.Hour {
		t.Errorf("it was given up after %v", at)
	}
}

func TestProductionConfigContactsNothing(t *testing.T) {
	got := Consumer{Handler: returning(nil), Config: worker.Consumer{
		Broker: "amqp://broker.invalid", Queue: "payments", DeadLetter: "failed", Paused: true, Rate: 1.0 / 3600,
		Idempotency: worker.Idempotency{Store: "redis://store.invalid"},
		Fleet:       worker.Fleet{Store: "redis://store.invalid", Rate: 5},
	}}.Run(t, Message{ID: "a"}, Message{ID: "a"})
	outcomes := []Outcome{got[0].Outcome, got[1].Outcome}
	if !slices.Contains(outcomes, Done) || !slices.Contains(outcomes, Duplicate) {
		t.Error(got)
	}
}

func TestRealIO(t *testing.T) {
	var calls atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if calls.Add(1) < 3 {
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	defer server.Close()
	post := func(ctx context.Context, _ *worker.Message) error {
		request, _ := http.NewRequestWithContext(ctx, http.MethodPost, server.URL, nil)
		response, err := server.Client().Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return worker.RetryAfter(errors.New(response.Status), time.Hour)
		}
		return nil
	}
	Consumer{Handler: post}.Run(t, Message{})[0].WantDone(t, 3)
	// The connection that was opened during the run still serves the test.
	if err := post(t.Context(), nil); err != nil {
		t.Error(err)
	}
}

func TestTimeoutPanicAndExit(t *testing.T) {
	config := worker.Consumer{Timeout: 5 * time.Millisecond, Retry: worker.Retry{MaxAttempts: 2}}
	got := Consumer{Config: config, Handler: func(ctx context.Context, m *worker.Message) error {
		switch m.ID {
		case "panic":
			panic("oh no")
		case "exit":
			runtime.Goexit()
		}
		<-ctx.Done()
		return ctx.Err()
	}}.Run(t, Message{ID: "slow"}, Message{ID: "panic"}, Message{ID: "exit"})
	got[0].WantDead(t, "exhausted", "handler timed out")
	got[1].WantDead(t, "exhausted", "panic: oh no")
	got[2].WantDead(t, "permanent", "t.Fatal")
}

func TestOrder(t *testing.T) {
	byKey := []worker.HandleOption{worker.OrderKey(func(m *worker.Message) (string, error) { return m.Header("account"), nil })}
	for name, test := range map[string]struct {
		options []worker.HandleOption
		message Message
	}{
		"key":   {byKey, Message{Headers: map[string]string{"account": "a"}}},
		"group": {nil, Message{Group: "a"}},
	} {
		t.Run(name, func(t *testing.T) {
			var seen string
			Consumer{Options: test.options, Handler: func(_ context.Context, m *worker.Message) error {
				if seen += m.ID; m.ID == "2" && m.Attempt == 1 {
					return errBoom
				}
				return nil
			}}.RunTwice(t, test.message, test.message, test.message)
			if seen != "1122233" {
				t.Errorf("ran %s", seen)
			}
		})
	}
}

func TestBatchWithMiddlewareAndEnvelope(t *testing.T) {
	upper := func(next worker.Handler) worker.Handler {
		return func(ctx context.Context, m *worker.Message) error {
			m.Body = []byte(strings.ToUpper(string(m.Body)))
			return next(ctx, m)
		}
	}
	sns := func(text string) Message {
		return Message{Body: fmt.Sprintf(`{"Type": "Notification", "MessageId": %q, "Message": %[1]q}`, text)}
	}
	got := Consumer{
		Config:     worker.Consumer{Envelope: "sns"},
		Middleware: []worker.Middleware{upper},
		Batch:      worker.Batch{Wait: 5 * time.Minute},
		BatchHandler: func(_ context.Context, batch []*worker.Message) []error {
			results := make([]error, len(batch))
			for i, m := range batch {
				switch string(m.Body) {
				case "BAD":
					results[i] = worker.Permanent(fmt.Errorf("one of %d", len(batch)))
				case "PANIC":
					panic("oh no")
				}
			}
			return results
		},
	}.Run(t, sns("good"), sns("bad"), sns("panic"), Message{Body: "bare"})
	got[0].WantDone(t, 1)
	got[1].WantDead(t, "permanent", "one of")
	got[2].WantDead(t, "exhausted", "oh no")
	got[3].WantDead(t, "malformed", "")
}

func TestRunTwiceIsNotHiddenByTheGuard(t *testing.T) {
	config := worker.Consumer{Idempotency: worker.Idempotency{Key: "id"}, Retry: worker.Retry{MaxAttempts: 1}}
	for _, got := range (Consumer{Handler: returning(nil), Config: config}).RunTwice(t, make([]Message, 30)...) {
		if got.WantDone(t, 2); got.Runs[1].Attempt != 1 {
			t.Errorf("the crash spent an attempt: %+v", got.Runs)
		}
	}
}

func TestRunTwiceKeepsWhatTheHandlerRecorded(t *testing.T) {
	store := memstore.New()
	c := Consumer{Store: store, Handler: func(ctx context.Context, _ *worker.Message) error {
		held := idempotency.FromContext(ctx)
		if held.Store != store {
			return worker.Permanent(errors.New("the store is wrapped"))
		}
		_, err := store.Complete(ctx, []idempotency.Claim{held.Claim})
		return err
	}}
	c.RunTwice(t, Message{})[0].WantDone(t, 1)
	if got := c.Run(t, Message{})[0]; got.Outcome != Duplicate {
		t.Error(got)
	}
}

func TestWhatCannotEndFailsWithItsCause(t *testing.T) {
	for want, c := range map[string]Consumer{
		"set one of Handler": {},
		"concurrency":        {Handler: returning(nil), Config: worker.Consumer{Concurrency: worker.Concurrency{Max: -1}}},
		"batch limits":       {BatchHandler: func(context.Context, []*worker.Message) []error { return nil }, Batch: worker.Batch{Size: -1}},
		"no message reached": {Handler: returning(nil), Config: worker.Consumer{Idempotency: worker.Idempotency{Key: "header.absent"}}},
		"lower Config":       {Handler: returning(worker.UnavailableFor(errBoom, time.Microsecond))},
	} {
		messages := make([]Message, 5)
		if want == "lower Config" {
			messages = messages[:1]
		}
		testkit.Mentions(t, simulate(t, &trial{Consumer: c, messages: messages}), want)
	}
}

type complaints struct {
	testing.TB
	all []string
}

func (c *complaints) Errorf(format string, args ...any) {
	c.all = append(c.all, fmt.Sprintf(format, args...))
}

func TestWantsComplain(t *testing.T) {
	done := Result{ID: "a", Outcome: Done, Runs: make([]Run, 2)}
	dead := Result{ID: "b", Outcome: Dead, Runs: make([]Run, 1), Failure: worker.Failure{Reason: "permanent", Error: "boom"}}
	c := &complaints{TB: t}
	done.WantDone(c, 1)
	done.WantDead(c, "", "")
	dead.WantDone(c, 1)
	dead.WantDead(c, "exhausted", "boom")
	dead.WantDead(c, "permanent", "bang")
	if len(c.all) != 5 || c.all[2] != `message "b": dead-lettered after 1 run, as permanent, with "boom"; want done after 1 run` {
		t.Errorf("%q", c.all)
	}
}
