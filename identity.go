package caddyrobots

import (
	"net/netip"
	"time"

	"github.com/caddyrobots/caddy-robots/internal/catalog"
)

// identity is what is known of a bot's claim.
type identity string

const (
	identityVerified identity = "verified"
	identityImpostor identity = "impostor"
	// identityUnknown means that the check is under way or failed, or the address is in doubt.
	identityUnknown identity = "unknown"
	// identityClaimed means that the operator offers no way to check.
	identityClaimed identity = "claimed"
)

// evidence is one method's word on a claim.
type evidence uint8

const (
	// noEvidence is the word of a method that is not used, or whose miss proves nothing.
	noEvidence evidence = iota
	evidencePending
	evidenceFailed
	evidenceFor
	evidenceAgainst
)

// identityOf never waits. What it does not know, it starts to find out. An unlisted bot is nil.
func (a *App) identityOf(bot *catalog.Bot, req *request, now time.Time) identity {
	if bot == nil || !bot.Verifiable() {
		return identityClaimed
	}
	if req.identity != "" {
		return req.identity
	}
	if why := req.doubtForProof(); why != noDoubt {
		a.advise(unverifiable, why)
		return identityUnknown
	}
	found := a.verify(bot, req.client.addr, now)
	if found == identityVerified && req.client.early {
		return identityUnknown
	}
	return found
}

func (a *App) verify(bot *catalog.Bot, addr netip.Addr, now time.Time) identity {
	byRanges := a.ranges.check(bot, addr, now)
	if byRanges == evidenceFor {
		return identityVerified
	}
	switch byDNS := a.dns.check(bot, addr, now); {
	case byDNS == evidenceFor:
		return identityVerified
	// A list lags behind an operator's new addresses, so its "no" does not outweigh
	// a DNS failure. DNS does not lag, and a server may be unable to download.
	case byDNS == evidenceAgainst && byRanges != evidencePending, byRanges == evidenceAgainst && byDNS == noEvidence:
		return identityImpostor
	}
	return identityUnknown
}
