package settings

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const maxFileBytes = 1 << 20

// ReadFile is os.ReadFile with a limit on size.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("%s: the file is over the limit of 1 MiB; check that it is the config file", path)
	}
	return data, nil
}

// parseYAML returns the top node of the only document that has content.
func parseYAML(file string, data []byte) (*yaml.Node, error) {
	var top *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF) && top == nil:
			return nil, fmt.Errorf("%s: the file is empty; write the settings in it", file)
		case errors.Is(err, io.EOF):
			return top, nil
		case err != nil:
			return nil, syntaxError(file, data, err)
		case isNull(document.Content[0]):
		case top != nil:
			return nil, Origin{File: file, Line: document.Line}.Wrap(
				errors.New("a second YAML document starts here; remove the --- and keep one set of settings"))
		default:
			top = document.Content[0]
		}
	}
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

var (
	yamlMessage  = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)
	tabIndent    = regexp.MustCompile(`(?m)^ *\t[ \t]*[^\s#]`)
	bareVariable = regexp.MustCompile(`(?m)^[^#\n]*[{,]\s*\w+: +[^"'\s,]*\$\{`)
)

// syntaxError adds the likely cause to the parser's error, which names only
// the token that surprised it.
func syntaxError(file string, data []byte, err error) error {
	parts := yamlMessage.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1])
	message, remedy := parts[2], "check the indentation, colons and quotes from here on"
	pointAt := func(match []int) { line = 1 + bytes.Count(data[:match[1]], []byte("\n")) }

	if strings.Contains(message, "anchor") {
		// The parser quotes the name, which may be a password that starts with *.
		message, remedy = "an alias has no anchor", "define &NAME above *NAME, or quote a value that starts with * or &"
	} else if strings.Contains(message, "UTF-") || strings.Contains(message, "control characters") {
		remedy = "save the file as plain UTF-8 text"
	} else if match := tabIndent.FindIndex(data); match != nil {
		pointAt(match)
		message, remedy = "the line is indented with a tab", "indent with spaces"
	} else if match := bareVariable.FindIndex(data); match != nil && strings.Contains(message, "'}'") {
		pointAt(match)
		message, remedy = "a variable inside { } has no quotes", `write "${NAME}"`
	}
	return Origin{File: file, Line: line}.Wrap(fmt.Errorf("not valid YAML: %s; %s", message, remedy))
}
