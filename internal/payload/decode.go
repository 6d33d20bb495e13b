package payload

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"reflect"
	"slices"
	"strings"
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
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	if err := decoder.Decode(&decoded); err != nil {
		return none, explain(err, reflect.TypeFor[T]())
	}
	if err := checkEnd(body, decoder.InputOffset()); err != nil {
		return none, err
	}
	return decoded, nil
}

// explain restates a decoding error, whose own text may quote the body.
func explain(err error, target reflect.Type) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return malformed("the JSON is cut short")
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return notJSON(syntax.Offset)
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
