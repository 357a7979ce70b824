package catalog

import "strings"

// shape gathers what the tokens of a User-Agent say about a client that the
// catalogue lacks. A robot declares itself in one of three ways: by a word such
// as "FooBot", by an address at which to complain, or by "compatible; Foo".
type shape struct {
	traits  trait
	linked  trait // of the words in its URLs
	mozilla bool  // it starts as browsers do
	modern  bool  // with Mozilla/5.0

	first     span // the first word that may be a name
	latest    span // the start of the latest such phrase, leaving out device models
	phraseEnd int

	robot     span // a name with a robot word in it
	robotSure bool // and no device model or add-on is written that way
	program   span // a name that marks a browser as automated
	declared  span // the name after "compatible"
	posing    bool // and that came after a browser's engine
	contact   span // the name before the first address, or else its host
	signed    bool // an address is given as robots give it: "+http://…", or a mailbox
	appended  bool // an address stands where add-ons do not advertise

	afterCompatible bool
}

func (h *shape) add(s *scanner) {
	if s.kind != product {
		h.addContact(s)
		return
	}
	token := s.token()
	if skip(token, 0, digit|joiner) == len(token) {
		return
	}
	traits := traitsOf(token)
	if h.first.length == 0 && s.depth == 0 && equalFold(token, "mozilla") {
		h.mozilla, h.modern = true, byteAt(s.text, s.end+1) == '5'
	}
	if traits&ordinary == 0 && !s.borrowed && !isVersion(s) {
		h.addName(s, traits)
	}
	if s.borrowed || traits&(robotic|crawling) != 0 {
		traits &^= browserish | gadget | embedded // "Samsung-Bot" is no phone
	}
	h.traits |= traits
	h.afterCompatible = equalFold(token, "compatible")
}

func isVersion(s *scanner) bool {
	return isDigit(s.text[s.start]) && byteAt(s.text, s.start-1) == '/'
}

// atModel reports whether the scanner is where a device's maker may write anything.
func (h *shape) atModel(s *scanner) bool {
	return h.traits&gadget != 0 && h.mozilla && s.inFirstComment() && !h.standsOut(s)
}

// standsOut reports whether the token is written as products are, and models are not.
func (h *shape) standsOut(s *scanner) bool { return h.afterCompatible || s.versioned() }

func (h *shape) addName(s *scanner, traits trait) {
	name := nameAt(s.text[:s.end], s.start)
	h.first.setOnce(name)
	inPlatform := h.mozilla && s.inFirstComment()
	if !inPlatform || h.standsOut(s) {
		if h.latest.length == 0 || s.start != h.phraseEnd+1 || s.text[h.phraseEnd] != ' ' {
			h.latest = name
		}
		h.phraseEnd = s.end
	}
	if h.afterCompatible && traits&browserish == 0 && h.declared.length == 0 {
		h.declared = name
		h.posing = h.mozilla && h.traits&browserish != 0 && h.traits&toolbars == 0
	}
	if traits&(robotic|crawling) != 0 && !h.robotSure {
		generic := isGeneric(s.token())
		h.robotSure = h.standsOut(s) || s.depth == 0 && !generic
		if generic {
			name = either(h.declared, either(h.ownName(), name))
		}
		if h.robotSure || h.robot.length == 0 {
			h.robot = name
		}
	}
	if traits&automatic != 0 && h.traits&gadget == 0 && !inPlatform {
		h.program.setOnce(h.latest)
	}
}

func (h *shape) addContact(s *scanner) {
	address := s.token()
	host := address[strings.LastIndexByte(address, '@')+1:]
	if s.kind == link {
		host = linkTarget(address)
		h.linked |= traitsOf(host)
	}
	h.contact.setOnce(either(h.ownName(), nameAt(s.text, s.end-len(host))))
	appended := !s.inFirstComment() && h.traits&toolbars == 0
	h.appended = h.appended || appended
	h.signed = h.signed || byteAt(s.text, s.start-1) == '+' || appended && s.kind == mailbox || h.linksToRobot()
}

// ownName is the best guess, so far, at what the client calls itself.
func (h *shape) ownName() span {
	if h.mozilla {
		return h.latest
	}
	return h.first
}

// conclude returns the kind of client and its name.
func (h *shape) conclude() (verdict, span) {
	hasContact := h.contact.length > 0
	looksHuman := h.traits&browserish != 0 && (h.mozilla || !hasContact) ||
		h.mozilla && (h.traits&desktop != 0 || h.first.length == 0)
	switch {
	case looksHuman && h.traits&embedded != 0 && !h.signed && !h.posing:
		return person, span{}
	case h.robot.length > 0 && (hasContact || !h.robotMayBeDevice()):
		return crawlerUnless(h.traits&service != 0 && h.traits&crawling == 0), h.robot
	case h.declared.length > 0 && (h.signed || h.posing):
		return crawlerUnless(h.serves()), h.declared
	case h.declared.length > 0 && (hasContact || !looksHuman):
		// Browsers of the Mozilla/4.0 era and of set-top boxes were "compatible" too.
		oldStyle := h.traits&desktop != 0 || !hasContact && !h.modern
		return crawlerUnless(h.serves() || oldStyle), h.declared
	case hasContact && (h.signed || !looksHuman):
		return crawlerUnless(h.serves() || h.isApp()), h.contact
	case h.appended:
		return unlistedTool, h.contact
	case h.program.length > 0:
		return unlistedTool, h.program
	case looksHuman:
		return person, span{}
	}
	return unlistedTool, h.first
}

// robotMayBeDevice reports whether the robot word may be a model ("Spider 8") or
// an add-on ("Crawler Toolbar"). Feature phones start with theirs, and a version.
func (h *shape) robotMayBeDevice() bool {
	if !h.mozilla && h.traits&gadget != 0 {
		return h.declared.length == 0
	}
	return !h.robotSure && h.traits&(gadget|toolbars) != 0
}

func (h *shape) linksToRobot() bool { return h.linked&(robotic|crawling) != 0 }

func (h *shape) serves() bool {
	return !h.linksToRobot() && (h.traits&helper != 0 || h.linked&service != 0) || h.traits&service != 0
}

// isApp reports whether the client names the device that it runs on without
// posing as a browser, which programs on servers seldom do.
func (h *shape) isApp() bool {
	return !h.linksToRobot() && (h.traits&embedded != 0 || !h.mozilla && h.traits&(browserish|desktop) != 0)
}

func crawlerUnless(isTool bool) verdict {
	if isTool {
		return unlistedTool
	}
	return unlistedCrawler
}

// span locates a name in a User-Agent. The zero value is no name.
type span struct{ start, length int }

func nameAt(text string, start int) span {
	name := text[start:min(start+maxName, len(text))]
	return span{start, len(strings.TrimRight(name[:tokenEnd(name, 0)], "-_."))}
}

func (s *span) setOnce(name span) { *s = either(*s, name) }

func either(preferred, other span) span {
	if preferred.length > 0 {
		return preferred
	}
	return other
}
