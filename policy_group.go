package caddyrobots

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/caddyrobots/caddy-robots/internal/robotstxt"
)

// traits are what the config knows about a group and robots.txt cannot say.
type traits struct {
	burst int
	// ownPace and ownVisits are set if the limit was written for the group's bots, not inherited.
	ownPace, ownVisits bool
}

func (t *traits) claim(own *robotstxt.Group) {
	t.ownPace = t.ownPace || own.Delay != nil || own.Rates != nil
	t.ownVisits = t.ownVisits || own.Visits != nil
}

// group is the enforced form of a robots.txt group.
type group struct {
	traits
	// matcher compiles on first use: most bots that a file names never come.
	matcher func() *robotstxt.Matcher
	// limits are in order of precedence.
	limits    []limit
	visits    []robotstxt.Window
	visitRule string
}

// limit is a pace, the hours when it applies, and the line that set it.
type limit struct {
	pace
	window robotstxt.Window
	rule   string
}

func (l *limit) charge(key bucketKey, p patience) charge {
	c := charge{key: key, pace: l.pace, patience: p, rule: l.rule, shared: true}
	if key.resource {
		c.perSecond, c.burst = c.perSecond*resourceFactor, min(c.burst, maxBurst)*resourceFactor
	}
	return c
}

func newGroup(source *robotstxt.Group, t traits) *group {
	g := &group{
		traits:  t,
		matcher: sync.OnceValue(func() *robotstxt.Matcher { return robotstxt.NewMatcher(source.Rules) }),
		visits:  source.Visits,
	}
	for i, window := range source.Visits {
		g.visitRule += []string{robotstxt.KeyVisit + ": ", ", "}[min(i, 1)] + window.String()
	}

	burst := cmp.Or(t.burst, defaultBurst)
	for _, rate := range source.Rates {
		g.limits = append(g.limits, limit{pace{rate.PerSecond(), max(burst, rate.Requests)}, rate.Window, robotstxt.KeyRate + ": " + rate.String()})
	}
	// Certain hours beat the whole day. Where a file gives several rates, a crawler may obey the fastest.
	slices.SortStableFunc(g.limits, func(a, b limit) int {
		if a.window.AllDay() == b.window.AllDay() {
			return cmp.Compare(b.perSecond, a.perSecond)
		} else if a.window.AllDay() {
			return 1
		}
		return -1
	})
	if source.Delay != nil && source.Delay.Duration > 0 {
		delay := limit{pace: pace{1 / source.Delay.Seconds(), burst}, rule: robotstxt.KeyDelay + ": " + robotstxt.FormatDelay(source.Delay.Duration)}
		for i, l := range g.limits {
			if l.perSecond > delay.perSecond {
				g.limits[i] = limit{delay.pace, l.window, delay.rule}
			}
		}
		g.limits = append(g.limits, delay)
	}
	return g
}

// paceAt returns the limit in force, or nil. A nil group has none.
func (g *group) paceAt(now time.Time) *limit {
	if g != nil {
		for i := range g.limits {
			if g.limits[i].window.Contains(now) {
				return &g.limits[i]
			}
		}
	}
	return nil
}

// opensIn returns the time until crawling is welcome. A nil group is always open.
func (g *group) opensIn(now time.Time) (wait time.Duration) {
	if g == nil {
		return 0
	}
	for i, window := range g.visits {
		if until := window.OpensIn(now); i == 0 || until < wait {
			wait = until
		}
	}
	return wait
}
