package settings

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// Inherit gives each section under the top-level key heirs whatever it lacks
// of the top-level section defaults.
func (d *Document[T]) Inherit(defaults, heirs string) {
	from, to := d.root.children[defaults], d.root.children[heirs]
	if from == nil || to == nil {
		return
	}
	for _, heir := range to.children {
		heir.inherit(from)
	}
}

func (n *node) inherit(from *node) {
	if n.children == nil {
		return
	}
	if len(n.children) == 0 && from.children == nil {
		*n = *from
		return
	}
	for key, inherited := range from.children {
		if own := n.children[key]; own != nil {
			own.inherit(inherited)
		} else {
			n.children[key] = inherited
		}
	}
}

// Decode builds the T, leaving zero whatever has a problem. It calls parse with
// a pointer to each field that has a value, and that value's text, which is
// expanded, trimmed and not blank.
func (d *Document[T]) Decode(parse func(into any, text string) error) (T, Origins) {
	var result T
	dec := decoder{parse, &d.Problems, Origins{}}
	dec.decode(d.root, "", Field{typ: reflect.TypeFor[T]()}, reflect.ValueOf(&result).Elem())
	return result, dec.origins
}

type decoder struct {
	parse    func(into any, text string) error
	problems *Problems
	origins  Origins
}

func (d decoder) decode(n *node, key string, f Field, into reflect.Value) {
	d.origins[key] = n.origin
	if n.children == nil {
		if err := d.value(n, f, into); err != nil {
			into.SetZero()
			d.problems.Add(n.origin, err)
		}
		return
	}
	if into.Kind() == reflect.Map {
		into.Set(reflect.MakeMap(f.typ))
	}
	for _, name := range slices.Sorted(maps.Keys(n.children)) {
		field, _ := lookup(f.typ, name)
		value := reflect.New(field.typ).Elem()
		d.decode(n.children[name], join(key, name), field, value)
		if into.Kind() == reflect.Map {
			into.SetMapIndex(reflect.ValueOf(name), value)
		} else {
			into.FieldByIndex(field.index).Set(value)
		}
	}
}

func (d decoder) value(n *node, f Field, into reflect.Value) (err error) {
	text := n.text
	if n.origin.Variable == "" {
		if text, err = expand(text); err != nil {
			return err
		}
	}
	switch text = strings.TrimSpace(text); {
	case len(text) > maxValueBytes:
		return errTooLong
	case strings.IndexAny(text, "“”‘’") == 0:
		return errors.New("starts with a curly quote, which YAML keeps as text; use straight quotes")
	case f.Has("off") && strings.EqualFold(text, "off"):
		return nil
	case text == "" && (!f.isSection() || f.Has("single")):
		err = errors.New("is blank; give it a value, or remove it")
	case f.typ.Kind() == reflect.Map:
		err = errors.New("is a section; indent each name on a line of its own under it")
	case f.isSection() && !f.Has("single"):
		err = fmt.Errorf("is a section; indent its keys under it: %s", strings.Join(keys(f.typ), ", "))
	default:
		err = d.parse(into.Addr().Interface(), text)
	}
	if err != nil && f.Has("off") {
		return fmt.Errorf("%w (to do without it, write off)", err)
	}
	return err
}
