package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/caddyrobots/caddy-robots/internal/catalog"
)

const (
	// A crawler with more pages than this in one minute is asked to slow down.
	hastyPerMinute = 10
	suggestedDelay = "10s"
	// A pattern needs this many requests to be worth a line.
	worthALine = 10
	maxNames   = 24
	maxLines   = 8
)

// unwelcome are the categories that a suggestion blocks, and why.
var unwelcome = []struct {
	category catalog.Category
	what     string
}{
	{catalog.AITraining, "AI training crawlers"},
	{catalog.SEO, "SEO crawlers (keep any that you use)"},
	{catalog.Harvester, "Harvesters"},
	{catalog.Scanner, "Scanners (keep any that you use)"},
}

// suggestion writes a robots block. Its crawl rules all stand under the names
// of crawlers that are no search engine, so none can reach one. Text from the
// log gets in only if isPlain.
type suggestion struct {
	strings.Builder
	report *Report
	// reserved are the names, in lower case, that address a bot which must stay welcome.
	reserved map[string]bool
	// searchOperators run a search engine.
	searchOperators map[string]bool
}

func (a *Analyzer) suggest(r *Report) string {
	s := &suggestion{report: r, reserved: map[string]bool{}, searchOperators: map[string]bool{}}
	for _, bot := range a.options.Catalog.Bots() {
		if bot.Category == catalog.Search {
			s.searchOperators[bot.Operator] = bot.Operator != ""
			s.reserved[strings.ToLower(bot.Token)] = true
		}
		for _, name := range bot.Fallbacks {
			if !isUnwelcome(bot.Category) {
				s.reserved[strings.ToLower(name)] = true
			}
		}
	}
	for _, bot := range r.Bots {
		if bot.Category == catalog.Search { // by the word of a config that is not at hand
			s.reserved[strings.ToLower(bot.Name)] = true
		}
	}
	s.WriteString("robots {\n")
	s.line("# Keep the rules of the site's own robots.txt.")
	s.line("from_site")
	s.line("# To watch before enforcing, uncomment:")
	s.line("# mode observe")
	s.slow(s.block(), a.crawling.traps)
	s.cleanParameters()
	if a.rewinds == 0 {
		s.limits(a.clients)
	}
	s.WriteString("}\n")
	return s.String()
}

func isUnwelcome(category catalog.Category) bool {
	for _, u := range unwelcome {
		if u.category == category {
			return true
		}
	}
	return false
}

func (s *suggestion) line(format string, args ...any) { fmt.Fprintf(s, "\t"+format+"\n", args...) }

func (s *suggestion) paragraph(format string, args ...any) {
	s.WriteString("\n")
	s.line("# "+format, args...)
}

// isPlain reports whether text means itself in a Caddyfile and in robots.txt:
// no space, quote, brace, comment, wildcard or dot segment.
func isPlain(text string) bool {
	return text != "" && len(text) <= 80 && !strings.Contains(text, "..") && !strings.Contains(text, "//") && !strings.Contains(text, "/.") &&
		!strings.ContainsFunc(text, func(r rune) bool {
			return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("/._-", r)
		})
}

// nameable reports whether a group for the bot would bind that bot alone, and
// no part of a search engine.
func (s *suggestion) nameable(bot Bot) bool {
	name := strings.ToLower(bot.Name)
	if !bot.Category.Crawls() || bot.Category == catalog.Search || s.reserved[name] ||
		!isPlain(name) || strings.Contains(name, "/") || bot.Identities[impostor] == bot.Requests {
		return false
	}
	if bot.Listed {
		// A search engine's other crawlers test pages for it, or feed its answers.
		return bot.Category == bot.entry.Category && (bot.Category == catalog.AITraining || !s.searchOperators[bot.entry.Operator])
	}
	// The client chose this name, and may have chosen one that others answer to.
	for reserved := range s.reserved {
		if strings.Contains(reserved, name) || strings.HasPrefix(name, reserved) {
			return false
		}
	}
	return name[0] >= 'a' && slices.ContainsFunc([]string{"bot", "crawler", "spider", "scraper"}, func(word string) bool {
		return len(name) > len(word)+2 && strings.HasSuffix(name, word)
	})
}

// block writes the bans, and returns the crawlers that are left.
func (s *suggestion) block() (rest []Bot) {
	rest = slices.DeleteFunc(slices.Clone(s.report.Bots), func(bot Bot) bool { return !s.nameable(bot) })
	for _, u := range unwelcome {
		var names []string
		var load Load
		rest = slices.DeleteFunc(rest, func(bot Bot) bool {
			if bot.Category != u.category || !bot.Listed || len(names) == maxNames {
				return false
			}
			names = append(names, bot.Name)
			load.add(bot.Load)
			return true
		})
		if len(names) > 0 {
			s.paragraph("%s: %s of requests.", u.what, percent(load.Requests, s.report.Total.Requests))
			for line := range slices.Chunk(names, 6) {
				s.line("block %s", strings.Join(line, " "))
			}
		}
	}
	return rest
}

// slow writes one group for the crawlers that hurry or wander into traps.
func (s *suggestion) slow(bots []Bot, traps *sketch[int64]) {
	var all, bySearch []string
	var searchRequests int64
	for _, trap := range firstOf(traps.ranked(), maxLines) {
		patterns := trap.key
		if !strings.HasSuffix(patterns, "?") {
			patterns = "/*?" + trap.key + " /*&" + trap.key
		}
		if trap.count >= worthALine && patterns[0] == '/' {
			all = append(all, patterns)
			if trap.value >= worthALine {
				bySearch = append(bySearch, patterns)
				searchRequests += trap.value
			}
		}
	}
	var names []string
	var trapped bool
	for _, bot := range bots {
		wanders := bot.trapRequests >= worthALine && len(all) > 0
		again := slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, bot.Name) })
		if (bot.PeakPerMinute > hastyPerMinute || wanders) && !again && len(names) < maxNames {
			names, trapped = append(names, bot.Name), trapped || wanders
		}
	}
	if len(names) > 0 {
		s.paragraph("Crawlers that hurry, or fetch the same content under many URLs.")
		s.line("agent %s {", strings.Join(names, " "))
		s.line("\tcrawl_delay " + suggestedDelay)
		for _, patterns := range all {
			if trapped {
				s.line("\tdisallow %s", patterns)
			}
		}
		s.line("}")
	}
	if len(bySearch) > 0 {
		s.paragraph("Search engines made %s for sorted, filtered or similar URLs.", count(searchRequests, "request"))
		s.line("# If none of those belongs in search results, uncomment:")
		for _, patterns := range bySearch {
			s.line("# disallow %s", patterns)
		}
	}
}

func (s *suggestion) cleanParameters() {
	var names []string
	for _, parameter := range s.report.Parameters {
		name := parameter.Name
		tracks := strings.HasPrefix(name, "utm_") || slices.Contains([]string{"fbclid", "gclid", "yclid", "msclkid"}, name)
		if tracks && parameter.Requests >= worthALine && isPlain(name) && len(name) <= 32 && !strings.ContainsAny(name, "/.") {
			names = append(names, name)
		}
	}
	if len(names) > 0 {
		s.paragraph("Tracking parameters, which change no page. Published only.")
		s.line("clean_param %s", strings.Join(firstOf(names, maxLines), "&"))
	}
}

func (s *suggestion) limits(c *clients) {
	var paths []string
	for _, entry := range c.repeats.ranked() {
		v := entry.value
		if v.posts && v.pace.peak > thresholds[forms].inhuman && c.inhuman(v.client, forms) &&
			isForm(v.path) && isPlain(v.path) && v.path[0] == '/' && !slices.Contains(paths, v.path) {
			paths = append(paths, v.path)
		}
	}
	if limit, worst := c.limit(forms); limit > 0 && len(paths) > 0 {
		s.paragraph("One client sent %s in a minute. No visitor passed %d.", count(worst, "post"), limit/2)
		s.line("limit_posts %d/1m %s", limit, strings.Join(firstOf(paths, maxLines), " "))
	}
	if limit, worst := c.limit(pages); limit > 0 {
		s.paragraph("One client took %s in a minute. No visitor passed %d.", count(worst, "page"), limit/2)
		s.line("limit_pages %d/1m", limit)
	}
}
