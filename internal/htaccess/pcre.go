package htaccess

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A piece is one element of a PCRE expression, already in Go's syntax.
type piece struct {
	text    string     // the element, or the opening of a group
	group   []sequence // alternatives; nil unless this is a group
	repeat  string
	literal bool // text matches one fixed character
}

type sequence []piece

// unsupportedError is a valid PCRE construct that Go's engine lacks.
type unsupportedError string

func (e unsupportedError) Error() string {
	return "Caddy's regular expressions have no " + string(e)
}

const (
	maxGroupNesting = 100
	maxGoRepeat     = 1000
)

var (
	repeatSyntax  = regexp.MustCompile(`^(?:[*+?]|\{\d+(?:,\d*)?\})[?+]?`)
	countedRepeat = regexp.MustCompile(`^\{(\d+)(,?)\}`)
	flagSyntax    = regexp.MustCompile(`^\(\?([ims]+|[ims]*-[ims]+)([:)])`)
	namedGroup    = regexp.MustCompile(`^\(\?(?:P?<\w+>|'\w+')`)
	plainGroup    = regexp.MustCompile(`^\(\?(?:[:=!]|<[=!])`)
	posixClass    = regexp.MustCompile(`^\[:\^?[a-z]+:\]`)
	numericEscape = regexp.MustCompile(`^(?:x\{([[:xdigit:]]{1,2})\}|x([[:xdigit:]]{0,2})|(0[0-7]{0,2}))`)

	controlEscapes = map[byte]rune{'a': '\a', 'e': 0x1b, 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}
)

const errRawBytes = unsupportedError("way to match single bytes outside ASCII")

// pcreParser reads the part of PCRE that has a meaning in Go, and lookarounds.
type pcreParser struct{ rest string }

func parsePCRE(expr string) ([]sequence, error) {
	if !utf8.ValidString(expr) {
		return nil, errRawBytes
	}
	p := &pcreParser{expr}
	alternatives, err := p.alternatives(0)
	if err == nil && p.rest != "" {
		err = errors.New("a ) has no opening (")
	}
	return alternatives, err
}

func (p *pcreParser) skip(prefix string) (found bool) {
	p.rest, found = strings.CutPrefix(p.rest, prefix)
	return found
}

func (p *pcreParser) take(re *regexp.Regexp) []string {
	m := re.FindStringSubmatch(p.rest)
	if m != nil {
		p.rest = p.rest[len(m[0]):]
	}
	return m
}

func (p *pcreParser) alternatives(depth int) ([]sequence, error) {
	if depth > maxGroupNesting {
		return nil, unsupportedError(fmt.Sprintf("room for more than %d nested groups", maxGroupNesting))
	}
	all := []sequence{nil}
	var flags []string // set by (?i), which lasts to the end of the group, across alternatives
	for p.rest != "" && p.rest[0] != ')' {
		if p.skip("|") {
			all = append(all, nil)
			continue
		}
		if m := flagSyntax.FindStringSubmatch(p.rest); m != nil && m[2] == ")" {
			p.skip(m[0])
			flags = append(slices.DeleteFunc(flags, func(f string) bool { return f == m[0] }), m[0])
			continue
		}
		pieces, err := p.element(depth)
		if err != nil {
			return nil, err
		}
		if flags != nil {
			pieces = sequence{{text: "(?:" + strings.Join(flags, ""), group: []sequence{pieces}}}
		}
		all[len(all)-1] = append(all[len(all)-1], pieces...)
	}
	return all, nil
}

func (p *pcreParser) atRepeat() bool {
	return p.rest != "" && strings.ContainsAny(p.rest[:1], "*+?{") && repeatSyntax.MatchString(p.rest)
}

// element reads one element with its repeat.
func (p *pcreParser) element(depth int) (sequence, error) {
	pieces, err := p.bareElement(depth)
	if err != nil || !p.atRepeat() {
		return pieces, err
	}
	m := p.take(repeatSyntax)
	if len(pieces) == 0 || pieces[len(pieces)-1].isAnchor() {
		return nil, fmt.Errorf("%s has nothing to repeat", m[0])
	}
	if len(m[0]) > 1 && strings.HasSuffix(m[0], "+") {
		return nil, unsupportedError("possessive repeats")
	}
	var least, most int
	if n, _ := fmt.Sscanf(m[0], "{%d,%d}", &least, &most); n == 2 && most < least {
		return nil, fmt.Errorf("the counts in %s are out of order", m[0])
	}
	last := pieces[len(pieces)-1]
	pieces, last.repeat = pieces[:len(pieces)-1], m[0]
	if counted := countedRepeat.FindStringSubmatch(m[0]); counted != nil {
		count, err := strconv.ParseUint(counted[1], 10, 16)
		if err != nil {
			return nil, fmt.Errorf("the count in %s is too large", m[0])
		}
		for ; count > maxGoRepeat && last.group == nil; count -= maxGoRepeat {
			pieces = append(pieces, piece{text: last.text, repeat: fmt.Sprintf("{%d}", maxGoRepeat)})
		}
		last.repeat = fmt.Sprintf("{%d%s}", count, counted[2])
	}
	return append(pieces, last), nil
}

func (p *pcreParser) bareElement(depth int) (sequence, error) {
	switch first := p.rest[:1]; {
	case p.skip("(?#"):
		_, p.rest, _ = strings.Cut(p.rest, ")")
		return nil, nil
	case p.skip(`\Q`):
		var quoted string
		quoted, p.rest, _ = strings.Cut(p.rest, `\E`)
		return literals(quoted), nil
	case p.skip(`\E`):
		return nil, nil
	case first == "(":
		return p.parenthesis(depth)
	case p.skip("["):
		text, err := p.class()
		return sequence{{text: text}}, err
	case p.skip(`\A`), p.skip("^"):
		return sequence{{text: "^"}}, nil
	case p.skip(`\z`), p.skip(`\Z`), p.skip("$"):
		return sequence{{text: "$"}}, nil
	case p.skip("."):
		return sequence{{text: "."}}, nil
	case p.skip(`\h`):
		return sequence{{text: `[\t ]`}}, nil
	case p.atRepeat():
		return nil, fmt.Errorf("%s has nothing to repeat", first)
	}
	if text := p.escapeAmong("dDsSwWbB"); text != "" {
		return sequence{{text: text}}, nil
	}
	r, err := p.character()
	return literals(string(r)), err
}

func (p *pcreParser) parenthesis(depth int) (sequence, error) {
	opening := "(?:" // captures are never read, and cost time on every request
	if m := p.take(plainGroup); m != nil {
		opening = m[0]
	} else if m := p.take(flagSyntax); m != nil {
		opening = "(?" + m[1] + ":"
	} else if p.take(namedGroup) == nil && (p.skip("(?") || !p.skip("(")) {
		return nil, unsupportedError("such kind of group")
	}
	group, err := p.alternatives(depth + 1)
	if err == nil && !p.skip(")") {
		err = errors.New("a ( is never closed")
	}
	return sequence{{text: opening, group: group}}, err
}

// escapeAmong consumes and returns a backslash and one of letters, if that comes next.
func (p *pcreParser) escapeAmong(letters string) string {
	if len(p.rest) < 2 || p.rest[0] != '\\' || !strings.Contains(letters, p.rest[1:2]) {
		return ""
	}
	text := p.rest[:2]
	p.skip(text)
	return text
}

// character reads one character, written plainly or as an escape.
func (p *pcreParser) character() (rune, error) {
	escaped := p.skip(`\`)
	if p.rest == "" {
		return 0, errors.New("it ends in a backslash")
	}
	if escaped {
		if m := p.take(numericEscape); m != nil {
			code, _ := strconv.ParseUint("0"+m[1]+m[2], 16, 8)
			if m[3] != "" {
				code, _ = strconv.ParseUint(m[3], 8, 8)
			}
			if code >= utf8.RuneSelf {
				return 0, errRawBytes
			}
			return rune(code), nil
		}
	}
	r, size := utf8.DecodeRuneInString(p.rest)
	control, isControl := controlEscapes[p.rest[0]]
	p.rest = p.rest[size:]
	switch {
	case !escaped || r >= utf8.RuneSelf || !unicode.IsLetter(r) && !unicode.IsDigit(r):
		return r, nil
	case isControl:
		return control, nil
	case unicode.IsDigit(r) || r == 'g' || r == 'k':
		return 0, unsupportedError("back-references")
	case strings.ContainsRune("bchopvCEGHKNPQRVX", r):
		return 0, unsupportedError(`\` + string(r))
	}
	return 0, fmt.Errorf(`\%c is not an escape`, r)
}

func (p *pcreParser) class() (string, error) {
	var b strings.Builder
	b.WriteString("[")
	if p.skip("^") {
		b.WriteString("^")
	}
	isRange := func() bool { return len(p.rest) > 1 && p.rest[0] == '-' && p.rest[1] != ']' }
	for first := true; first || !p.skip("]"); first = false {
		if p.rest == "" {
			return "", errors.New("a [ is never closed")
		}
		if p.skip(`\x80-\xff`) || p.skip(`\x80-\xFF`) {
			b.WriteString(`[:^ascii:]`)
			continue
		}
		named := p.escapeAmong("dDsSwW")
		if m := posixClass.FindString(p.rest); named == "" && p.skip(m) {
			named = m
		}
		if named != "" {
			if isRange() {
				return "", fmt.Errorf("a range cannot start at %s", named)
			}
			b.WriteString(named)
			continue
		}
		low, err := p.character()
		high := low
		if err == nil && isRange() && p.skip("-") {
			high, err = p.character()
		}
		switch {
		case err != nil:
			return "", err
		case max(low, high) >= utf8.RuneSelf:
			return "", errRawBytes
		case high < low:
			return "", fmt.Errorf("the range %q to %q is out of order", low, high)
		}
		b.WriteString(quoteInClass(low))
		if high != low {
			b.WriteString("-" + quoteInClass(high))
		}
	}
	return b.String() + "]", nil
}

func literals(text string) sequence {
	var s sequence
	for _, r := range text {
		s = append(s, piece{text: quoteRune(r), literal: true})
	}
	return s
}

// quoteRune also hides from the Caddyfile what it would read as a placeholder,
// an environment variable or the end of a token.
func quoteRune(r rune) string {
	switch {
	case r < utf8.RuneSelf && (r == '{' || r == '`' || !unicode.IsPrint(r)):
		return fmt.Sprintf(`\x%02x`, r)
	case !unicode.IsPrint(r) || r == utf8.RuneError:
		return fmt.Sprintf(`\x{%06x}`, r)
	}
	return regexp.QuoteMeta(string(r))
}

func quoteInClass(r rune) string {
	if r == '-' {
		return `\-`
	}
	return quoteRune(r)
}

func (p piece) isAnchor() bool {
	return p.text == "^" || p.text == "$" || p.text == `\b` || p.text == `\B`
}

func (p piece) String() string {
	if p.group == nil {
		return p.text + p.repeat
	}
	alternatives := make([]string, len(p.group))
	for i, s := range p.group {
		alternatives[i] = s.String()
	}
	return p.text + strings.Join(alternatives, "|") + ")" + p.repeat
}

func (s sequence) String() string {
	var b strings.Builder
	for _, p := range s {
		b.WriteString(p.String())
	}
	return b.String()
}
