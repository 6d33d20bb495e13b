package scenario

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/worker"
)

// run is one call of a handler.
type run struct {
	by           *process
	id, key      string
	body         string
	attempt      int
	beside       int // runs under way as it began, itself included
	began, ended time.Time
	err          error
}

func (r run) succeeded() bool { return !r.ended.IsZero() && r.err == nil }

// record is what the handlers of all a queue's workers saw.
type record struct {
	mu      sync.Mutex
	all     []run // in order of start
	running int
	done    map[string]bool
	dead    int
}

func (r *record) watch(p *process, h worker.Handler) worker.Handler {
	return func(ctx context.Context, m *worker.Message) error {
		r.mu.Lock()
		r.running++
		i := len(r.all)
		r.all = append(r.all, run{
			by: p, id: m.ID, key: m.Header("key"), body: string(m.Body), attempt: m.Attempt, beside: r.running, began: time.Now(),
		})
		r.mu.Unlock()

		err := h(ctx, m)

		r.mu.Lock()
		defer r.mu.Unlock()
		r.running--
		r.all[i].ended, r.all[i].err = time.Now(), err
		if r.done == nil {
			r.done = map[string]bool{}
		}
		if err == nil {
			r.done[m.ID] = true
		}
		return err
	}
}

func (r *record) noteDeadLetter(context.Context, *worker.Message, worker.Failure) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.dead++
}

func (r *record) count(read func() int) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return read()
}

func (r *record) started() int      { return r.count(func() int { return len(r.all) }) }
func (r *record) busy() int         { return r.count(func() int { return r.running }) }
func (r *record) succeeded() int    { return r.count(func() int { return len(r.done) }) }
func (r *record) deadLettered() int { return r.count(func() int { return r.dead }) }

func (r *record) runs() []run {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.all)
}

func (r *record) runsOf(id string) []run {
	return slices.DeleteFunc(r.runs(), func(r run) bool { return r.id != id })
}

// peak returns the most that ran at once during some runs.
func peak(runs []run) (most int) {
	for _, r := range runs {
		most = max(most, r.beside)
	}
	return most
}

func (s *site) awaitStarted(n int) {
	s.Helper()
	testkit.Eventually(s, "enough handlers have started", func() bool { return s.started() >= n })
}

// awaitDone waits until n different messages have succeeded.
func (s *site) awaitDone(n int) {
	s.Helper()
	defer func() {
		if got := s.succeeded(); got < n {
			s.Logf("%d of %d succeeded, in %d runs", got, n, s.started())
		}
	}()
	testkit.Eventually(s, "enough messages have succeeded", func() bool { return s.succeeded() >= n })
}

func (s *site) wantRuns(n int) {
	s.Helper()
	if got := s.started(); got != n {
		s.Errorf("%d runs, want %d", got, n)
	}
}

func (s *site) wantAttempts(id string, want ...int) {
	s.Helper()
	var got []int
	for _, r := range s.runsOf(id) {
		got = append(got, r.attempt)
	}
	if !slices.Equal(got, want) {
		s.Errorf("message %q ran as attempts %v, want %v", id, got, want)
	}
}

func (s *site) wantNoAttemptSpent() {
	s.Helper()
	for _, r := range s.runs() {
		if r.attempt != 1 {
			s.Fatalf("message %q ran as attempt %d, and had not failed", r.id, r.attempt)
		}
	}
}
