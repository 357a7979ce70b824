package htaccess

import (
	"cmp"
	"slices"
)

// facts is what holds wherever a part of a cond matters: its siblings in
// every enclosing "all of".
type facts struct {
	known    map[condKey]bool
	dir      string
	methods  methodSet
	fileName string // empty if unknown
}

// simplify drops the tests that the rest of c already decides.
func simplify(c *cond) *cond {
	f := facts{known: map[condKey]bool{}, dir: "/", methods: everyMethod}
	return f.simplify(f.simplify(c))
}

// implies may miss an implication, but never claims a false one.
func implies(a, b *cond) bool { return simplify(allOf(a, not(b))).is(never) }

func (f facts) simplify(c *cond) *cond {
	if value, ok := f.known[c.key]; ok {
		return truth(value)
	}
	switch c.kind {
	case kindNot:
		return not(f.simplify(c.parts[0]))
	case kindAll:
		return f.simplifyAll(c.parts)
	case kindDir:
		if below(f.dir, c.path) || !below(c.path, f.dir) {
			return truth(below(f.dir, c.path))
		}
	case kindPath:
		if !below(c.path, f.dir) {
			return never
		}
	case kindMethod:
		if shared := f.methods & c.methods; shared == 0 || shared == f.methods {
			return truth(shared != 0)
		}
	case kindMatch:
		if c.subject == fileName && f.fileName != "" {
			return truth(c.pattern.match(f.fileName))
		}
	}
	return c
}

func (f facts) simplifyAll(parts []*cond) *cond {
	parts = slices.Clone(parts)
	slices.SortStableFunc(parts, func(a, b *cond) int { return cmp.Compare(strength(b), strength(a)) })
	var learned []condKey
	defer func() {
		for _, key := range learned {
			delete(f.known, key)
		}
	}()
	for i := range parts {
		parts[i] = f.simplify(parts[i])
		if parts[i].is(never) {
			return never
		}
		for _, p := range parts[i].conjuncts() {
			inner, positive := p.literal()
			if _, ok := f.known[inner.key]; !ok {
				f.known[inner.key] = positive
				learned = append(learned, inner.key)
			}
			switch {
			case p.kind == kindDir:
				f.dir = p.path
			case inner.kind == kindMethod:
				f.methods &= p.methodSet()
			case p.kind == kindMatch && p.subject == fileName && p.pattern.only != "":
				f.fileName = p.pattern.only
			}
		}
	}
	return allOf(parts...)
}

// strength orders conjuncts so that those which decide the most are learned first.
func strength(c *cond) int {
	inner, _ := c.literal()
	switch {
	case c.kind == kindDir:
		return 3 + len(c.path)
	case c.kind == kindMatch && c.pattern.only != "":
		return 2
	case inner.kind != kindAll:
		return 1
	}
	return 0
}

// joinPatterns turns "none of these patterns" on one subject into a single
// pattern, so that a ban list costs a request one match and not thousands.
func joinPatterns(c *cond) *cond {
	if c.kind == kindNot {
		return not(joinPatterns(c.parts[0]))
	}
	if c.kind != kindAll {
		return c
	}
	var parts []*cond
	var subjects []subject
	branches := map[subject][]branch{}
	for _, p := range c.parts {
		inner, positive := p.literal()
		if positive || inner.kind != kindMatch {
			parts = append(parts, joinPatterns(p))
			continue
		}
		if branches[inner.subject] == nil {
			subjects = append(subjects, inner.subject)
		}
		branches[inner.subject] = append(branches[inner.subject], inner.pattern.branches...)
	}
	for _, s := range subjects {
		parts = append(parts, not(matches(s, &pattern{branches: branches[s]})))
	}
	return allOf(parts...)
}
