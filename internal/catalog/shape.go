package catalog

// shape gathers what the tokens of a User-Agent say about a client that the catalogue lacks.
type shape struct {
	traits    trait
	contact   bool
	first     span
	robot     span
	declared  span
	expecting bool
}

func (h *shape) add(s *scanner) {
	if s.kind != product {
		h.contact = true
		return
	}
	t := traitsOf(s.token())
	h.traits |= t
	name := span{s.start, min(s.end-s.start, maxName)}
	if t&ordinary == 0 && isLetter(s.text[s.start]) && !s.borrowed {
		if h.first.length == 0 {
			h.first = name
		}
		if h.expecting && h.declared.length == 0 {
			h.declared = name
		}
		if t&robotWord != 0 && h.robot.length == 0 && (s.versioned() || h.traits&browserWord == 0) {
			h.robot = name
		}
	}
	h.expecting = equalFold(s.token(), "compatible")
}

func (h *shape) conclude() (verdict, span) {
	kind := unlistedCrawler
	if h.traits&serviceWord != 0 {
		kind = unlistedTool
	}
	switch {
	case h.robot.length > 0:
		return kind, h.robot
	case h.contact && h.declared.length > 0:
		return kind, h.declared
	case h.traits&browserWord != 0:
		return person, span{}
	case h.contact || h.declared.length > 0:
		return kind, h.first
	}
	return unlistedTool, h.first
}
