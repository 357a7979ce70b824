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

// judge reads the User-Agent once. The first listed name decides; without one,
// the shape does. A tool yields to a robot that is built on it and named after it.
func (c *Catalog) judge(userAgent string) verdict {
	var seen shape
	var tool *Bot
	var toolStart int
	s := scanner{text: userAgent}
	for s.next() {
		if bot := c.listedAt(&s); bot != nil && !seen.atModel(&s) {
			if bot.Category != Tool {
				return listedVerdict(bot)
			}
			if tool == nil {
				tool, toolStart = bot, s.start
			}
		}
		seen.add(&s)
	}
	kind, name := seen.conclude()
	if tool != nil && (kind != unlistedCrawler || name.start <= toolStart) {
		return listedVerdict(tool)
	}
	if kind == person {
		return person
	}
	text := userAgent[name.start:]
	if found := c.names.whole(text); found != nil && name.length > 0 {
		return listedVerdict(found.value)
	}
	// A control-only token never binds a request, whoever sends it.
	var buffer [maxName]byte
	if bot := c.byToken[string(lowerInto(&buffer, text[:name.length]))]; bot != nil && len(bot.Match) == 0 {
		return kind
	}
	return kind.named(name)
}

// listedAt returns the bot that the scanner's token names, wherever that stands.
// A suffix does not hide it: "Baiduspider-render" is Baiduspider.
func (c *Catalog) listedAt(s *scanner) *Bot {
	if s.borrowed || s.kind == mailbox {
		return nil
	}
	text, entries := s.rest(), c.links
	if s.kind == link {
		text = linkTarget(s.token())
	} else {
		entries = c.names.candidates(text)
	}
	for _, e := range entries {
		if !e.value.ownNameOnly && startsWithName(text, e.name) && !continuesAsDomain(text[len(e.name):]) {
			return e.value
		}
	}
	return nil
}

// continuesAsDomain tells the site "googlebot.com" from the product "Googlebot".
func continuesAsDomain(rest string) bool {
	return byteAt(rest, 0) == '.' && isLetter(byteAt(rest, 1))
}
