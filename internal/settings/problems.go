package settings

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// maxProblems keeps the report on a file of the wrong kind readable.
const maxProblems = 100

// Origin is where a setting was written. One made in code has only a Key.
type Origin struct {
	File     string
	Line     int
	Variable string
	// Key is the setting's dotted key as written, which for an inherited
	// setting is in the section that it comes from.
	Key string
}

// Wrap puts the place and the key before err.
func (o Origin) Wrap(err error) error {
	if o.Key != "" {
		err = fmt.Errorf("%s: %w", o.Key, err)
	}
	switch {
	case o.Variable != "":
		return fmt.Errorf("%s: %w", o.Variable, err)
	case o.Line > 0:
		return fmt.Errorf("%s:%d: %w", o.File, o.Line, err)
	case o.File != "":
		return fmt.Errorf("%s: %w", o.File, err)
	}
	return err
}

// Origins holds the origin of each section and value that was written, by dotted key.
type Origins map[string]Origin

// Of returns key's origin. A key that was not written is placed at the nearest
// section around it that was.
func (o Origins) Of(key string) Origin {
	if origin, ok := o[key]; ok {
		return origin
	}
	var origin Origin
	if key != "" {
		origin = o.Of(key[:max(0, strings.LastIndexByte(key, '.'))])
	}
	origin.Key = key
	return origin
}

// Problems collects mistakes. The zero value is empty.
type Problems struct {
	found []problem
	more  bool
}

type problem struct {
	origin Origin
	err    error
}

// Add records err, unless that setting has a problem already: a second one
// would only follow from the first.
func (p *Problems) Add(origin Origin, err error) {
	switch {
	case slices.ContainsFunc(p.found, func(old problem) bool { return old.origin == origin }):
	case len(p.found) == maxProblems:
		p.more = true
	default:
		p.found = append(p.found, problem{origin, err})
	}
}

// Addf is Add with a formatted error.
func (p *Problems) Addf(origin Origin, format string, args ...any) {
	p.Add(origin, fmt.Errorf(format, args...))
}

// Err returns the problems as one error, a line each in the file's order, or nil.
func (p *Problems) Err() error {
	slices.SortStableFunc(p.found, func(a, b problem) int { return cmp.Compare(a.origin.Line, b.origin.Line) })
	var errs []error
	for _, problem := range p.found {
		errs = append(errs, problem.origin.Wrap(problem.err))
	}
	if p.more {
		errs = append(errs, fmt.Errorf("there are more problems; mend these %d first", maxProblems))
	}
	return errors.Join(errs...)
}
