package catalog

import (
	"slices"
	"strings"
)

// maxName is the greatest length of a name, in bytes.
const maxName = 64

// nameIndex finds the names that stand at the start of a text, at a cost that
// does not depend on how many it holds. The key is a name's first word in lower
// case; the names under a key are sorted longest first.
type nameIndex[T any] map[string][]entry[T]

type entry[T any] struct {
	name  string // in lower case
	value T
}

// add puts name ahead of the names of the same length.
func (x nameIndex[T]) add(name string, value T) {
	name = strings.ToLower(name)
	key := name[:wordEnd(name, 0)]
	at, _ := slices.BinarySearchFunc(x[key], len(name), func(e entry[T], length int) int {
		return length - len(e.name)
	})
	x[key] = slices.Insert(x[key], at, entry[T]{name, value})
}

// longest returns the longest name that text starts with, or nil.
func (x nameIndex[T]) longest(text string) *entry[T] {
	var buffer [maxName]byte
	return firstEntry(x[string(lowerInto(&buffer, text[:wordEnd(text, 0)]))], text)
}

func firstEntry[T any](entries []entry[T], text string) *entry[T] {
	for i := range entries {
		if startsWithName(text, entries[i].name) {
			return &entries[i]
		}
	}
	return nil
}

// startsWithName reports whether text starts with name and no word is cut by that.
func startsWithName(text, name string) bool {
	n := len(name)
	return hasPrefixFold(text, name) && (n == len(text) || !isAlnum(text[n]) || !isAlnum(name[n-1]))
}

func isName(s string) bool {
	return s != "" && len(s) <= maxName && isAlnum(s[0]) && s[len(s)-1] != ' ' &&
		!strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' })
}
