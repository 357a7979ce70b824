package caddyrobots

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caddyrobots/caddy-robots/internal/catalog"
	"github.com/caddyrobots/caddy-robots/internal/robotstxt"
)

const plainText = "text/plain; charset=utf-8"

// section is one group of a generated file, with all that it inherits written out.
type section struct {
	names []string
	layer
	traits traits
}

// under returns l with own on top: own adds patterns and overrides the rest.
func (l layer) under(own *layer) layer {
	if own == nil {
		return l
	}
	overridden, bansAll := make(map[string]bool), robotstxt.BansAll(own.Rules)
	for _, rule := range own.Rules {
		overridden[rule.Pattern] = true
	}
	l.Rules = slices.DeleteFunc(slices.Clone(l.Rules), func(r robotstxt.Rule) bool { return overridden[r.Pattern] || r.Allow && bansAll })
	l.Rules = append(l.Rules, own.Rules...)

	allDay := func(r robotstxt.Rate) bool { return r.Window.AllDay() }
	if own.Delay != nil || slices.ContainsFunc(own.Rates, allDay) {
		l.Delay, l.Rates = own.Delay, own.Rates
	} else if own.Rates != nil {
		// Outside its own hours, the bot keeps the inherited pace.
		l.Rates = append(slices.DeleteFunc(slices.Clone(l.Rates), func(r robotstxt.Rate) bool { return !allDay(r) }), own.Rates...)
	}
	if own.Visits != nil {
		l.Visits = own.Visits
	}
	l.Records = append(slices.DeleteFunc(slices.Clone(l.Records), func(inherited robotstxt.Record) bool {
		return slices.ContainsFunc(own.Records, func(r robotstxt.Record) bool { return r.Key == inherited.Key })
	}), own.Records...)
	l.burst = cmp.Or(own.burst, l.burst)
	return l
}

// inUTC converts the times of day of a configured layer.
func (l *layer) inUTC(offset time.Duration) *layer {
	if l == nil {
		return nil
	}
	shifted := *l
	shifted.Rates, shifted.Visits = slices.Clone(l.Rates), slices.Clone(l.Visits)
	for i := range shifted.Rates {
		shifted.Rates[i].Window = shifted.Rates[i].Window.ToUTC(offset)
	}
	for i := range shifted.Visits {
		shifted.Visits[i] = shifted.Visits[i].ToUTC(offset)
	}
	return &shifted
}

// merger lays the config over an imported file, which may be empty.
type merger struct {
	*compiler
	offset   time.Duration
	imported map[string]*robotstxt.Group
}

// section builds the group of a bot that has this group in the file and this
// layer in the config. A bot without a group in the file starts from the file's
// "*" group, since giving it a delay must not free it from those rules.
func (m *merger) section(imported *robotstxt.Group, own *layer) *section {
	s := new(section)
	if imported != nil {
		s.layer = s.under(m.top.inUTC(m.offset)).under(&layer{Group: *imported})
		s.traits.claim(imported)
	} else {
		if wildcard := m.imported[robotstxt.Wildcard]; wildcard != nil {
			s.Group = *wildcard
		}
		s.layer = s.under(m.top.inUTC(m.offset))
	}
	if own != nil {
		s.layer = s.under(own.inUTC(m.offset))
		s.traits.claim(&own.Group)
	}
	s.Rules, s.traits.burst = publishedRules(s.Rules), s.burst
	return s
}

// sections returns one group for each name, the "*" group first. Names with the same sources share one.
func (m *merger) sections(file *robotstxt.File) []*section {
	wildcard := m.section(nil, m.layers[robotstxt.Wildcard])
	wildcard.names, wildcard.traits = []string{robotstxt.Wildcard}, traits{burst: wildcard.burst}
	sections := []*section{wildcard}

	type sources struct {
		imported *robotstxt.Group
		own      *layer
	}
	bySources, seen := make(map[sources]*section), map[string]bool{robotstxt.Wildcard: true}
	names := slices.Clone(m.names)
	for _, group := range file.Groups {
		names = append(names, group.Agents...)
	}
	for _, name := range names {
		key := strings.ToLower(name)
		if seen[key] {
			continue
		}
		seen[key] = true
		from := sources{m.imported[key], m.layers[key]}
		if bot := m.catalog.Lookup(name); bot != nil {
			for _, fallback := range bot.Fallbacks {
				from.imported = cmp.Or(from.imported, m.imported[strings.ToLower(fallback)])
			}
		}
		if bySources[from] == nil {
			bySources[from] = m.section(from.imported, from.own)
			sections = append(sections, bySources[from])
		}
		bySources[from].names = append(bySources[from].names, name)
	}
	return sections
}

// generate merges the config with an imported file and renders the result.
func (c *compiler) generate(file *robotstxt.File, offset time.Duration) (body []byte, sections []*section, unlisted map[catalog.Category]*section) {
	m := &merger{c, offset, file.ByAgent()}
	sections = m.sections(file)
	unlisted = make(map[catalog.Category]*section)
	for _, category := range []catalog.Category{catalog.Crawler, catalog.Tool} {
		if own := c.layers[categoryPrefix+string(category)]; own != nil {
			unlisted[category] = m.section(nil, own)
		}
	}
	records := slices.Concat(file.Records, c.records)
	if body = render(file.Preamble, records, sections); len(body) > c.readable() {
		// Crawlers will not read it all, so let the cut fall in the longest group.
		slices.SortStableFunc(sections, func(a, b *section) int { return len(a.Rules) - len(b.Rules) })
		body = render(file.Preamble, records, sections)
	}
	return body, sections, unlisted
}

// render writes a file that every parser groups alike: each group has a rule,
// rules come before extensions, and blank lines stand only between groups.
// File-wide lines come first, where no group claims them and no cut loses them.
func render(preamble []string, records []robotstxt.Record, sections []*section) []byte {
	var out bytes.Buffer
	for _, comment := range preamble {
		fmt.Fprintln(&out, comment)
	}
	writeRecords(&out, records)
	for _, s := range sections {
		if out.Len() > robotstxt.MaxRead {
			break // inheritance can multiply a file that is too long already
		}
		if out.Len() > 0 {
			out.WriteByte('\n')
		}
		for _, name := range s.names {
			writeLine(&out, robotstxt.KeyAgent, name)
		}
		rules := s.Rules
		if rules == nil {
			// Under a bot's name, an empty Disallow is too often misread as a ban.
			rules = []robotstxt.Rule{{Allow: true, Pattern: "/"}}
			if s.names[0] == robotstxt.Wildcard {
				rules[0] = robotstxt.Rule{}
			}
		}
		for _, rule := range rules {
			fmt.Fprintln(&out, rule)
		}
		if len(rules) > 1 || !robotstxt.BansAll(rules) {
			writePace(&out, &s.Group)
		}
		writeRecords(&out, s.Records)
	}
	return out.Bytes()
}

// publishedRules drops rules that can never decide and puts the longest first,
// so that parsers which take the first match agree with the RFC.
func publishedRules(rules []robotstxt.Rule) []robotstxt.Rule {
	byPattern, anyAllow := make(map[string]robotstxt.Rule), false
	for _, rule := range rules {
		if strings.IndexAny(rule.Pattern, "/*") == 0 && !byPattern[rule.Pattern].Allow {
			byPattern[rule.Pattern], anyAllow = rule, anyAllow || rule.Allow
		}
	}
	if !anyAllow && robotstxt.BansAll(rules) {
		return []robotstxt.Rule{{Pattern: "/"}}
	}
	return slices.SortedFunc(maps.Values(byPattern), func(a, b robotstxt.Rule) int {
		// "Allow" sorts before "Disallow", as it wins a tie.
		return cmp.Or(len(b.Pattern)-len(a.Pattern), strings.Compare(a.String(), b.String()))
	})
}

func writePace(out *bytes.Buffer, group *robotstxt.Group) {
	if group.Delay != nil && group.Delay.Duration > 0 {
		writeLine(out, robotstxt.KeyDelay, robotstxt.FormatDelay(group.Delay.Duration))
	}
	for _, rate := range group.Rates {
		writeLine(out, robotstxt.KeyRate, rate.String())
	}
	if !slices.ContainsFunc(group.Visits, robotstxt.Window.AllDay) {
		for _, window := range group.Visits {
			writeLine(out, robotstxt.KeyVisit, window.String())
		}
	}
}

func writeRecords(out *bytes.Buffer, records []robotstxt.Record) {
	written := make(map[Line]bool)
	for _, record := range records {
		if line := (Line{record.Key, record.Value}); !written[line] {
			written[line] = true
			writeLine(out, line.Key, line.Value)
		}
	}
}

func writeLine(out *bytes.Buffer, key, value string) {
	out.WriteString(key + ": " + value + "\n")
}

// head returns the lines that depend on the request's origin. They go before the body.
func (c *compiler) head(scheme, host string) (head string) {
	for _, path := range c.sitemapPaths {
		head += robotstxt.KeySitemap + ": " + scheme + "://" + host + path + "\n"
	}
	return head
}

// serve answers 200, or 304 to a request that has the file already.
func (p *policy) serve(w http.ResponseWriter, r *http.Request, viaTrustedProxy bool) error {
	scheme := "http"
	if r.TLS != nil || viaTrustedProxy && first(r.Header["X-Forwarded-Proto"]) == "https" {
		scheme = "https"
	}
	head := ""
	if r.Host != "" && len(r.Host) <= maxOrigin {
		head = p.compiler.head(scheme, r.Host)
	}
	header := w.Header()
	values := [...]string{p.etag, plainText, strconv.Itoa(len(head) + len(p.body))}
	header["Etag"] = values[0:1:1]
	if p.provisional {
		header.Set("Cache-Control", "no-store")
	}
	if known := first(r.Header["If-None-Match"]); known == "*" || strings.Contains(known, p.etag) {
		w.WriteHeader(http.StatusNotModified)
		return nil
	}
	header["Content-Type"], header["Content-Length"] = values[1:2:2], values[2:]
	w.WriteHeader(http.StatusOK)
	if r.Method != http.MethodHead {
		// A client that left is no error of the server's.
		if head != "" {
			_, _ = io.WriteString(w, head)
		}
		_, _ = w.Write(p.body)
	}
	return nil
}
