package caddyrobots

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"unicode"

	"github.com/caddyrobots/caddy-robots/internal/robotstxt"
)

// RobotsTag adds an X-Robots-Tag header, the header form of the robots meta tag.
// Every client gets it, so that caches hold the same response for all.
type RobotsTag struct {
	// An RFC 9309 pattern for the URLs.
	Pattern string `json:"pattern"`

	// The one crawler that the values address. Default: all.
	Bot string `json:"bot,omitempty"`

	// Values such as "noindex" or "max-snippet:50".
	Values []string `json:"values"`

	matcher *robotstxt.Matcher
	line    []string
}

// valuedTags are the values that hold a colon themselves.
var valuedTags = []string{"max-snippet", "max-image-preview", "max-video-preview", "unavailable_after"}

// parseRobotsTag reads values as the header spells them, or set off by spaces.
func parseRobotsTag(pattern, text string) RobotsTag {
	tag := RobotsTag{Pattern: pattern}
	if bot, rest, ok := strings.Cut(text, ":"); ok && robotstxt.IsKey(bot) && !slices.Contains(valuedTags, strings.ToLower(bot)) {
		tag.Bot, text = bot, rest
	}
	// A date has spaces and commas of its own, so it takes the rest of the line.
	text, date, hasDate := strings.Cut(text, "unavailable_after:")
	tag.Values = splitList(strings.ReplaceAll(text, ": ", ":"))
	if hasDate {
		tag.Values = append(tag.Values, "unavailable_after: "+strings.TrimSpace(date))
	}
	return tag
}

func (t *RobotsTag) provision() error {
	rules, err := (&Rules{Disallow: []string{t.Pattern}}).compile()
	if err != nil {
		return err
	}
	line := strings.Join(t.Values, ", ")
	if line == "" {
		return errors.New("needs a value, such as noindex")
	}
	if t.Bot != "" {
		line = t.Bot + ": " + line
	}
	if strings.ContainsFunc(line, unicode.IsControl) {
		return fmt.Errorf("%q holds a control character: remove it", line)
	}
	t.matcher, t.line = robotstxt.NewMatcher(rules.Rules), []string{line}
	return nil
}

func (h *Handler) provisionTags() error {
	// A bot's prefix covers all values after it, also where a proxy joins the lines.
	slices.SortStableFunc(h.RobotsTags, func(a, b RobotsTag) int { return min(len(a.Bot), 1) - min(len(b.Bot), 1) })
	for i := range h.RobotsTags {
		if err := h.RobotsTags[i].provision(); err != nil {
			return fmt.Errorf("x_robots_tag: %w", err)
		}
	}
	return nil
}

func (h *Handler) addRobotsTags(header http.Header, target string) {
	const name = "X-Robots-Tag"
	for i := range h.RobotsTags {
		tag := &h.RobotsTags[i]
		if passes, _ := tag.matcher.Allows(target); passes {
			continue
		}
		if lines := header[name]; lines == nil {
			header[name] = tag.line
		} else if !slices.Contains(lines, tag.line[0]) {
			header[name] = append(lines, tag.line[0])
		}
	}
}
