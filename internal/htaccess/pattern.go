package htaccess

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
)

// A pattern is a Go regular expression, kept as alternatives so that patterns can be joined.
type pattern struct {
	branches []branch
	only     string // the one text that matches, if that is known
	compiled *regexp.Regexp
}

type branch struct {
	anchor string // a leading ^ or \b, kept apart so that branches can share it
	text   string
	fold   bool
	anyDot bool // it has a dot, which in Apache also matches a line break
}

// A matcher states that a text, which only it knows, matches a pattern.
type matcher func(*pattern) *cond

// A regex is an expression of Apache's that waits for the text to test.
type regex func(matcher) *cond

// parseRegex fails if Apache would. What only Go's engine lacks becomes an unknown test.
func parseRegex(at position, expr string, fold bool) (regex, error) {
	body := expr
	for _, anchor := range []string{"", "^"} {
		if rest, ok := strings.CutPrefix(body, anchor+"(?i)"); ok && (anchor == "" || !strings.HasPrefix(rest, "(?")) {
			body, fold = anchor+rest, true
		}
	}
	var c *cond
	alternatives, err := parsePCRE(body)
	if err == nil {
		sp := splitter{plain: func(s sequence) (*cond, error) { return plainPattern(s, fold) }}
		c, err = sp.spliced(nil, alternatives, nil)
	}
	if _, unsupported := errors.AsType[unsupportedError](err); unsupported {
		c = unknown(at, "%v: %s", err, quote(expr))
	} else if err != nil {
		return nil, fmt.Errorf("%s is not a regular expression: %w", quote(expr), err)
	}
	c = joinPatterns(c)
	return func(match matcher) *cond {
		return c.replace(func(a *cond, _ bool) *cond {
			if a.kind == kindMatch {
				return match(a.pattern)
			}
			return a
		})
	}, nil
}

// plainPattern states that a subject, to be named later, matches s, which has no lookaround.
func plainPattern(s sequence, fold bool) (*cond, error) {
	s = s.trimStart().trimEnd()
	switch s.String() {
	case "", "^", "$", ".?", "^.?":
		return always, nil
	}
	alternatives := []sequence{s}
	if len(s) == 1 && s[0].text == "(?:" && s[0].repeat == "" {
		alternatives = s[0].group
	}
	p := &pattern{}
	for _, s := range alternatives {
		p.branches = append(p.branches, s.branch(fold))
	}
	if _, err := syntax.Parse(p.expression(true), syntax.Perl); err != nil {
		return nil, unsupportedError("equal of this one")
	}
	return matches(subject{}, p), nil
}

func (s sequence) branch(fold bool) branch {
	b := branch{fold: fold, anyDot: s.hasDot()}
	if len(s) > 0 {
		switch first := s[0].String(); first {
		case "^", `\b`, `(?:\b)`:
			b.anchor, s = first, s[1:]
		}
	}
	b.text = s.String()
	return b
}

func (s sequence) hasDot() bool {
	return slices.ContainsFunc(s, func(p piece) bool {
		return p.text == "." || slices.ContainsFunc(p.group, sequence.hasDot)
	})
}

func (p piece) matchesAnything() bool {
	return slices.Contains([]string{".*", ".*?", "(?:.*)", "(?:.*)?", "(?:.*?)"}, p.String())
}

// trimStart drops a leading ^.* or .*, which changes no verdict and slows a search.
func (s sequence) trimStart() sequence {
	switch {
	case len(s) > 1 && s[0].text == "^" && s[1].matchesAnything():
		return s[2:]
	case len(s) > 0 && s[0].matchesAnything():
		return s[1:]
	}
	return s
}

func (s sequence) trimEnd() sequence {
	switch n := len(s); {
	case n > 1 && s[n-1].text == "$" && s[n-2].matchesAnything():
		return s[:n-2]
	case n > 0 && s[n-1].matchesAnything():
		return s[:n-1]
	}
	return s
}

// exactly matches text alone.
func exactly(text string, fold bool) *pattern {
	p := &pattern{branches: []branch{{anchor: "^", text: literals(text).String() + "$", fold: fold}}}
	if !fold {
		p.only = text
	}
	return p
}

var wildcardSyntax = regexp.MustCompile(`(?s)\*|\?|\[[!^]?\]?[^\]]*\]|\\?.`)

// parseWildcard reads a shell pattern, as in <Files *.sql>.
func parseWildcard(at position, glob string, fold bool) (regex, error) {
	if !strings.ContainsAny(glob, "*?[") && strings.ToValidUTF8(glob, "") == glob {
		return func(match matcher) *cond { return match(exactly(glob, fold)) }, nil
	}
	return parseRegex(at, "^"+wildcardSyntax.ReplaceAllStringFunc(glob, func(s string) string {
		switch {
		case s == "*":
			return ".*"
		case s == "?":
			return "."
		case strings.HasPrefix(s, "[!") && len(s) > len("[!]"):
			return "[^" + s[2:]
		case s[0] == '[' && len(s) > len("[]"):
			return s
		case s[0] == '\\' && len(s) > 1:
			s = s[1:]
		}
		return regexp.QuoteMeta(s)
	})+"$", fold)
}

// expression writes the pattern out. Branches are sorted and share their
// anchors, which lets Go's parser factor a long list into a tree.
func (p *pattern) expression(lineBreaks bool) string {
	flags := ""
	if lineBreaks && slices.ContainsFunc(p.branches, func(b branch) bool { return b.anyDot }) {
		flags = "(?s)"
	}
	var alternatives []string
	for _, fold := range []bool{false, true} {
		byAnchor := map[string][]string{}
		for _, b := range p.branches {
			if b.fold == fold {
				byAnchor[b.anchor] = append(byAnchor[b.anchor], b.text)
			}
		}
		for i, anchor := range slices.Sorted(maps.Keys(byAnchor)) {
			texts := byAnchor[anchor]
			slices.SortStableFunc(texts, func(a, b string) int { return strings.Compare(strings.ToLower(a), strings.ToLower(b)) })
			texts = slices.Compact(texts)
			joined := strings.Join(texts, "|")
			if anchor != "" && len(texts) > 1 {
				joined = "(?:" + joined + ")"
			}
			if fold && i == 0 {
				anchor = "(?i)" + anchor // holds to the end of the expression
			}
			alternatives = append(alternatives, anchor+joined)
		}
	}
	return flags + strings.Join(alternatives, "|")
}

func (p *pattern) regexp() *regexp.Regexp {
	if p.compiled == nil {
		p.compiled = regexp.MustCompile(p.expression(true)) // each branch has been parsed before
	}
	return p.compiled
}

func (p *pattern) match(text string) bool {
	if p.only != "" {
		return text == p.only
	}
	return p.regexp().MatchString(text)
}

// mayMatchInto reports whether a match can reach into name when name follows
// a directory's path. It starts the expression's automaton from every state
// that a slash leads to, so it may say yes wrongly, but never no.
func (p *pattern) mayMatchInto(name string) bool {
	parsed, _ := syntax.Parse(p.expression(true), syntax.Perl)
	prog, _ := syntax.Compile(parsed.Simplify())
	type state struct {
		pc     uint32
		offset int
	}
	pending := []state{{uint32(prog.Start), 0}}
	for offset := range len(name) {
		pending = append(pending, state{uint32(prog.Start), offset + 1})
	}
	for _, inst := range prog.Inst {
		if len(inst.Rune) > 0 && inst.MatchRune('/') {
			pending = append(pending, state{inst.Out, 0})
		}
	}
	seen := map[state]bool{}
	for len(pending) > 0 {
		s := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		if seen[s] {
			continue
		}
		seen[s] = true
		switch inst := prog.Inst[s.pc]; {
		case inst.Op == syntax.InstMatch && s.offset > 0:
			return true
		case inst.Op == syntax.InstMatch, inst.Op == syntax.InstFail:
		case inst.Op == syntax.InstAlt:
			pending = append(pending, state{inst.Out, s.offset}, state{inst.Arg, s.offset})
		case inst.Op == syntax.InstNop, inst.Op == syntax.InstEmptyWidth:
			anchor := syntax.EmptyOp(inst.Arg)
			if (anchor != syntax.EmptyBeginText || s.offset == 0) && (anchor != syntax.EmptyEndText || s.offset == len(name)) {
				pending = append(pending, state{inst.Out, s.offset})
			}
		case s.offset < len(name) && inst.MatchRune(rune(name[s.offset])):
			pending = append(pending, state{inst.Out, s.offset + 1})
		}
	}
	return false
}
