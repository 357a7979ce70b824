package report

import (
	"net/netip"

	"golang.org/x/sync/errgroup"

	"github.com/caddyrobots/caddy-robots/internal/accesslog"
	"github.com/caddyrobots/caddy-robots/internal/catalog"
)

// Verifier checks whether an address is the bot's, and waits for the answer:
// "verified", "impostor" or "unknown". It is called concurrently.
type Verifier func(bot *catalog.Bot, address netip.Addr) string

const (
	maxChecks      = 100_000
	parallelChecks = 16
)

type claim struct {
	bot     *catalog.Bot
	address netip.Addr
}

// checks asks once about each claim, up to maxChecks of them.
type checks struct {
	verify Verifier
	known  map[claim]string
}

func claimOf(agent catalog.Agent, e *accesslog.Entry) (claim, bool) {
	return claim{agent.Bot, e.Client}, agent.Bot != nil && agent.Bot.Verifiable() && exposed(e)
}

// run checks the batch's new claims side by side, since each may wait for DNS.
func (c *checks) run(batch []*accesslog.Entry, identify func(*accesslog.Entry) catalog.Agent) {
	var fresh []claim
	for _, e := range batch {
		if key, ok := claimOf(identify(e), e); ok && c.known[key] == "" && !c.full() {
			c.known[key] = unknown
			fresh = append(fresh, key)
		}
	}
	answers := make([]string, len(fresh))
	var group errgroup.Group
	group.SetLimit(parallelChecks)
	for i, key := range fresh {
		group.Go(func() error {
			answers[i] = c.verify(key.bot, key.address)
			return nil
		})
	}
	_ = group.Wait() // no check returns an error
	for i, key := range fresh {
		c.known[key] = answers[i]
	}
}

func (c *checks) full() bool { return len(c.known) >= maxChecks }

// result returns the identity that run found, or "" if checking is off or the
// client is no listed bot.
func (c *checks) result(r *request) string {
	switch {
	case c.verify == nil || r.agent.Bot == nil:
		return ""
	case !r.agent.Bot.Verifiable():
		return claimed
	}
	if key, ok := claimOf(r.agent, r.Entry); ok && c.known[key] != "" {
		return c.known[key]
	}
	return unknown
}
