package catalog

import "strings"

// Names finds, in a User-Agent, names that a policy uses and the catalogue
// lacks. It matches whole product tokens in any letter case, never in a URL or
// an e-mail address or after "like". A nil *Names finds nothing.
type Names struct {
	index nameIndex[string]
	// lastWords holds the last word of each name, in lower case, and endings a
	// bit for its last bytes. With them FindInBrowser dismisses a browser after
	// a glance at what stands before each slash.
	lastWords map[string]bool
	endings   [endingBits / 64]uint64
}

const endingBits = 1 << 12

// ending hashes the last three bytes of name, or its last word if that is shorter.
func ending(name string) uint32 {
	var hash uint32
	for i := len(name) - 1; i >= max(len(name)-3, 0) && isAlnum(name[i]); i-- {
		hash = hash*37 + uint32(lower(name[i]))
	}
	return hash % endingBits
}

func lastWord(text string) string {
	start := len(text)
	for start > 0 && isAlnum(text[start-1]) {
		start--
	}
	return text[start:]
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
			n = &Names{index: make(nameIndex[string], len(names)), lastWords: make(map[string]bool, len(names))}
		}
		n.index.add(name, name)
		n.lastWords[strings.ToLower(lastWord(name))] = true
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
	var best, previous string
	s := scanner{text: userAgent}
	for s.next() {
		if name := n.at(&s); len(name) > len(best) && !isMereWord(name, previous, &s) {
			best = name
		}
		previous = ""
		if byteAt(userAgent, s.end) == ' ' && isAlnum(byteAt(userAgent, s.end+1)) && s.kind == product && !isVersion(&s) {
			previous = s.token()
		}
	}
	return best
}

// isMereWord reports whether name is only a word of somebody else's name or
// description here, as in "Visual Studio Code" or "Sogou web spider/4.0".
// previous is the word before it in the same phrase, if any.
func isMereWord(name, previous string, s *scanner) bool {
	inPhrase := previous != "" && !isOrdinary(previous)
	if isGeneric(name) {
		return inPhrase || s.start > 0 && !s.versioned()
	}
	plain := skip(name, 0, letter) == len(name) && traitsOf(name)&(robotic|crawling) == 0
	return inPhrase && plain && !s.versioned()
}

// FindInBrowser is Find for a User-Agent that looks like a person's. Only
// Name/version outside parentheses counts, and nothing in an app's browser,
// which adds the app's name in just that form.
func (n *Names) FindInBrowser(userAgent string) string {
	if n == nil || !n.mayBeVersionedIn(userAgent) {
		return ""
	}
	var best string
	var client browser
	s := scanner{text: userAgent}
	for s.next() {
		client.add(s.token())
		if name := n.at(&s); s.depth == 0 && len(name) > len(best) &&
			startsWithVersion(s.rest()[len(name):]) && traitsOf(name)&browserish == 0 {
			best = name
		}
	}
	if !client.isPlain() {
		return ""
	}
	return best
}

// browser tells plain browsers from clients that add names of their own.
type browser struct{ mozilla, webKit, apple, safari, embedded bool }

func (b *browser) add(token string) {
	b.mozilla = b.mozilla || equalFold(token, "mozilla")
	b.webKit = b.webKit || equalFold(token, "applewebkit")
	b.apple = b.apple || equalFold(token, "mac")
	b.safari = b.safari || equalFold(token, "safari")
	b.embedded = b.embedded || traitsOf(token)&embedded != 0
}

// isPlain is false for text browsers and players, which name their libraries,
// and for apps. Apple's web views show themselves by leaving "Safari" out.
func (b *browser) isPlain() bool {
	webView := b.apple && b.webKit && !b.safari
	return b.mozilla && !b.embedded && !webView
}

func (n *Names) mayBeVersionedIn(userAgent string) bool {
	for {
		slash := strings.IndexByte(userAgent, '/')
		if slash < 0 {
			return false
		}
		if bit := ending(userAgent[:slash]); n.endings[bit/64]&(1<<(bit%64)) != 0 {
			var buffer [maxName]byte
			if n.lastWords[string(lowerInto(&buffer, lastWord(userAgent[:slash])))] {
				return true
			}
		}
		userAgent = userAgent[slash+1:]
	}
}

// at returns the name that starts at the scanner's token, unless that is a version.
func (n *Names) at(s *scanner) string {
	if s.kind != product || s.borrowed || byteAt(s.text, s.start-1) == '/' {
		return ""
	}
	if found := n.index.whole(s.rest()); found != nil {
		return found.value
	}
	return ""
}
