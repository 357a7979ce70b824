package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyrobots/caddy-robots/internal/catalog"
)

// listing is what a public list says about one bot.
type listing struct {
	pattern  string // a regular expression for its name
	category catalog.Category
	samples  []string // User-Agents
}

// tagCategories translates the lists' labels; the first that a bot has decides.
// The lists call any indexer a search engine, so only a correction grants "search".
var tagCategories = []struct {
	category catalog.Category
	tags     []string
}{
	{catalog.AITraining, []string{"ai-crawler", "ai"}},
	{catalog.Feed, []string{"feed-reader", "feedfetcher"}},
	{catalog.Preview, []string{"social-preview", "preview", "social"}},
	{catalog.Monitoring, []string{"monitoring", "monitor"}},
	{catalog.Ads, []string{"advertising"}},
	{catalog.Tool, []string{"http-library", "browser-automation", "programmatic", "webhook", "tool"}},
	{catalog.Archive, []string{"archiver", "archive"}},
	{catalog.Scanner, []string{"scanner"}},
	{catalog.SEO, []string{"seo"}},
}

// crawler-user-agents gives the tag "seo" to much else, so its descriptions decide.
var (
	aboutSEO      = regexp.MustCompile(`(?i)seo|backlink|serp|\brank|keyword|marketing|site audit|link (analysis|index)`)
	aboutWebhooks = regexp.MustCompile(`(?i)webhook|payment|callback`)
)

func categoryOf(tags []string) catalog.Category {
	for _, row := range tagCategories {
		if slices.ContainsFunc(row.tags, func(tag string) bool { return slices.Contains(tags, tag) }) {
			return row.category
		}
	}
	return catalog.Crawler
}

func readCrawlerUserAgents(path string) (listings []listing, err error) {
	bots, err := readJSON[[]struct {
		Pattern, Description string
		Tags, Instances      []string
	}](path)
	for _, bot := range bots {
		category := categoryOf(bot.Tags)
		switch about := bot.Pattern + " " + bot.Description; {
		case category != catalog.SEO:
		case aboutWebhooks.MatchString(about):
			category = catalog.Tool
		case !aboutSEO.MatchString(about):
			category = catalog.Crawler
		}
		listings = append(listings, listing{bot.Pattern, category, bot.Instances})
	}
	return listings, err
}

func readWellKnownBots(path string) (listings []listing, err error) {
	bots, err := readJSON[[]struct {
		Categories         []string
		Pattern, Instances struct{ Accepted []string }
	}](path)
	for _, bot := range bots {
		for _, pattern := range bot.Pattern.Accepted {
			listings = append(listings, listing{pattern, categoryOf(bot.Categories), bot.Instances.Accepted})
		}
	}
	return listings, err
}

func readAIRobots(path string) (listings []listing, err error) {
	bots, err := readJSON[map[string]struct{ Function string }](path)
	for _, name := range slices.Sorted(maps.Keys(bots)) {
		category := catalog.AITraining
		switch function := strings.ToLower(bots[name].Function); {
		case strings.Contains(function, "undocumented"):
		case strings.Contains(function, "search"):
			category = catalog.AISearch
		case strings.Contains(function, "assistants"), strings.Contains(function, "agents"):
			category = catalog.UserFetch
		}
		listings = append(listings, listing{pattern: regexp.QuoteMeta(name), category: category})
	}
	return listings, err
}

func readJSON[T any](path string) (value T, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return value, err
	}
	if err := json.Unmarshal(data, &value); err != nil {
		return value, fmt.Errorf("%s: %w", path, err)
	}
	return value, nil
}
