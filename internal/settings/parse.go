package settings

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	// MaxNames bounds the keys of a map.
	MaxNames = 1000
	// maxKeys bounds the keys visited, counting each use of an alias anew.
	maxKeys = 100_000
	// maxMergeDepth also ends a merge that includes itself.
	maxMergeDepth = 16
)

// NameRule says in words what ValidName accepts.
const NameRule = "use 1 to 128 letters, digits, spaces and _ - . /"

var name = regexp.MustCompile(`^[\pL\pM\pN_./ -]{1,128}$`)

// ValidName reports whether a key is fit to show. A URL or a connection string is not.
func ValidName(key string) bool { return name.MatchString(key) }

// Parse reads YAML that has T's keys. Top-level keys that start with x- are
// skipped, to give anchors a home. The error is for a file that cannot be read
// any further; other mistakes go to the document's Problems.
func Parse[T any](file string, data []byte) (*Document[T], error) {
	top, err := parseYAML(file, data)
	if err != nil {
		return nil, err
	}
	if top.Kind != yaml.MappingNode {
		return nil, Origin{File: file, Line: top.Line}.Wrap(errors.New(`the file holds no settings; write them as "key: value" lines`))
	}
	doc := &Document[T]{root: newSection(Origin{File: file})}
	p := parser{problems: &doc.Problems}
	p.fill(doc.root, top, reflect.TypeFor[T](), 0)
	return doc, p.overLimit
}

type parser struct {
	problems  *Problems
	visited   int
	overLimit error
}

// convert returns a blank value for what cannot be a value of f.
func (p *parser) convert(n *yaml.Node, f Field, origin Origin) *node {
	n = unalias(n)
	switch {
	case !strings.HasPrefix(n.ShortTag(), "!!") || n.ShortTag() == "!!binary":
		p.problems.Addf(origin, "YAML tags are not supported; write a plain value or ${NAME}, and quote a value that starts with !")
	case isNull(n) && f.isSection() && !f.Has("single") && !f.Has("off"):
		// A section that can be off stays blank, so that losing its last key does not switch it off.
		return newSection(origin)
	case isNull(n):
		return &node{origin: origin}
	case n.Kind == yaml.ScalarNode:
		return &node{origin: origin, text: n.Value}
	case !f.isSection():
		p.problems.Addf(origin, "takes one value, not a list or a section; quote a value that starts with [ or {")
	case n.Kind == yaml.MappingNode:
		section := newSection(origin)
		p.fill(section, n, f.typ, 0)
		return section
	default:
		p.problems.Addf(origin, `is a section, not a list; write "key: value" lines with no dashes`)
	}
	return &node{origin: origin}
}

// fill adds the keys that section lacks: mapping's own, then those it merges in.
func (p *parser) fill(section *node, mapping *yaml.Node, t reflect.Type, depth int) {
	var merges []*yaml.Node
	lines := map[string]int{}
	for i := 0; i < len(mapping.Content) && p.visit(section, depth); i += 2 {
		keyNode, value := mapping.Content[i], mapping.Content[i+1]
		key := strings.TrimSpace(unalias(keyNode).Value)
		origin := Origin{File: section.origin.File, Line: keyNode.Line, Key: section.origin.Key}
		if key != "<<" && !ValidName(key) {
			p.problems.Addf(origin, "a key is malformed; put a space after its colon, and %s", NameRule)
			continue
		}
		origin.Key = join(origin.Key, key)
		if first, ok := lines[key]; ok {
			p.problems.Addf(origin, "is already set on line %d; keep one of the two", first)
			continue
		}
		lines[key] = keyNode.Line

		f, known := lookup(t, key)
		switch {
		case key == "<<" && unalias(value).Kind == yaml.SequenceNode:
			merges = unalias(value).Content
		case key == "<<":
			merges = []*yaml.Node{value}
		case section.origin.Key == "" && strings.HasPrefix(key, "x-"):
		case !known:
			p.problems.Add(origin, unknownKey(key, t))
		case section.children[key] != nil:
		case len(section.children) == MaxNames:
			p.overLimit = section.origin.Wrap(fmt.Errorf("is over the limit of %d names; split them over several files", MaxNames))
		default:
			section.children[key] = p.convert(value, f, origin)
		}
	}
	for _, merge := range merges {
		if !p.visit(section, depth) {
			return
		}
		if unalias(merge).Kind != yaml.MappingNode {
			origin := Origin{File: section.origin.File, Line: merge.Line, Key: join(section.origin.Key, "<<")}
			p.problems.Addf(origin, "merges only sections; write <<: *NAME, with &NAME on a section")
			continue
		}
		p.fill(section, unalias(merge), t, depth+1)
	}
}

// visit counts one key, and reports whether the file is still within its limits.
func (p *parser) visit(section *node, depth int) bool {
	p.visited++
	if p.overLimit == nil && p.problems.more {
		p.overLimit = p.problems.Err()
	}
	if p.overLimit == nil && (p.visited > maxKeys || depth > maxMergeDepth) {
		p.overLimit = section.origin.Wrap(fmt.Errorf(
			"the file expands past the limit of %d keys or %d nested merges; use fewer aliases, and none inside its own anchor",
			maxKeys, maxMergeDepth))
	}
	return p.overLimit == nil
}

func unalias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func unknownKey(key string, t reflect.Type) error {
	key = strings.ToLower(key)
	if near := nearest(key, keys(t), max(2, len(key)/3)); near != "" {
		return fmt.Errorf("unknown key; did you mean %s?", near)
	}
	var homes []string
	for _, leaf := range Leaves(t) {
		if section, last, ok := strings.Cut(leaf.Key, "."); ok && (last == key || leaf.Key == key) {
			homes = append(homes, last+" indented under "+section)
		}
	}
	if homes != nil {
		return fmt.Errorf("unknown key; did you mean %s?", strings.Join(homes, ", or "))
	}
	return fmt.Errorf("unknown key; check its indentation, or use one of %s", strings.Join(keys(t), ", "))
}
