package catalog

import "strings"

type tokenKind uint8

const (
	product tokenKind = iota // a name or version: words joined by "-", "_" or "."
	link                     // a URL
	mailbox                  // an e-mail address
)

// scanner steps through the tokens of a User-Agent.
type scanner struct {
	text string

	// The current token is text[start:end].
	start, end int
	kind       tokenKind
	// borrowed marks another client's name, as in "like Googlebot".
	borrowed bool

	depth    int  // of parentheses and brackets
	comments int  // how many have opened at the top level
	likeness bool // "like" has been read in this clause
}

func (s *scanner) token() string { return s.text[s.start:s.end] }

// rest returns the text from the current token on: a name may span several.
func (s *scanner) rest() string { return s.text[s.start:] }

// inFirstComment reports whether the token is where a browser names its platform.
func (s *scanner) inFirstComment() bool { return s.depth > 0 && s.comments == 1 }

// versioned reports whether the current token has the form Name/1 or Name/v1.
func (s *scanner) versioned() bool { return startsWithVersion(s.text[s.end:]) }

func startsWithVersion(text string) bool {
	return byteAt(text, 0) == '/' &&
		(isDigit(byteAt(text, 1)) || lower(byteAt(text, 1)) == 'v' && isDigit(byteAt(text, 2)))
}

func (s *scanner) next() bool {
	if !s.skipSeparators() {
		return false
	}
	s.kind, s.end = product, tokenEnd(s.text, s.start)
	switch after := s.text[s.end:]; {
	case strings.HasPrefix(after, "://") || hasPrefixFold(s.rest(), "www."):
		s.readLink()
	case byteAt(after, 0) == '@':
		if end := tokenEnd(after, 1); isDomain(after[1:end]) {
			s.kind, s.end = mailbox, s.end+end
		}
	}
	s.trackLikeness()
	return true
}

func (s *scanner) skipSeparators() bool {
	i := s.end
	for ; i < len(s.text) && !isAlnum(s.text[i]); i++ {
		switch s.text[i] {
		case '(', '[':
			if s.depth == 0 {
				s.comments++
			}
			s.depth++
		case ')', ']':
			s.depth = max(s.depth-1, 0)
			s.likeness = false
		case ';':
			s.likeness = false
		}
	}
	s.start = i
	return i < len(s.text)
}

func (s *scanner) readLink() {
	// In "FooBot-http://…" the name comes first, and the link is the next token.
	if at := strings.LastIndexAny(s.token(), "-_"); at > 0 && hasPrefixFold(s.token()[at+1:], "http") {
		s.end = s.start + at
		return
	}
	s.kind = link
	for s.end < len(s.text) && byteKinds[s.text[s.end]] != delimiter {
		s.end++
	}
}

// trackLikeness marks what follows "like" up to the end of the clause, unless
// it is a browser's "like Gecko" or "like Mac OS X".
func (s *scanner) trackLikeness() {
	token := s.token()
	if s.likeness && !isDigit(token[0]) && !equalFold(token, "to") && !equalFold(token, "and") && isOrdinary(token) {
		s.likeness = false
	}
	s.borrowed = s.likeness || hasPrefixFold(token[max(len(token)-len("-like"), 0):], "-like")
	if equalFold(token, "like") || equalFold(token, "following") || equalFold(token, "similar") || equalFold(token, "not") {
		s.likeness = true
	}
}

// isDomain reports whether token ends in a dot and at least two letters.
func isDomain(token string) bool {
	token = strings.TrimRight(token, ".")
	dot := strings.LastIndexByte(token, '.')
	return dot > 0 && len(token)-dot > 2 && skip(token, dot+1, letter) == len(token)
}

// linkTarget returns a URL without its scheme and "www.".
func linkTarget(url string) string {
	if _, after, ok := strings.Cut(url, "://"); ok {
		url = after
	}
	if hasPrefixFold(url, "www.") {
		return url[len("www."):]
	}
	return url
}
