package catalog

// verdict is an Agent packed into a number. The lowest two bits are its kind.
// Above them is a listed bot's index, or the length and offset of a name.
type verdict uint64

const (
	person verdict = iota
	listed
	unlistedCrawler
	unlistedTool

	kindBits   = 2
	lengthBits = 7
)

// span locates a name in a User-Agent. The zero value is no name.
type span struct{ start, length int }

func listedVerdict(bot *Bot) verdict { return listed | verdict(bot.Index)<<kindBits }

func (v verdict) named(name span) verdict {
	return v | verdict(name.start<<lengthBits|name.length)<<kindBits
}

// Identify tells who a User-Agent claims to be. It takes linear time and never allocates.
func (c *Catalog) Identify(userAgent string) Agent {
	hash := c.memo.hash(userAgent)
	v, ok := c.memo.load(hash)
	if !ok {
		v = c.judge(userAgent)
		c.memo.store(hash, v)
	}
	return c.agent(v, userAgent)
}

func (c *Catalog) agent(v verdict, userAgent string) Agent {
	kind, detail := v&(1<<kindBits-1), int(v>>kindBits)
	switch kind {
	case person:
		return Agent{}
	case listed:
		bot := c.bots[detail]
		return Agent{Bot: bot, Name: bot.Token, Category: bot.Category}
	}
	agent := Agent{Name: Unnamed, Category: Tool}
	if kind == unlistedCrawler {
		agent.Category = Crawler
	}
	if start, length := detail>>lengthBits, detail&(1<<lengthBits-1); length > 0 && start+length <= len(userAgent) {
		agent.Name = userAgent[start : start+length]
	}
	return agent
}

// judge reads the User-Agent once. The first listed name decides; without one, the shape does.
func (c *Catalog) judge(userAgent string) verdict {
	var seen shape
	s := scanner{text: userAgent}
	for s.next() {
		if bot := c.listedAt(&s); bot != nil {
			return listedVerdict(bot)
		}
		seen.add(&s)
	}
	kind, name := seen.conclude()
	if kind == person {
		return person
	}
	if name.length > 0 {
		// Whole tokens only: "Scooter-Shop" is not Scooter.
		if found := c.names.longest(userAgent[name.start:]); found != nil && len(found.name) >= name.length {
			return listedVerdict(found.value)
		}
	}
	return kind.named(name)
}

func (c *Catalog) listedAt(s *scanner) *Bot {
	var found *entry[*Bot]
	switch {
	case s.borrowed:
	case s.kind == product:
		found = c.names.longest(s.rest())
	case s.kind == link:
		found = firstEntry(c.links, linkTarget(s.token()))
	}
	if found == nil || found.value.ownNameOnly && s.start > 0 {
		return nil
	}
	if found.value.ownNameOnly && len(found.name) < len(s.token()) {
		return nil
	}
	return found.value
}
