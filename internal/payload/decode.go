package payload

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// Decode reads a body as encoding/json does, except that it refuses null and
// deep nesting, and that a number decoded into an interface is a json.Number,
// which keeps every digit. The error wraps [ErrMalformed].
func Decode[T any](body []byte) (T, error) {
	var decoded, none T
	body, err := admit(body)
	if err != nil {
		return none, err
	}
	if string(bytes.Trim(body, whitespace)) == "null" {
		return none, malformed("null, where %s is wanted", reflect.TypeFor[T]())
	}
	if err := unmarshal(body, &decoded); err != nil {
		return none, explain(err, body, reflect.TypeFor[T]())
	}
	return decoded, nil
}

// unmarshal uses a json.Decoder only where a number can end up in an interface.
// Nothing else offers UseNumber, but it copies the body several times over.
func unmarshal(body []byte, into any) error {
	t := reflect.TypeOf(into)
	untyped, known := untypedParts.Load(t)
	if !known {
		untyped = holdsInterface(t, map[reflect.Type]bool{})
		untypedParts.Store(t, untyped)
	}
	if !untyped.(bool) {
		return json.Unmarshal(body, into)
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	if err := decoder.Decode(into); err != nil {
		return err
	}
	return checkEnd(body, decoder.InputOffset())
}

// untypedParts caches holdsInterface for each reflect.Type.
var untypedParts sync.Map

func holdsInterface(t reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] {
		return false
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return holdsInterface(t.Elem(), seen)
	case reflect.Struct:
		for f := range t.Fields() {
			if holdsInterface(f.Type, seen) {
				return true
			}
		}
	}
	return t.Kind() == reflect.Interface
}

// explain restates a decoding error, whose own text may quote the body.
func explain(err error, body []byte, target reflect.Type) error {
	// err cannot tell bad syntax in the body from that in a string which a type parses.
	if _, syntax := scan(body); syntax != nil {
		return syntax
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		kind, _, _ := strings.Cut(mismatch.Value, " ") // a number's digits follow
		return malformed("%s: a JSON %s does not fit %s", declaredPath(target, mismatch.Field), kind, mismatch.Type)
	}
	return malformed("a value was refused by the decoder of its type in %s, with a %T", target, err)
}

// declaredPath keeps as much of path as t declares. The rest may be map keys,
// which come from the body.
func declaredPath(t reflect.Type, path string) string {
	declared := "body"
	for name := range strings.SplitSeq(path, ".") {
		for t.Name() == "" && (t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice) {
			t = t.Elem()
		}
		if t.Kind() != reflect.Struct || name == "" {
			break
		}
		fields := reflect.VisibleFields(t)
		i := slices.IndexFunc(fields, func(f reflect.StructField) bool {
			tag, _, _ := strings.Cut(f.Tag.Get("json"), ",")
			return strings.EqualFold(name, tag) || strings.EqualFold(name, f.Name)
		})
		if i < 0 {
			break
		}
		declared, t = declared+"."+name, fields[i].Type
	}
	return declared
}
