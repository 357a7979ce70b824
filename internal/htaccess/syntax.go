package htaccess

import (
	"fmt"
	"strings"
)

const (
	maxLineBytes      = 8191 // Apache's own limit in an .htaccess
	maxSectionNesting = 50

	blanks = " \t\r\n\f\v"
)

// A directive is one logical line, or a section with the lines inside it.
type directive struct {
	position
	written  string // the name as the file spells it; a section's starts with <
	name     string // the same in lower case
	args     string
	children []*directive
	unclosed bool
}

// A rejection is a reason for Apache to answer 500.
type rejection struct {
	position
	reason string
}

func (p position) reject(format string, args ...any) *rejection {
	return &rejection{p, fmt.Sprintf(format, args...)}
}

// checkEncoding names the ways in which editors break an .htaccess unseen.
func checkEncoding(file, text string) *rejection {
	first := position{file, 1}
	switch {
	case strings.HasPrefix(text, "\ufeff"):
		return first.reject("it starts with a byte order mark (BOM); save it as UTF-8 without one")
	case strings.Contains(text, "\x00"):
		return first.reject("it holds NUL bytes, as UTF-16 does; save it as UTF-8 without a byte order mark")
	case !strings.Contains(text, "\n") && strings.Contains(strings.TrimRight(text, blanks), "\r"):
		return first.reject("its lines end in a bare CR, so they read as one; save it with LF or CRLF line ends")
	}
	return nil
}

func parseDirectives(file, text string) ([]*directive, *rejection) {
	if rejected := checkEncoding(file, text); rejected != nil {
		return nil, rejected
	}
	open := []*directive{{}}
	var joined strings.Builder
	at, number := position{file, 1}, 0
	for line := range strings.Lines(text + "\n") {
		number++
		part, continued := strings.CutSuffix(strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r"), `\`)
		joined.WriteString(part)
		if joined.Len() >= maxLineBytes {
			return nil, at.reject("the line is longer than %d bytes; split it into several directives", maxLineBytes-1)
		}
		if continued {
			continue
		}
		var rejected *rejection
		if open, rejected = addLine(open, at, strings.Trim(joined.String(), blanks)); rejected != nil {
			return nil, rejected
		}
		joined.Reset()
		at.line = number + 1
	}
	open, rejected := addLine(open, at, strings.Trim(joined.String(), blanks))
	if rejected != nil {
		return nil, rejected
	}
	for _, section := range open[1:] {
		section.unclosed = true
	}
	return open[0].children, nil
}

// addLine adds a logical line to the innermost open section, and returns the sections open after it.
func addLine(open []*directive, at position, line string) ([]*directive, *rejection) {
	if line == "" || line[0] == '#' {
		return open, nil
	}
	written, args := nextWord(line)
	d := &directive{position: at, written: written, name: strings.ToLower(written), args: args}
	section := open[len(open)-1]
	if name, closing := strings.CutPrefix(d.name, "</"); closing {
		switch {
		case len(open) == 1:
			return nil, at.reject("%s closes no section", quote(written))
		case "<"+name != section.name+">":
			return nil, at.reject("%s does not close the %s of line %d", quote(written), quote(section.written+">"), section.line)
		}
		return open[:len(open)-1], nil
	}
	section.children = append(section.children, d)
	if !strings.HasPrefix(written, "<") {
		return open, nil
	}
	if len(open) > maxSectionNesting {
		return nil, at.reject("sections are nested more than %d deep, which is past this converter's limit", maxSectionNesting)
	}
	if end := strings.LastIndex(args, ">"); end >= 0 {
		d.args = args[:end]
	} else if args != "" {
		return nil, at.reject("%s lacks its closing >", quote(written))
	}
	d.written, d.name = strings.TrimSuffix(d.written, ">"), strings.TrimSuffix(d.name, ">")
	return append(open, d), nil
}

// nextWord splits off one argument as most directives do: quotes group, and
// a backslash escapes only itself and the quote.
func nextWord(s string) (word, rest string) {
	s = strings.TrimLeft(s, blanks)
	ends, escapable := blanks, `\`
	if s != "" && (s[0] == '"' || s[0] == '\'') {
		ends, escapable, s = s[:1], `\`+s[:1], s[1:]
	}
	var b strings.Builder
	i := 0
	for ; i < len(s) && strings.IndexByte(ends, s[i]) < 0; i++ {
		if s[i] == '\\' && i+1 < len(s) && strings.IndexByte(escapable, s[i+1]) >= 0 {
			i++
		}
		b.WriteByte(s[i])
	}
	return b.String(), strings.TrimLeft(s[min(i+1, len(s)):], blanks)
}

// nextRewriteWord splits off one argument as mod_rewrite does: backslashes
// stay, and one before a space keeps the argument going.
func nextRewriteWord(s string) (word, rest string) {
	ends := blanks
	if s != "" && (s[0] == '"' || s[0] == '\'') {
		ends, s = s[:1], s[1:]
	}
	i := 0
	for ; i < len(s) && strings.IndexByte(ends, s[i]) < 0; i++ {
		if s[i] == '\\' && i+1 < len(s) && strings.IndexByte(blanks, s[i+1]) >= 0 {
			i++
		}
	}
	return s[:i], strings.TrimLeft(s[min(i+1, len(s)):], blanks)
}

func splitWords(s string, next func(string) (word, rest string)) []string {
	var words []string
	for s = strings.TrimLeft(s, blanks); s != ""; {
		var word string
		word, s = next(s)
		words = append(words, word)
	}
	return words
}

func (d *directive) words() []string { return splitWords(d.args, nextWord) }

// choice returns the only argument in lower case, which must be one of choices.
func (d *directive) choice(choices ...string) (string, error) {
	words := d.words()
	for _, choice := range choices {
		if len(words) == 1 && strings.EqualFold(words[0], choice) {
			return choice, nil
		}
	}
	return "", fmt.Errorf("%s takes one word, with no space in it and no comment after it: %s", d.written, strings.Join(choices, " or "))
}

func (d *directive) String() string {
	line := strings.TrimSpace(d.written + " " + d.args)
	if strings.HasPrefix(d.name, "<") {
		line += ">"
	}
	return line
}
