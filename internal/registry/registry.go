// Package registry finds the adapter or store that a URL's scheme names.
package registry

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
)

const module = "github.com/drover/drover/"

var schemePattern = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]{0,31})://`)

// Scheme returns a URL's scheme in lower case, or "" if it has none.
func Scheme(url string) string {
	match := schemePattern.FindStringSubmatch(url)
	if match == nil {
		return ""
	}
	return strings.ToLower(match[1])
}

// Registry maps schemes to constructors of T.
type Registry[T any] struct {
	// Packages maps each scheme that Drover ships to the package that
	// registers it, so that an error can name the missing import.
	Packages map[string]string

	mu           sync.Mutex
	constructors map[string]func(url string) (T, error)
}

// Add registers a scheme. Two packages claiming one is a programming error.
func (r *Registry[T]) Add(scheme string, construct func(url string) (T, error)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.constructors[scheme] != nil {
		panic("drover: scheme " + scheme + " is registered twice")
	}
	if r.constructors == nil {
		r.constructors = map[string]func(string) (T, error){}
	}
	r.constructors[scheme] = construct
}

// New builds what url names. Its own errors never quote the URL, which may
// hold a password.
func (r *Registry[T]) New(scheme, url string) (T, error) {
	r.mu.Lock()
	construct := r.constructors[scheme]
	r.mu.Unlock()
	if construct != nil {
		return construct(url)
	}

	var none T
	if pkg, ok := r.Packages[scheme]; ok {
		return none, fmt.Errorf("%s:// is not linked into this program; add import _ %q", scheme, module+pkg)
	}
	remedy := "start it with one of " + strings.Join(slices.Sorted(maps.Keys(r.Packages)), "://, ") + "://"
	if scheme == "" {
		return none, errors.New("the URL has no scheme; " + remedy)
	}
	return none, fmt.Errorf("the URL has the unknown scheme %s://; %s", scheme, remedy)
}
