// Package health tracks what keeps a consumer from working.
package health

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
)

// Board holds the current problem of each part of a consumer, and logs only
// when one begins or ends, however many calls an outage fails.
type Board struct {
	log *slog.Logger

	mu       sync.Mutex
	problems map[string]error
}

// New returns a board with no problems.
func New(log *slog.Logger) *Board {
	return &Board{log: log, problems: map[string]error{}}
}

// Report records a part's latest result, and says whether it ends a problem.
func (b *Board) Report(part string, err error) (recovered bool) {
	b.mu.Lock()
	_, failing := b.problems[part]
	if err == nil {
		delete(b.problems, part)
	} else {
		b.problems[part] = err
	}
	b.mu.Unlock()

	switch {
	case err != nil && !failing:
		b.log.Error("not ready", "part", part, "error", err.Error())
	case err == nil && failing:
		b.log.Info("recovered", "part", part)
	}
	return err == nil && failing
}

// Err returns every current problem, or nil.
func (b *Board) Err() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	var all []error
	for _, part := range slices.Sorted(maps.Keys(b.problems)) {
		all = append(all, fmt.Errorf("%s: %w", part, b.problems[part]))
	}
	return errors.Join(all...)
}
