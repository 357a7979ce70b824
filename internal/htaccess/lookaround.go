package htaccess

import (
	"slices"
	"strings"
)

// maxLookaroundSteps bounds the patterns that one expression is split into.
const maxLookaroundSteps = 500

const errLookaround = unsupportedError("lookahead or lookbehind, and this one cannot be split into plain patterns")

// A splitter restates an expression with lookarounds as a statement about plain patterns.
type splitter struct {
	plain func(sequence) (*cond, error)
	steps int
}

func (p piece) isLookaround() bool {
	return slices.Contains([]string{"(?=", "(?!", "(?<=", "(?<!"}, p.text)
}

func (p piece) hasLookaround() bool {
	return p.isLookaround() || slices.ContainsFunc(p.group, func(s sequence) bool {
		return slices.ContainsFunc(s, piece.hasLookaround)
	})
}

// spliced matches if before, one of the alternatives, and after match in a row.
func (sp *splitter) spliced(before sequence, alternatives []sequence, after sequence) (*cond, error) {
	conds := make([]*cond, len(alternatives))
	for i, s := range alternatives {
		var err error
		if conds[i], err = sp.split(slices.Concat(before, s, after)); err != nil {
			return nil, err
		}
	}
	return anyOf(conds...), nil
}

func (sp *splitter) split(s sequence) (*cond, error) {
	i := slices.IndexFunc(s, piece.hasLookaround)
	if i < 0 {
		return sp.plain(s)
	}
	if sp.steps += len(s[i].group); sp.steps > maxLookaroundSteps {
		return nil, errLookaround
	}
	before, p, after := s[:i], s[i], s[i+1:]
	ahead, negative := !strings.HasPrefix(p.text, "(?<"), strings.HasSuffix(p.text, "!")

	// Where a fixed distance from an anchor pins the lookaround to one place,
	// it is a test of its own.
	var look *cond
	var err error
	switch {
	case p.text == "(?:" && p.repeat == "":
		return sp.spliced(before, p.group, after)
	case before.String() == "^" && after.String() == "$" && p.isNowhere():
		look, err = sp.spliced(nil, p.group[0][0].group, nil)
		if err != nil {
			return nil, err
		}
		return not(look), nil
	case !p.isLookaround() || p.repeat != "":
		return nil, errLookaround
	case ahead && before.pinnedBy(0, "^"):
		look, err = sp.spliced(before, p.group, nil)
	case !ahead && after.pinnedBy(len(after)-1, "$"):
		look, err = sp.spliced(nil, p.group, after)
	case ahead && len(after.trimEnd()) == 0 && !negative:
		return sp.spliced(before, p.group, nil)
	case ahead && len(after.trimEnd()) == 0 && p.isWord():
		return sp.split(append(slices.Clone(before), notFollowedBy(p.group[0])))
	default:
		return nil, errLookaround
	}
	if err != nil {
		return nil, err
	}
	rest, err := sp.split(slices.Concat(before, after))
	if err != nil {
		return nil, err
	}
	return allOf(rest, notIf(negative, look)), nil
}

// pinnedBy reports whether s has a fixed length and anchor at index i.
func (s sequence) pinnedBy(i int, anchor string) bool {
	return len(s) > 0 && s[i].text == anchor &&
		!slices.ContainsFunc(s, func(p piece) bool { return p.group != nil || p.repeat != "" })
}

// isNowhere recognises ((?!x).)*, the idiom for "x does not occur".
func (p piece) isNowhere() bool {
	return p.text == "(?:" && p.repeat == "*" && len(p.group) == 1 && len(p.group[0]) == 2 &&
		p.group[0][0].text == "(?!" && p.group[0][1].String() == "."
}

// isWord reports whether the group holds only a short fixed text.
func (p piece) isWord() bool {
	return len(p.group) == 1 && len(p.group[0]) > 0 && len(p.group[0]) <= maxGroupNesting &&
		!slices.ContainsFunc(p.group[0], func(c piece) bool { return !c.literal || c.repeat != "" })
}

// notFollowedBy matches where the text ends or departs from word.
func notFollowedBy(word sequence) piece {
	group := []sequence{{{text: "$"}}, {{text: "[^" + word[0].text + "]"}}}
	if len(word) > 1 {
		group = append(group, sequence{word[0], notFollowedBy(word[1:])})
	}
	return piece{text: "(?:", group: group}
}
