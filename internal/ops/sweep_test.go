package ops

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/memory"
)

func TestFilters(t *testing.T) {
	r, now := newRig(t, memory.Spec{}), time.Now()
	r.Bury(transport.Message{ID: "a"}, transport.Failure{Reason: "exhausted", Error: "order 1: Timeout", Queue: "work", Time: now.Add(-3 * time.Hour)})
	r.Bury(transport.Message{ID: "b"}, transport.Failure{Reason: "exhausted", Error: "order 22: Timeout", Queue: "work", Time: now})
	r.Bury(transport.Message{ID: "c"}, transport.Failure{Reason: "permanent", Error: "negative", Time: now})
	r.Bury(transport.Message{ID: "undated"}, transport.Failure{})
	r.Bury(transport.Message{ID: "foreign"}, transport.Failure{Reason: "exhausted", Queue: "work.eu", Time: now})
	all, err := r.Survey(t.Context(), Filter{}, 10, nil)
	testkit.Must(t, err)
	if top := all.Causes[0]; len(all.Causes) != 3 || top.Count != 2 || top.Error != "order #: Timeout" || top.Newest.Sub(top.Oldest) != 3*time.Hour {
		t.Errorf("got %d causes, the first %+v", len(all.Causes), top)
	}

	for _, test := range []struct {
		filter Filter
		want   string
	}{
		{Filter{}, "a b c undated"},
		{Filter{Limit: 2}, "a b"},
		{Filter{IDs: []string{"c", "foreign", all.Letters[0].Ref}}, "a c"},
		{Filter{Reason: "Exhausted"}, "a b"},
		{Filter{Reason: "unknown"}, "undated"},
		{Filter{Error: "timeOUT"}, "a b"},
		{Filter{Cause: all.Causes[0].Name}, "a b"},
		{Filter{OlderThan: time.Hour}, "a"},
		{Filter{NewerThan: time.Hour}, "b c"},
		{Filter{NewerThan: time.Hour, Reason: "exhausted"}, "b"},
	} {
		var got []string
		tally, err := r.Sweep(t.Context(), Pass{Filter: test.filter, Visit: func(l Letter) error {
			got = append(got, l.ID)
			return nil
		}})
		testkit.Must(t, err)
		if strings.Join(got, " ") != test.want || test.filter.byAge() != (tally.Undated == 1) {
			t.Errorf("%+v chose %v with %+v, want %s", test.filter, got, tally, test.want)
		}
	}

	tally, err := r.Sweep(t.Context(), Pass{Action: transport.Purge})
	testkit.Must(t, err)
	if want := (Tally{Seen: 4, Matched: 4, Skipped: 1, Done: 4}); tally != want || r.deadIDs() != "foreign" {
		t.Errorf("a purge of all gave %+v and left %q", tally, r.deadIDs())
	}
}

func TestOnlyWhatWasConfirmed(t *testing.T) {
	r := newRig(t, memory.Spec{})
	twin, failure := transport.Message{ID: "twin"}, transport.Failure{Reason: "permanent"}
	r.Bury(transport.Message{ID: "gone"}, failure)
	r.Bury(twin, failure)
	confirmed := new(Selection)
	_, err := r.Survey(t.Context(), Filter{}, 0, confirmed.Add)
	testkit.Must(t, err)

	_, err = r.Sweep(t.Context(), Pass{Action: transport.Purge, Filter: Filter{IDs: []string{"gone"}}})
	testkit.Must(t, err)
	r.Bury(transport.Message{ID: "late"}, failure)
	r.Bury(twin, failure)
	for _, only := range []*Selection{{}, confirmed} {
		_, err = r.Sweep(t.Context(), Pass{Action: transport.Purge, Only: only})
		testkit.Must(t, err)
	}
	if got := r.deadIDs(); got != "late twin" {
		t.Errorf("left %q, want the two that died after the survey", got)
	}
}

func TestRateAndInterruption(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, memory.Spec{})
		for i := range 100 {
			r.Bury(transport.Message{ID: fmt.Sprint(i)}, transport.Failure{})
		}
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(3950*time.Millisecond, cancel)
		tally, err := r.Sweep(ctx, Pass{Action: transport.Redrive, Rate: 10})
		if depth := r.Broker.Depth("work"); !errors.Is(err, context.Canceled) || tally.Done != 40 || depth.Ready != 40 || depth.Dead != 60 {
			t.Errorf("got %v, %+v and %+v; want 40 redriven in 4 s", err, tally, depth)
		}
	})
}

func TestCausesAreBounded(t *testing.T) {
	r := newRig(t, memory.Spec{})
	for i := range maxCauses + 7 {
		r.Bury(transport.Message{}, transport.Failure{Error: fmt.Sprint("status ", i)})
	}
	s, err := r.Survey(t.Context(), Filter{}, 3, nil)
	if testkit.Must(t, err); len(s.Causes) != maxCauses || s.Ungrouped != 7 || len(s.Letters) != 3 || s.Letters[0].ID != s.Letters[0].Ref {
		t.Errorf("got %d causes, %d ungrouped and the letters %v", len(s.Causes), s.Ungrouped, s.Letters)
	}
}

func TestMask(t *testing.T) {
	for text, want := range map[string]string{
		"charge pay-17: HTTP 503":                    "charge #: HTTP 503",
		"order 3f2a0c1e-aaaa-4bbb-8ccc-d00d is late": "order # is late",
		"dial 10.0.0.7:5432: refused \xff":           "dial #.#.#.#:#: refused \xff",
	} {
		if got := mask(text); got != want {
			t.Errorf("mask(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestWithoutKeepsOtherErrors(t *testing.T) {
	other := errors.New("the kept letters stay hidden")
	if err := without(errors.Join(errors.Join(errEnough, nil), other), errEnough); !errors.Is(err, other) || errors.Is(err, errEnough) {
		t.Errorf("got %v", err)
	}
}
