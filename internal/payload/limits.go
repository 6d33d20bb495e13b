package payload

import "bytes"

// maxDepth is how deep JSON may nest, counting any envelope around it. Real
// messages stay under a few dozen levels.
const maxDepth = 1000

const whitespace = " \t\r\n"

// admit returns the JSON text in body, if it is fit to be parsed. It drops the
// byte order mark that some .NET producers write.
func admit(body []byte) ([]byte, error) {
	body = bytes.TrimPrefix(body, []byte("\uFEFF"))
	switch {
	case len(bytes.TrimLeft(body, whitespace)) == 0:
		return nil, malformed("empty, where JSON is wanted")
	case tooDeep(body):
		return nil, malformed("JSON nested more than %d levels deep", maxDepth)
	}
	return body, nil
}

// tooDeep applies a tighter limit than the JSON parsers' own, which is fixed.
func tooDeep(text []byte) bool {
	// Counting is many times faster than the loop, and clears most bodies.
	if len(text) <= maxDepth || bytes.Count(text, []byte("{"))+bytes.Count(text, []byte("[")) <= maxDepth {
		return false
	}
	depth := 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
		case '{', '[':
			if depth++; depth > maxDepth {
				return true
			}
		case '}', ']':
			depth--
		}
	}
	return false
}

// checkEnd refuses anything after the value that ends at offset.
func checkEnd(text []byte, offset int64) error {
	if len(bytes.TrimLeft(text[offset:], whitespace)) > 0 {
		return malformed("more follows the JSON that ends at byte %d", offset)
	}
	return nil
}
