package catalog

import "strings"

// Names finds, in a User-Agent, names that a policy uses and the catalogue
// lacks. It matches whole product tokens in any letter case, never in a URL or
// an e-mail address or after "like". A nil *Names finds nothing.
type Names struct {
	index nameIndex[string]
	// endings has a bit for the last two bytes of each name, which lets
	// FindInBrowser dismiss nearly every browser without reading its tokens.
	endings [endingBits / 64]uint64
}

const endingBits = 1 << 12

// ending hashes the last three bytes of the last word of a name.
func ending(name string) uint32 {
	var hash uint32
	for i := len(name) - 1; i >= max(len(name)-4, 0) && isAlnum(name[i]); i-- {
		hash = hash*37 + uint32(lower(name[i]))
	}
	return hash % endingBits
}

// NewNames returns a finder for names, or nil if none is usable. Words of
// ordinary browsers' User-Agents, such as Mozilla or Android, are not.
func NewNames(names []string) *Names {
	var n *Names
	for _, name := range names {
		if !isName(name) || isOrdinary(name) {
			continue
		}
		if n == nil {
			n = &Names{index: make(nameIndex[string], len(names))}
		}
		n.index.add(name, name)
		bit := ending(name)
		n.endings[bit/64] |= 1 << (bit % 64)
	}
	return n
}

// Find returns the longest name in a program's User-Agent, as it was given to
// NewNames, or "".
func (n *Names) Find(userAgent string) string {
	if n == nil {
		return ""
	}
	var best string
	for s := (scanner{text: userAgent}); s.next(); {
		if name := n.at(&s); len(name) > len(best) {
			best = name
		}
	}
	return best
}

// FindInBrowser is Find for a User-Agent that looks like a person's. Only
// Name/version outside parentheses counts, and nothing in an app's browser.
func (n *Names) FindInBrowser(userAgent string) string {
	if n == nil || !n.mayBeVersionedIn(userAgent) {
		return ""
	}
	var best string
	for s := (scanner{text: userAgent}); s.next(); {
		if equalFold(s.token(), "electron") {
			return ""
		}
		if name := n.at(&s); s.depth == 0 && len(name) > len(best) && startsWithVersion(s.rest()[len(name):]) {
			best = name
		}
	}
	return best
}

func (n *Names) mayBeVersionedIn(userAgent string) bool {
	for {
		slash := strings.IndexByte(userAgent, '/')
		if slash < 0 {
			return false
		}
		if bit := ending(userAgent[:slash]); n.endings[bit/64]&(1<<(bit%64)) != 0 {
			return true
		}
		userAgent = userAgent[slash+1:]
	}
}

// at returns the name that starts at the scanner's token and ends with a token.
func (n *Names) at(s *scanner) string {
	if s.kind != product || s.borrowed {
		return ""
	}
	found := n.index.longest(s.rest())
	if found == nil || isTokenByte(byteAt(s.rest(), len(found.name))) {
		return ""
	}
	return found.value
}
