package robotstxt

import (
	"cmp"
	"slices"
	"sort"
	"strings"
)

// Path is where the file lives. It is always allowed.
const Path = "/robots.txt"

// Matcher finds the rule that decides a URL. It is immutable. Its time is
// linear in the URL's length and nearly independent of the number of rules.
type Matcher struct {
	// heads are the distinct texts before the first "*", sorted.
	heads []head
}

type head struct {
	text string
	// parent is the index of the longest other head that text starts with, or -1.
	parent int
	// rules are in order of precedence.
	rules []compiledRule
}

type compiledRule struct {
	// needs holds the byte pairs of pieces, to pass over most rules without a search.
	needs pairSet
	// pieces are the texts after each "*".
	pieces   []string
	rank     int
	anchored bool
	allow    bool
	text     string
}

// fewRules are quicker to try than to filter.
const fewRules = 3

// pairSet is a Bloom filter of adjacent bytes.
type pairSet [4]uint64

func (s *pairSet) add(text string) {
	for i := 1; i < len(text); i++ {
		bit := text[i-1]*37 + text[i]
		s[bit>>6] |= 1 << (bit & 63)
	}
}

func (s *pairSet) lacks(needs *pairSet) bool {
	return needs[0]&^s[0]|needs[1]&^s[1]|needs[2]&^s[2]|needs[3]&^s[3] != 0
}

// NewMatcher compiles rules.
func NewMatcher(rules []Rule) *Matcher {
	byHead := make(map[string][]compiledRule)
	add := func(pattern string, rule Rule) {
		text, compiled := compile(pattern, rule)
		byHead[text] = append(byHead[text], compiled)
	}
	for _, rule := range rules {
		if rule.Pattern == "" {
			continue
		}
		add(rule.Pattern, rule)
		// Google takes an allowed index page as leave to fetch its directory's URL.
		if slash := strings.LastIndexByte(rule.Pattern, '/'); rule.Allow && strings.HasPrefix(rule.Pattern[slash+1:], "index.htm") {
			add(rule.Pattern[:slash+1]+"$", rule)
		}
	}
	m := &Matcher{heads: make([]head, 0, len(byHead))}
	for text, rules := range byHead {
		slices.SortStableFunc(rules, func(a, b compiledRule) int { return cmp.Compare(b.rank, a.rank) })
		m.heads = append(m.heads, head{text: text, rules: rules})
	}
	slices.SortFunc(m.heads, func(a, b head) int { return strings.Compare(a.text, b.text) })
	for i := range m.heads {
		m.heads[i].parent = m.longestPrefix(i-1, m.heads[i].text)
	}
	return m
}

func compile(pattern string, rule Rule) (headText string, compiled compiledRule) {
	// The longest pattern wins, and Allow wins a tie.
	compiled = compiledRule{rank: 2 * len(pattern), allow: rule.Allow, text: rule.String()}
	if rule.Allow {
		compiled.rank++
	}
	pattern, compiled.anchored = strings.CutSuffix(pattern, "$")
	pieces := strings.Split(strings.ReplaceAll(pattern, "$", "%24"), "*")
	compiled.pieces = pieces[1:]
	for _, piece := range compiled.pieces {
		compiled.needs.add(piece)
	}
	return pieces[0], compiled
}

// longestPrefix returns the longest head that text starts with, given the last
// head that does not sort after text.
func (m *Matcher) longestPrefix(i int, text string) int {
	for i >= 0 && !strings.HasPrefix(text, m.heads[i].text) {
		i = m.heads[i].parent
	}
	return i
}

// Allows decides a path and query as sent. It also returns the deciding rule, if any.
func (m *Matcher) Allows(target string) (allowed bool, rule string) {
	if len(m.heads) == 0 || target == Path {
		return true, ""
	}
	target = normalizeTarget(target)
	i := sort.Search(len(m.heads), func(i int) bool { return m.heads[i].text > target }) - 1
	var pairs pairSet
	allowed, bestRank := true, 0
	for i = m.longestPrefix(i, target); i >= 0; i = m.heads[i].parent {
		h := &m.heads[i]
		filtered := len(h.rules) > fewRules
		if filtered && pairs == (pairSet{}) {
			pairs.add(target)
		}
		for j := 0; j < len(h.rules) && h.rules[j].rank > bestRank; j++ {
			if r := &h.rules[j]; (!filtered || !pairs.lacks(&r.needs)) && r.matches(target[len(h.text):]) {
				allowed, rule, bestRank = r.allow, r.text, r.rank
			}
		}
	}
	return allowed, rule
}

// matches takes each piece at its first place, which never needs undoing.
func (r *compiledRule) matches(rest string) bool {
	for i, piece := range r.pieces {
		if r.anchored && i == len(r.pieces)-1 {
			return strings.HasSuffix(rest, piece)
		}
		var found bool
		if _, rest, found = strings.Cut(rest, piece); !found {
			return false
		}
	}
	return !r.anchored || rest == ""
}
