package caddyrobots

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/caddyrobots/caddy-robots/internal/catalog"
	"github.com/caddyrobots/caddy-robots/internal/robotstxt"
)

// maxOrigin is the longest Host that a sitemap's path is joined to.
const maxOrigin = 270

// compiler turns a checked Policy, and an imported file if there is one, into a policy.
type compiler struct {
	catalog *catalog.Catalog
	zone    *time.Location
	// generates is false if an imported file is served as it is.
	generates bool

	top *layer
	// layers are keyed by name in lower case, with categories spelled out.
	layers map[string]*layer
	// names are those to publish, in order.
	names        []string
	records      []robotstxt.Record
	sitemapPaths []string
	// unlistedNames are the configured names that the catalogue lacks.
	unlistedNames *catalog.Names
}

func newCompiler(config *Policy, bots *catalog.Catalog) (c *compiler, err error) {
	c = &compiler{catalog: bots, generates: config.publishesLines(), top: new(layer)}
	if c.zone, err = loadTimezone(config.Timezone); err != nil {
		return nil, err
	}
	if *c.top, err = config.compile(); err != nil {
		return nil, err
	}
	if err := errors.Join(c.addRecords(config), c.addAgents(config.Agents)); err != nil {
		return nil, err
	}
	c.addCategories()
	return c, nil
}

func (c *compiler) addRecords(config *Policy) error {
	var errs []error
	for _, sitemap := range config.Sitemaps {
		if errs = append(errs, checkSitemap(sitemap)); strings.HasPrefix(sitemap, "/") {
			c.sitemapPaths = append(c.sitemapPaths, sitemap)
		} else {
			c.records = append(c.records, robotstxt.Record{Key: robotstxt.KeySitemap, Value: sitemap})
		}
	}
	for _, params := range config.CleanParams {
		errs = append(errs, checkPublished(params))
		c.records = append(c.records, robotstxt.Record{Key: robotstxt.KeyCleanParam, Value: params})
	}
	for _, line := range config.Lines {
		errs = append(errs, line.check())
		c.records = append(c.records, robotstxt.Record{Key: line.Key, Value: line.Value})
	}
	return errors.Join(errs...)
}

func (c *compiler) addAgents(agents []Agent) error {
	c.layers = make(map[string]*layer)
	given, byRules := make(map[string]Rules), make(map[string]*layer)
	var unlisted []string
	for _, agent := range agents {
		if len(agent.Names) == 0 {
			return errors.New("an agent needs a name")
		}
		// Agents with the same rules, such as a long list of block lines, share one group.
		text := fmt.Sprintf("%#v", agent.Rules)
		if byRules[text] == nil {
			own, err := agent.compile()
			if err != nil {
				return fmt.Errorf("agent %s: %w", agent.Names[0], err)
			}
			byRules[text] = &own
		}
		for _, name := range agent.Names {
			if err := checkAgentName(name); err != nil {
				return err
			}
			key := strings.ToLower(name)
			if earlier, repeated := given[key]; repeated {
				given[key] = earlier.add(agent.Rules)
				joined, _ := new(given[key]).compile() // both parts have compiled
				c.layers[key] = &joined
				continue
			}
			given[key], c.layers[key] = agent.Rules, byRules[text]
			if strings.HasPrefix(key, categoryPrefix) {
				continue
			}
			if c.names = append(c.names, name); c.catalog.Lookup(name) == nil && name != robotstxt.Wildcard {
				unlisted = append(unlisted, name)
			}
		}
	}
	c.unlistedNames = catalog.NewNames(unlisted)
	return nil
}

// addCategories gives a category's rules to each of its bots that has none by name.
func (c *compiler) addCategories() {
	byCategory := make(map[catalog.Category]*layer)
	for _, category := range catalog.Categories() {
		if own := c.layers[categoryPrefix+string(category)]; own != nil {
			byCategory[category] = own
		}
	}
	if len(byCategory) == 0 {
		return
	}
	for _, bot := range c.catalog.Bots() {
		own, key := byCategory[bot.Category], strings.ToLower(bot.Token)
		if own == nil || c.layers[key] != nil {
			continue
		}
		// "Yandex" speaks for its search robots, but does not shield its ad robots from a ban on ads.
		for _, fallback := range slices.Backward(bot.Fallbacks) {
			family := c.catalog.Lookup(fallback)
			if named := c.layers[strings.ToLower(fallback)]; named != nil && family != nil && family.Category == bot.Category {
				own = named
			}
		}
		c.layers[key], c.names = own, append(c.names, bot.Token)
	}
}

// readable is how much of a body crawlers read behind the longest head.
func (c *compiler) readable() int {
	return max(robotstxt.MaxRead-len(c.head("https", strings.Repeat("x", maxOrigin))), 0)
}

// policy is a robots.txt and the rules that are read from it. It is immutable.
type policy struct {
	body []byte
	etag string
	// provisional is set while the site's own file is not known.
	provisional bool
	// elsewhere is set if the site redirects its robots.txt to another host.
	elsewhere bool

	// What it was compiled from.
	compiler *compiler
	offset   time.Duration

	wildcard *group
	byBot    map[*catalog.Bot]*group
	byName   map[string]*group
	names    *catalog.Names
	// variants holds, for a listed bot, the names that are kinds or spellings of it.
	variants   map[*catalog.Bot][]string
	byCategory map[catalog.Category]*group
}

// offsetAt is the zone's distance from UTC, on which the published times depend.
func (c *compiler) offsetAt(now time.Time) time.Duration {
	if c.zone == time.UTC {
		return 0
	}
	_, seconds := now.In(c.zone).Zone()
	return time.Duration(seconds) * time.Second
}

// made reports whether p is what c gives at this time.
func (c *compiler) made(p *policy, now time.Time) bool {
	return p != nil && p.compiler == c && p.offset == c.offsetAt(now)
}

// compile always parses the text that it serves, so that what crawlers can read
// and what they are held to cannot differ.
func (c *compiler) compile(imported []byte, now time.Time) *policy {
	p := &policy{body: imported, compiler: c, offset: c.offsetAt(now)}
	known := make(map[string]traits)
	readable := p.body
	if c.generates {
		text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), imported)
		var sections []*section
		var unlisted map[catalog.Category]*section
		p.body, sections, unlisted = c.generate(robotstxt.Parse(text), p.offset)
		for _, s := range sections {
			for _, name := range s.names {
				known[strings.ToLower(name)] = s.traits
			}
		}
		p.byCategory = make(map[catalog.Category]*group)
		for category, s := range unlisted {
			p.byCategory[category] = newGroup(&s.Group, s.traits)
		}
		if readable = p.body; len(readable) > c.readable() {
			readable = readable[:bytes.LastIndexByte(readable[:c.readable()], '\n')+1]
		}
	}
	p.etag = `"` + digest(p.body, []byte(strings.Join(c.sitemapPaths, "\n"))) + `"`
	p.index(robotstxt.Parse(readable), known)
	return p
}

// index files each group under the bots that read it.
func (p *policy) index(file *robotstxt.File, known map[string]traits) {
	bots := p.compiler.catalog
	parsed, compiled := file.ByAgent(), make(map[*robotstxt.Group]*group)
	groupOf := func(name string) *group {
		key := strings.ToLower(name)
		source := parsed[key]
		if source != nil && compiled[source] == nil {
			t, generated := known[key]
			if !generated {
				t = traits{burst: p.compiler.top.burst, ownPace: key != robotstxt.Wildcard, ownVisits: key != robotstxt.Wildcard}
			}
			compiled[source] = newGroup(source, t)
		}
		return compiled[source]
	}

	p.wildcard, p.byBot, p.byName = groupOf(robotstxt.Wildcard), make(map[*catalog.Bot]*group), make(map[string]*group)
	p.variants = make(map[*catalog.Bot][]string)
	var unlisted []string
	for _, source := range file.Groups {
		for _, name := range source.Agents {
			if bot := bots.Lookup(name); bot != nil {
				p.byBot[bot] = groupOf(name)
			} else if name != robotstxt.Wildcard {
				p.byName[name], unlisted = groupOf(name), append(unlisted, name)
				if bot := bots.Identify(name + "/1").Bot; bot != nil {
					p.variants[bot] = append(p.variants[bot], name)
				}
			}
			// Search engines read "Googlebot Images" as their own name; other programs must not be caught by it.
			if word, _, several := strings.Cut(name, " "); several {
				if bot := bots.Lookup(word); bot != nil && bot.Category == catalog.Search {
					p.byBot[bot] = groupOf(word)
				}
			}
		}
	}
	p.names = catalog.NewNames(unlisted)
	for _, bot := range bots.Bots() {
		for _, fallback := range bot.Fallbacks {
			if g := cmp.Or(p.byBot[bot], groupOf(fallback)); g != nil {
				p.byBot[bot] = g
			}
		}
	}
}

// groupFor returns the group that binds a program, or nil. If the policy names
// a program that the catalogue lacks, agent takes that name.
func (p *policy) groupFor(agent *catalog.Agent, req *request) (g *group, named bool) {
	bot := agent.Bot
	// A well-known bot answers to kinds of its own name, such as SemrushBot-BA, and to no stray word.
	if anyName := bot == nil || !bot.Verifiable(); anyName || p.variants[bot] != nil {
		if name := p.names.Find(req.userAgent); name != "" && (anyName || slices.Contains(p.variants[bot], name)) {
			if bot == nil {
				agent.Name = name
			}
			return p.byName[name], true
		}
	}
	if bot == nil {
		g = p.byCategory[agent.Category]
	} else {
		g = p.byBot[bot]
	}
	if g == nil && agent.Category.Crawls() && req.onlyReads() && (bot == nil || !bot.OwnGroupOnly) {
		g = p.wildcard
	}
	return g, false
}

func digest(parts ...[]byte) string {
	hash := sha256.New()
	for _, part := range parts {
		hash.Write(part)
	}
	return hex.EncodeToString(hash.Sum(nil)[:8])
}
