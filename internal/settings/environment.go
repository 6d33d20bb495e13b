package settings

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

const maxValueBytes = 16 << 10

var (
	notInVariable = regexp.MustCompile(`[^A-Z0-9]`)
	// serviceLink matches what Kubernetes sets for each Service in a pod's namespace.
	serviceLink = regexp.MustCompile(`_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT(_\d+_(TCP|UDP|SCTP)(_\w+)?)?)$`)
	reference   = regexp.MustCompile(`\$\$\{|\$\{(?:(\w+)\})?`)
	unbraced    = regexp.MustCompile(`^(\$[A-Z_][A-Z0-9_]*|\$\(\w+\)|%\w+%)$`)

	errTooLong = errors.New("is over the limit of 16 KiB for a value; shorten it")
)

// Override applies the environment variables that are named prefix, an
// underscore and a key in capitals. Other programs share the prefix, so a name
// that matches no key is a problem only if it starts with a top-level section
// or is a near miss.
func (d *Document[T]) Override(prefix string) {
	paths := map[string][][]string{}
	listVariables(paths, prefix, nil, reflect.TypeFor[T](), d.root)
	known := slices.Sorted(maps.Keys(paths))

	// In order of name, a section's variable comes before those of its keys.
	environment := map[string]string{}
	for _, entry := range os.Environ() {
		if name, text, _ := strings.Cut(entry, "="); strings.HasPrefix(name, prefix+"_") {
			environment[name] = text
		}
	}
	for _, name := range slices.Sorted(maps.Keys(environment)) {
		switch matches := paths[strings.ToUpper(name)]; {
		case len(matches) == 1:
			d.set(matches[0], name, environment[name])
		case len(matches) > 1:
			d.Problems.Addf(Origin{Variable: name}, "could mean %s or %s; set it in the file, or change one of the names there",
				strings.Join(matches[0], "."), strings.Join(matches[1], "."))
		case !serviceLink.MatchString(name):
			d.checkStray(prefix, name, known)
		}
	}
}

func variable(prefix, key string) string {
	return prefix + "_" + notInVariable.ReplaceAllString(strings.ToUpper(key), "_")
}

// listVariables adds to paths every key under section, which may be nil. A
// map's keys are the ones in the file.
func listVariables(paths map[string][][]string, prefix string, path []string, t reflect.Type, section *node) {
	var children map[string]*node
	if section != nil {
		children = section.children
	}
	names := slices.Sorted(maps.Keys(children))
	if t.Kind() == reflect.Struct {
		names = keys(t)
	}
	for _, key := range names {
		f, _ := lookup(t, key)
		name, path := variable(prefix, key), append(slices.Clip(path), key)
		if !f.isSection() || f.Has("off") || f.Has("single") {
			paths[name] = append(paths[name], path)
		}
		if f.isSection() {
			listVariables(paths, name, path, f.typ, children[key])
		}
	}
}

func (d *Document[T]) checkStray(prefix, name string, known []string) {
	origin := Origin{Variable: name}
	if near := nearest(name, known, 2); near != "" {
		d.Problems.Addf(origin, "matches no setting; did you mean %s?", near)
		return
	}
	for f := range Fields(reflect.TypeFor[T]()) {
		if f.isSection() && strings.HasPrefix(name, variable(prefix, f.Key)+"_") {
			d.Problems.Addf(origin, "matches no setting; check it against the names and keys in %s, or unset it", d.root.origin.File)
		}
	}
}

func (d *Document[T]) set(path []string, name, text string) {
	section := d.root
	for i, key := range path {
		origin := Origin{Variable: name, Key: strings.Join(path[:i+1], ".")}
		switch old := section.children[key]; {
		case old != nil && old.children == nil && old.origin.Variable != "":
			d.Problems.Addf(origin, "is also set by %s; unset one of the two", old.origin.Variable)
			return
		case i == len(path)-1:
			section.children[key] = &node{origin: origin, text: text}
		case old == nil || old.children == nil:
			section.children[key] = newSection(origin)
		}
		section = section.children[key]
	}
}

// expand replaces each ${NAME} with the variable's value, and $${ with ${.
func expand(text string) (string, error) {
	if len(text) > maxValueBytes {
		return "", errTooLong
	}
	if unbraced.MatchString(text) {
		return "", errors.New("looks like a variable; write it as ${NAME}")
	}
	var err error
	var missing []string
	size := len(text)
	text = reference.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$${" {
			return "${"
		}
		name := strings.Trim(match, "${}")
		value := strings.TrimSpace(os.Getenv(name))
		size += len(value) - len(match)
		switch {
		case name == "":
			err = errors.New("has a malformed variable; write ${NAME}, with no fallback, or $${ for a literal ${")
		case value == "":
			missing = append(missing, match)
		case size > maxValueBytes:
			err = errTooLong
		default:
			return value
		}
		return ""
	})
	if missing != nil {
		return "", fmt.Errorf("%s is unset or empty; set it in the environment", strings.Join(missing, " and "))
	}
	return text, err
}
