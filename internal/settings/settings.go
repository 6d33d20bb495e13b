// Package settings reads a YAML file and the environment into a struct. It
// reports every mistake at once, each with the place where it was made, and
// never quotes a value, since any of them may be a credential.
//
// A field's yaml tag names its key. Its setting tag lists options, of which
// this package knows two: "off" lets the word off stand for the zero value,
// and "single" marks a struct that can also be written as one value.
package settings

import (
	"iter"
	"reflect"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Document is a file's settings on their way into a T.
type Document[T any] struct {
	// Problems holds the mistakes found so far.
	Problems Problems
	root     *node
}

// node is a section, which has children, or a value.
type node struct {
	origin   Origin
	text     string
	children map[string]*node
}

func newSection(origin Origin) *node {
	return &node{origin: origin, children: map[string]*node{}}
}

// Field is a struct field that has a key.
type Field struct {
	// Key is the field's key. Leaves puts its sections before it.
	Key     string
	typ     reflect.Type
	index   []int
	options []string
}

// Has reports whether the field's setting tag, or in Leaves that of a section
// around it, lists option.
func (f Field) Has(option string) bool { return slices.Contains(f.options, option) }

// In returns the field of the struct that root points to.
func (f Field) In(root any) reflect.Value {
	return reflect.ValueOf(root).Elem().FieldByIndex(f.index)
}

func (f Field) isSection() bool {
	return f.typ.Kind() == reflect.Struct || f.typ.Kind() == reflect.Map
}

// Fields yields the fields of struct type t that have keys.
func Fields(t reflect.Type) iter.Seq[Field] {
	return func(yield func(Field) bool) {
		for f := range t.Fields() {
			key := f.Tag.Get("yaml")
			if key != "" && !yield(Field{key, f.Type, f.Index, strings.Split(f.Tag.Get("setting"), ",")}) {
				return
			}
		}
	}
}

// Leaves lists the values in struct type t at any depth. A struct marked
// "single" counts as one value.
func Leaves(t reflect.Type) []Field {
	var leaves []Field
	for f := range Fields(t) {
		if f.typ.Kind() != reflect.Struct || f.Has("single") {
			leaves = append(leaves, f)
			continue
		}
		for _, leaf := range Leaves(f.typ) {
			leaves = append(leaves, Field{
				join(f.Key, leaf.Key), leaf.typ, slices.Concat(f.index, leaf.index), slices.Concat(f.options, leaf.options),
			})
		}
	}
	return leaves
}

// lookup finds key in a struct or map type.
func lookup(t reflect.Type, key string) (Field, bool) {
	if t.Kind() == reflect.Map {
		return Field{Key: key, typ: t.Elem()}, true
	}
	for f := range Fields(t) {
		if f.Key == key {
			return f, true
		}
	}
	return Field{}, false
}

func keys(t reflect.Type) []string {
	var keys []string
	for f := range Fields(t) {
		keys = append(keys, f.Key)
	}
	return keys
}

func join(section, key string) string {
	if section == "" {
		return key
	}
	return section + "." + key
}

// nearest returns the candidate that is the fewest edits from word, or "" if
// none is within maxEdits.
func nearest(word string, candidates []string, maxEdits int) string {
	best := ""
	for _, candidate := range candidates {
		if max(len(word)-len(candidate), len(candidate)-len(word)) > maxEdits {
			continue
		}
		if edits := levenshtein.ComputeDistance(word, candidate); edits <= maxEdits {
			best, maxEdits = candidate, edits-1
		}
	}
	return best
}
