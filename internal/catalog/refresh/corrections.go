package main

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"github.com/caddyrobots/caddy-robots/internal/catalog"
)

//go:embed corrections.txt
var correctionsText string

// correction is our verdict on a name of the public lists.
type correction struct {
	category catalog.Category // empty: the list's stands
	drop     bool
	ownName  bool
	anywhere bool
}

// parseCorrections reads lines of the form "verdict: name, name".
func parseCorrections(text string) (map[string]correction, error) {
	corrections := make(map[string]correction)
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		verdict, names, _ := strings.Cut(line, ":")
		for name := range strings.SplitSeq(strings.ToLower(names), ",") {
			name = strings.TrimSpace(name)
			c := corrections[name]
			switch category := catalog.Category(verdict); {
			case verdict == "drop":
				c.drop = true
			case verdict == "own-name":
				c.ownName = true
			case verdict == "anywhere":
				c.anywhere = true
			case !slices.Contains(catalog.Categories(), category):
				return nil, fmt.Errorf("corrections.txt:%d: %q is not a category, drop, own-name or anywhere", i+1, verdict)
			case c.category != "":
				return nil, fmt.Errorf("corrections.txt:%d: %q already has a category", i+1, name)
			default:
				c.category = category
			}
			corrections[name] = c
		}
	}
	return corrections, nil
}
