package worker

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/drover/drover/middleware"
)

// meter measures handler runs, for the window, the adaptive limit and /scale.
type meter struct {
	mu      sync.Mutex
	running int
	counted time.Time // runs.occupied is complete up to here
	runs    runs
	// mean is the recent time of a successful run, or zero before the first.
	mean time.Duration
}

// runs are the handler runs since the meter was last read.
type runs struct {
	ended, succeeded, overloaded int
	time, successTime            time.Duration // the whole of each run that ended
	occupied                     time.Duration // spent in handlers meanwhile, ended or not
	busiest                      int
	running                      int // when it was read
}

func (m *meter) Begin(at time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.countUntil(at)
	m.running++
	m.runs.busiest = max(m.runs.busiest, m.running)
}

func (m *meter) End(at time.Time, took time.Duration, kind middleware.Kind, err error) {
	overloaded := kind == middleware.Deferred || errors.Is(err, context.DeadlineExceeded)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.countUntil(at)
	m.running--
	m.runs.ended++
	m.runs.time += took
	if kind == middleware.Done {
		m.runs.succeeded++
		m.runs.successTime += took
	} else if overloaded {
		m.runs.overloaded++
	}
}

func (m *meter) countUntil(now time.Time) {
	m.runs.occupied += time.Duration(m.running) * now.Sub(m.counted)
	m.counted = now
}

func (m *meter) read() runs {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.countUntil(time.Now())
	r := m.runs
	r.running = m.running
	m.runs = runs{busiest: m.running}
	if r.succeeded > 0 {
		if m.mean == 0 {
			m.mean = r.latency()
		}
		// More runs weigh more, so the mean follows the last hundred or so.
		m.mean += time.Duration(float64(r.latency()-m.mean) * min(float64(r.succeeded)/100, 0.5))
	}
	return r
}

// now returns how many handlers are running, and their recent mean time.
func (m *meter) now() (running int, mean time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.running, m.mean
}

func (r runs) latency() time.Duration {
	return r.successTime / time.Duration(max(r.succeeded, 1))
}
