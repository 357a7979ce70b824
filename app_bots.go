package caddyrobots

import (
	"fmt"
	"net/netip"
	"net/url"
	"strings"

	"github.com/miekg/dns"

	"github.com/caddyrobots/caddy-robots/internal/catalog"
	"github.com/caddyrobots/caddy-robots/internal/ranges"
	"github.com/caddyrobots/caddy-robots/internal/robotstxt"
)

// Bot adds a bot to the catalogue. If one of this name is there, it changes the fields that it sets.
type Bot struct {
	// Its name in robots.txt.
	Name string `json:"name"`

	// Its category. Default: crawler.
	Category string `json:"category,omitempty"`

	// Its product tokens in a User-Agent. Default: the name.
	Match []string `json:"match,omitempty"`

	// Domains under which its addresses have forward-confirmed names.
	VerifyDNS []string `json:"verify_dns,omitempty"`

	// Its addresses, and URLs of lists of them.
	VerifyRanges []string `json:"verify_ranges,omitempty"`
}

func extendCatalog(configs []Bot) (*catalog.Catalog, error) {
	if len(configs) == 0 {
		return catalog.Builtin(), nil
	}
	bots := make([]catalog.Bot, len(configs))
	for i, config := range configs {
		var err error
		if bots[i], err = config.entry(); err != nil {
			return nil, fmt.Errorf("bot %s: %w", config.Name, err)
		}
	}
	return catalog.Builtin().With(bots...)
}

func (b *Bot) entry() (catalog.Bot, error) {
	bot := catalog.Bot{Token: b.Name, Category: catalog.Crawler}
	if b.Name == "" || b.Name == robotstxt.Wildcard || robotstxt.AgentName(b.Name) != b.Name {
		return bot, fmt.Errorf("%q is not a robots.txt name: write a product token, such as AcmeBot", b.Name)
	}
	if known := catalog.Builtin().Lookup(b.Name); known != nil {
		bot = *known
	}
	if b.Category != "" {
		bot.Category = catalog.Category(strings.ToLower(b.Category))
		if err := checkCategory(string(bot.Category)); err != nil {
			return bot, err
		}
	}
	bot.Match = b.Match
	if b.VerifyDNS != nil {
		bot.DNS, bot.DNSComplete = nil, true
	}
	for _, domain := range b.VerifyDNS {
		suffix := strings.ToLower(strings.Trim(strings.TrimPrefix(domain, "*"), "."))
		if labels, ok := dns.IsDomainName(suffix); !ok || labels < 2 || strings.ContainsAny(suffix, `/:*\ `) {
			return bot, fmt.Errorf("%q is not a domain: write the operator's own, such as crawl.example.com", domain)
		}
		bot.DNS = append(bot.DNS, catalog.DNSName{Suffix: suffix})
	}
	if b.VerifyRanges != nil {
		bot.RangeURLs, bot.Ranges, bot.RangesComplete = nil, nil, true
	}
	for _, text := range b.VerifyRanges {
		if u, err := url.Parse(text); err == nil && isHTTP(u) {
			bot.RangeURLs = append(bot.RangeURLs, text)
		} else if err := eachPrefix([]string{text}, func(prefix netip.Prefix) { bot.Ranges = append(bot.Ranges, prefix) }); err != nil {
			return bot, fmt.Errorf("%w, or a list's http(s) URL", err)
		}
	}
	for _, prefix := range bot.Ranges {
		if err := ranges.CheckWidth(prefix); err != nil {
			return bot, err
		}
	}
	return bot, nil
}
