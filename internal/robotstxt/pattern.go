package robotstxt

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"unicode"
)

// MaxGlobRules is the most rules that one glob may expand to.
const MaxGlobRules = 1000

const unreservedCharacters = "-.0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz~"

var unreserved = func() (table [256]bool) {
	for _, c := range []byte(unreservedCharacters) {
		table[c] = true
	}
	return table
}()

// verbatim marks the bytes that escape leaves alone.
var verbatim = func() (table [256]bool) {
	for c := range table {
		table[c] = c > ' ' && c < 0x7f && !strings.ContainsRune("%#*$", rune(c))
	}
	return table
}()

// escape brings text to the form in which patterns and URLs are compared
// (RFC 9309, section 2.2.2). In a URL, "*" and "$" are ordinary characters.
func escape(text string, isURL bool) string {
	start := 0
	for start < len(text) && verbatim[text[start]] {
		start++
	}
	if start == len(text) {
		return text
	}
	const hex = "0123456789ABCDEF"
	escaped := append(make([]byte, 0, 256), text[:start]...)
	for i := start; i < len(text); i++ {
		c := text[i]
		plain := verbatim[c] || c == '%' || !isURL && (c == '*' || c == '$')
		if c == '%' && i+2 < len(text) {
			if decoded, err := strconv.ParseUint(text[i+1:i+3], 16, 8); err == nil {
				c, plain, i = byte(decoded), unreserved[decoded], i+2
			}
		}
		// A stray "%" must not join decoded characters into a new escape.
		if plain && c != '%' {
			escaped = append(escaped, c)
		} else {
			escaped = append(escaped, '%', hex[c>>4], hex[c&15])
		}
	}
	if string(escaped) == text {
		return text
	}
	return string(escaped)
}

// normalizeTarget prepares a path and query for matching.
func normalizeTarget(target string) string {
	target = escape(target, true)
	path, _, _ := strings.Cut(target, "?")
	if strings.Contains(path, "./") || strings.HasSuffix(path, "/..") || strings.HasSuffix(path, "/.") {
		// Path holds escaped text here, which ResolveReference passes through.
		return new(url.URL).ResolveReference(&url.URL{Path: path}).Path + target[len(path):]
	}
	return target
}

// Patterns turns a configured pattern into the ones to publish. After the
// prefix "glob:" it takes shell syntax.
func Patterns(text string) ([]string, error) {
	pattern, isGlob := strings.CutPrefix(text, "glob:")
	switch {
	case strings.ContainsFunc(pattern, unicode.IsControl):
		return nil, fmt.Errorf("pattern %q holds a control character: remove it", text)
	case len(pattern) > 2000:
		return nil, fmt.Errorf("pattern %.40q is over 2,000 bytes: shorten it with *", text)
	case pattern == "*":
		pattern = "/"
	case strings.HasPrefix(pattern, "*"):
		pattern = "/" + pattern // Yandex and the RFC's grammar want the slash
	case !strings.HasPrefix(pattern, "/"):
		return nil, fmt.Errorf("pattern %q must start with / or *: give the path alone", text)
	}
	if !isGlob {
		return []string{escape(pattern, false)}, nil
	}
	patterns, err := expandGlob([]rune(pattern))
	if err != nil {
		return nil, fmt.Errorf("pattern %q %w", text, err)
	}
	return patterns, nil
}

func expandGlob(glob []rune) ([]string, error) {
	patterns := []string{""}
	for len(glob) > 0 {
		choices, rest, err := nextChoices(glob)
		if err != nil {
			return nil, err
		}
		if len(patterns)*len(choices) > MaxGlobRules {
			return nil, errors.New("expands to more than 1,000 rules: use * or a smaller set")
		}
		longer := make([]string, 0, len(patterns)*len(choices))
		for _, pattern := range patterns {
			for _, choice := range choices {
				longer = append(longer, pattern+choice)
			}
		}
		patterns, glob = longer, rest
	}
	for i, pattern := range patterns {
		patterns[i] = escape(pattern, false)
	}
	return patterns, nil
}

// nextChoices returns the texts that the first element of glob stands for.
func nextChoices(glob []rune) (choices []string, rest []rune, err error) {
	switch glob[0] {
	case '?':
		return strings.Split(unreservedCharacters, ""), glob[1:], nil
	case '[':
		return setChoices(glob[1:])
	case '\\':
		if len(glob) == 1 {
			return nil, nil, errors.New(`ends in a backslash: write \\ for a literal one`)
		}
		return []string{literal(glob[1])}, glob[2:], nil
	}
	return []string{string(glob[0])}, glob[1:], nil
}

func literal(r rune) string {
	return escape(string(r), true)
}

// setChoices reads a set from behind its "[". Ranges and negation cover the
// unreserved characters only; other members must be listed.
func setChoices(glob []rune) (choices []string, rest []rune, err error) {
	negated := len(glob) > 0 && (glob[0] == '!' || glob[0] == '^')
	if negated {
		glob = glob[1:]
	}
	var members [256]bool
	for first := true; len(glob) > 0 && (first || glob[0] != ']'); first = false {
		if glob[0] == '\\' && len(glob) > 1 {
			glob = glob[1:]
		}
		low, high := glob[0], glob[0]
		if glob = glob[1:]; len(glob) > 1 && glob[0] == '-' && glob[1] != ']' {
			high, glob = glob[1], glob[2:]
		}
		if low == high && !negated && !strings.ContainsRune(unreservedCharacters, low) {
			choices = append(choices, literal(low))
		}
		for r := low; r <= min(high, unicode.MaxASCII); r++ {
			members[r] = true
		}
	}
	if len(glob) == 0 {
		return nil, nil, errors.New(`has a [ without its ]: write \[ for a literal one`)
	}
	for _, c := range unreservedCharacters {
		if members[c] != negated {
			choices = append(choices, string(c))
		}
	}
	if len(choices) == 0 {
		return nil, nil, errors.New("has a set that matches nothing: write ranges from low to high")
	}
	return choices, glob[1:], nil
}
