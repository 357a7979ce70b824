package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyrobots/caddy-robots/internal/catalog"
)

const header = `# Written by ../refresh: do not edit. Change ../refresh/corrections.txt, or add to common.txt.
# Names and first categories come from ai.robots.txt, crawler-user-agents and
# well-known-bots (all MIT; see NOTICE). Corrections to them are model-labelled.

`

var (
	saneToken     = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._ -]{1,40}[A-Za-z0-9]$`)
	version       = regexp.MustCompile(`/.*|[ _-]v?\d+(\.\d+)+.*| v?\d+$| ?[(;].*`)
	address       = regexp.MustCompile(`(?i)(https?://|www\.)[^\s;()]*|[\w.+-]+@[\w.-]+`)
	robotWord     = regexp.MustCompile(`(?i).(bot\b|crawl|spider|scraper)`)
	compoundWords = regexp.MustCompile(`[a-z][A-Z]|\w[-_ .]\w|[a-z]\d`)
)

type tailBot struct {
	token    string
	category catalog.Category
	ownName  bool
}

// tail collects the bots that known lacks, by token in lower case.
type tail struct {
	known       *catalog.Catalog
	corrections map[string]correction
	seen        map[string]bool
	bots        map[string]tailBot
}

func newTail(known *catalog.Catalog, corrections map[string]correction) *tail {
	return &tail{known, corrections, map[string]bool{}, map[string]tailBot{}}
}

func (t *tail) add(l listing) error {
	name, err := t.nameOf(l)
	if err != nil {
		return err
	}
	key := strings.ToLower(name)
	t.seen[key] = true
	fix := t.corrections[key]
	if fix.drop || t.known.Lookup(name) != nil || t.known.Identify(name).Bot != nil {
		return nil
	}
	bot, ok := t.bots[key]
	if !ok {
		bot = tailBot{token: name, category: cmp.Or(fix.category, l.category)}
		if err := t.check(bot); err != nil {
			return err
		}
		bot.ownName = !isDistinctive(bot)
	}
	// A bot that hides in a browser's User-Agent must be looked for there. A plain
	// word could as well be an app's name, so that takes a correction.
	if fix.anywhere || compoundWords.MatchString(name) && slices.ContainsFunc(l.samples, func(ua string) bool { return t.overlooks(name, ua) }) {
		bot.ownName = false
	}
	bot.ownName = bot.ownName || fix.ownName
	t.bots[key] = bot
	return nil
}

// overlooks reports whether name is in a User-Agent without being its own name.
func (t *tail) overlooks(name, userAgent string) bool {
	own := strings.ToLower(t.known.Identify(userAgent).Name)
	return (own == "" || !strings.HasPrefix(strings.ToLower(name), own)) &&
		catalog.NewNames([]string{name}).Find(userAgent) != ""
}

// isDistinctive reports whether no phone, app or add-on is likely to bear the name.
func isDistinctive(bot tailBot) bool {
	return len(bot.token) >= 6 && robotWord.MatchString(bot.token) ||
		len(bot.token) >= 9 && compoundWords.MatchString(bot.token) && (bot.category.Crawls() || bot.category == catalog.UserFetch)
}

// nameOf turns a pattern into the product token that it stands for.
func (t *tail) nameOf(l listing) (string, error) {
	pattern, err := regexp.Compile(`[\w.-]*(?:` + strings.TrimRight(l.pattern, " ") + `)[A-Za-z]*(?:\.[a-z]{2,})?`)
	if err != nil {
		return "", fmt.Errorf("not a Go regular expression: %w", err)
	}
	var name string
	for _, sample := range l.samples {
		found := cleanName(pattern.FindString(address.ReplaceAllString(sample, ";")))
		if found != "" && (name == "" || len(found) < len(name)) {
			name = found
		}
	}
	switch {
	case name != "":
	case len(l.samples) > 0: // The pattern is part of an address.
		name = cleanName(t.known.Identify(l.samples[0]).Name)
	default:
		name, _ = regexp.MustCompile(strings.TrimPrefix(l.pattern, "^")).LiteralPrefix()
		name = cleanName(name)
	}
	return name, nil
}

func cleanName(text string) string {
	return strings.Trim(version.ReplaceAllString(text, ""), " -_.!)")
}

// check refuses a token that is unfit to publish, or that a search engine could take for its own.
func (t *tail) check(bot tailBot) error {
	if !saneToken.MatchString(bot.token) || bot.token == catalog.Unnamed || catalog.NewNames([]string{bot.token}) == nil {
		return fmt.Errorf("%q is no name for robots.txt", bot.token)
	}
	for _, engine := range t.known.Bots() {
		if engine.Category == catalog.Search && bot.category != catalog.Search && catalog.MayBeReadAs(bot.token, engine.Token) {
			return errors.New("it could be read as " + engine.Token)
		}
	}
	return nil
}

func (t *tail) unusedCorrections() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(t.corrections)), func(name string) bool { return t.seen[name] })
}

func (t *tail) render() []byte {
	out := []byte(header)
	for _, key := range slices.Sorted(maps.Keys(t.bots)) {
		bot := t.bots[key]
		out = fmt.Appendf(out, "%s | %s", bot.token, bot.category)
		if bot.ownName {
			out = append(out, " | own-name"...)
		}
		out = append(out, '\n')
	}
	return out
}
