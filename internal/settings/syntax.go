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

var yamlMessage = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)

// slips are the usual causes of broken YAML, each found by a pattern in the file.
var slips = []struct {
	pattern *regexp.Regexp
	message string
}{
	{regexp.MustCompile(`(?m)^ *\t[ \t]*[^\s#]`), "the line is indented with a tab; indent with spaces"},
	{regexp.MustCompile(`(?m)^[^#\n]*\x{A0}`), "the line holds a no-break space; retype its spaces"},
	{regexp.MustCompile("(?m)^```"), "the line is a Markdown fence; remove it"},
	{regexp.MustCompile(`(?m)^[^#\n]*[{,] *\w+: +[^"'\s,]*\$\{`), `a variable inside { } has no quotes; write "${NAME}"`},
}

// syntaxError adds the likely cause to the parser's error, which names only
// the token that surprised it.
func syntaxError(file string, data []byte, err error) error {
	parts := yamlMessage.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1])
	message := parts[2]
	switch {
	case strings.Contains(message, "anchor"):
		// The parser quotes the name, which may be a password that starts with *.
		message = "an alias has no anchor; define &NAME above *NAME, or quote a value that starts with * or &"
	case strings.Contains(message, "UTF-"), strings.Contains(message, "control characters"):
		message += "; save the file as plain UTF-8 text"
	default:
		message += "; check the indentation, colons and quotes from here on"
		for _, slip := range slips {
			if match := slip.pattern.FindIndex(data); match != nil {
				line, message = 1+bytes.Count(data[:match[1]], []byte("\n")), slip.message
				break
			}
		}
	}
	return Origin{File: file, Line: line}.Wrap(fmt.Errorf("not valid YAML: %s", message))
}
