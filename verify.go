package caddyrobots

import (
	"context"
	"hash/maphash"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/caddyrobots/caddy-robots/internal/catalog"
)

const (
	lookupTimeout = 10 * time.Second
	// maxForwardLookups caps the names of one address that are followed up.
	maxForwardLookups = 8

	minVerdictTTL = 5 * time.Minute
	maxProofTTL   = 24 * time.Hour
	maxDenialTTL  = time.Hour
	failureTTL    = 30 * time.Second

	// Proofs and other verdicts are kept apart, so that false claims evict no crawler.
	maxVerdicts = 1 << 15
	// maxLookups may be under way for new addresses, and as many again to renew proofs.
	maxLookups = 128
	// New addresses are looked up at this pace overall, and at the slower one for each network.
	lookupRate, lookupBurst               = 50, 200
	networkLookupRate, networkLookupBurst = 10, 64
)

// verdict is what DNS says of an address. It is immutable.
type verdict struct {
	// confirmed are its names, under a known operator's domain, that point back to it.
	confirmed []string
	// settled is set if it has no other such names; a failure leaves that open.
	settled bool
	// scope stands for the resolvers and domains that it was found with.
	scope   uint64
	expires time.Time
}

// verdictCache is shared by all sites and outlives reloads.
type verdictCache struct {
	seed maphash.Seed

	mu             sync.RWMutex
	proofs, others map[netip.Addr]*verdict
	pending        map[netip.Addr]bool
	overall        *rate.Limiter
	networks       [256]*rate.Limiter
}

func newVerdictCache() *verdictCache {
	c := &verdictCache{
		seed:   maphash.MakeSeed(),
		proofs: make(map[netip.Addr]*verdict), others: make(map[netip.Addr]*verdict), pending: make(map[netip.Addr]bool),
		overall: rate.NewLimiter(lookupRate, lookupBurst),
	}
	for i := range c.networks {
		c.networks[i] = rate.NewLimiter(networkLookupRate, networkLookupBurst)
	}
	return c
}

func (c *verdictCache) get(addr netip.Addr) *verdict {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.getLocked(addr)
}

func (c *verdictCache) getLocked(addr netip.Addr) *verdict {
	if v := c.proofs[addr]; v != nil {
		return v
	}
	return c.others[addr]
}

// begin reports whether the caller, who found seen in the cache, is to look addr up.
func (c *verdictCache) begin(addr netip.Addr, seen *verdict, now time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pending[addr] || c.getLocked(addr) != seen || len(c.pending) >= 2*maxLookups {
		return false
	}
	if c.proofs[addr] == nil {
		bits := 24
		if addr.Is6() {
			bits = 48
		}
		network := c.networks[maphash.Comparable(c.seed, netip.PrefixFrom(addr, bits).Masked().Addr().As16())%uint64(len(c.networks))]
		if len(c.pending) >= maxLookups || !network.AllowN(now, 1) || !c.overall.AllowN(now, 1) {
			return false
		}
	}
	c.pending[addr] = true
	return true
}

// finish stores v, unless it is nil.
func (c *verdictCache) finish(addr netip.Addr, v *verdict) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.pending, addr)
	if v == nil {
		return
	}
	delete(c.proofs, addr)
	delete(c.others, addr)
	verdicts := c.others
	if len(v.confirmed) > 0 {
		verdicts = c.proofs
	}
	if len(verdicts) >= maxVerdicts {
		for victim := range verdicts { // any one
			delete(verdicts, victim)
			break
		}
	}
	verdicts[addr] = v
}

// dnsVerifier checks addresses by forward-confirmed reverse DNS.
type dnsVerifier struct {
	app      *App
	resolver resolver
	// domains are those of all bots, so that one look-up answers every claim from an address.
	domains map[string]bool
	scope   uint64
}

func newDNSVerifier(app *App) (v *dnsVerifier, err error) {
	v = &dnsVerifier{app: app, domains: make(map[string]bool)}
	if v.resolver, err = newResolver(app.Resolvers); err != nil {
		return nil, err
	}
	scope := slices.Clone(app.Resolvers)
	for _, bot := range app.catalog.Bots() {
		for _, name := range bot.DNS {
			v.domains[name.Suffix], scope = true, append(scope, name.Suffix)
		}
	}
	v.scope = maphash.String(app.state.verdicts.seed, strings.Join(scope, " "))
	return v, nil
}

// check answers from the cache, stale or not, and starts a look-up if one is due.
func (v *dnsVerifier) check(bot *catalog.Bot, addr netip.Addr, now time.Time) evidence {
	if len(bot.DNS) == 0 {
		return noEvidence
	}
	cache := v.app.state.verdicts
	known := cache.get(addr)
	if (known == nil || known.scope != v.scope || now.After(known.expires)) && cache.begin(addr, known, now) {
		if !v.app.tasks.start(func(ctx context.Context) { cache.finish(addr, v.renew(ctx, addr, known)) }) {
			cache.finish(addr, nil)
		}
	}
	switch {
	case known != nil && slices.ContainsFunc(known.confirmed, func(name string) bool { return proves(name, bot) }):
		return evidenceFor
	case known == nil || known.scope != v.scope:
		return evidencePending
	case !known.settled:
		return evidenceFailed
	case bot.DNSComplete:
		return evidenceAgainst
	}
	return noEvidence
}

// proves matches on a label boundary, so that evilgooglebot.com fails.
func proves(name string, bot *catalog.Bot) bool {
	return slices.ContainsFunc(bot.DNS, func(rule catalog.DNSName) bool {
		host, under := strings.CutSuffix(name, rule.Suffix)
		return under && (host == "" || strings.HasSuffix(host, ".")) && strings.HasPrefix(name, rule.HostPrefix)
	})
}

// renew looks addr up. It returns nil if the config stopped meanwhile.
func (v *dnsVerifier) renew(ctx context.Context, addr netip.Addr, last *verdict) *verdict {
	start := time.Now()
	confirmed, ttl, err := v.confirmedNames(ctx, addr)
	if ctx.Err() != nil {
		return nil
	}
	found, outcome := verdict{confirmed: confirmed, settled: err == nil, scope: v.scope}, "confirmed"
	switch {
	case len(confirmed) > 0:
		ttl = min(max(ttl, minVerdictTTL), maxProofTTL)
	case err == nil:
		ttl, outcome = min(max(ttl, minVerdictTTL), maxDenialTTL), "unconfirmed"
	default:
		// A failure is never proof, and keeps the last verdict.
		if ttl, outcome = failureTTL, "failed"; last != nil {
			found.confirmed, found.settled = last.confirmed, last.settled && last.scope == v.scope
		}
		v.app.logger.Debug("DNS check failed", zap.Stringer("address", addr), zap.Error(err))
	}
	found.expires = time.Now().Add(ttl)
	v.app.state.metrics.dnsLookups.WithLabelValues(outcome).Inc()
	v.app.state.metrics.dnsDuration.Observe(time.Since(start).Seconds())
	return &found
}

// confirmedNames returns the names of addr that point back to it, and an error if some could not be checked.
func (v *dnsVerifier) confirmedNames(ctx context.Context, addr netip.Addr) (confirmed []string, ttl time.Duration, failure error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	names, ttl, err := v.resolver.names(ctx, addr)
	if err != nil {
		return nil, 0, err
	}
	followed := 0
	for _, name := range names {
		// Anyone can write any name in their own reverse zone, so only operators' domains are asked.
		if name = strings.ToLower(strings.TrimSuffix(name, ".")); !v.isOperators(name) {
			continue
		}
		if followed++; followed > maxForwardLookups {
			break
		}
		addresses, forwardTTL, err := v.resolver.addresses(ctx, name, addr.Is6())
		if err != nil {
			failure = err
		} else if slices.Contains(addresses, addr) {
			confirmed, ttl = append(confirmed, name), min(ttl, forwardTTL)
		}
	}
	return confirmed, ttl, failure
}

func (v *dnsVerifier) isOperators(name string) bool {
	if strings.Contains(name, `\`) {
		return false // an escaped dot is no label boundary
	}
	for name != "" && !v.domains[name] {
		_, name, _ = strings.Cut(name, ".")
	}
	return name != ""
}
