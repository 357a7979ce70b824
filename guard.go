package caddyrobots

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/gaissmai/bart"

	"github.com/caddyrobots/caddy-robots/internal/addrs"
	"github.com/caddyrobots/caddy-robots/internal/pathmatch"
)

// Guard keeps paths for listed addresses. The most specific prefix decides, and
// an address that nothing lists, or that cannot be believed, is refused.
type Guard struct {
	// Paths to guard, each with all below it, in any spelling and letter case.
	// "*" matches within a segment, and a "**" segment matches any number of them.
	Paths []string `json:"paths,omitempty"`

	// Matcher sets for further requests to guard.
	MatchRaw caddyhttp.RawMatcherSets `json:"match,omitempty" caddy:"namespace=http.matchers"`

	// Addresses to admit: 192.0.2.7, 10.1, 192.0.2.0/24,
	// 192.0.2.0/255.255.255.0, 2001:db8::/48, private_ranges or all.
	Allow []string `json:"allow,omitempty"`

	// Addresses to refuse inside an allowed range. "all" alone closes the paths to everyone.
	Deny []string `json:"deny,omitempty"`

	// Paths that stay open, if every reading of the request's path lies inside them.
	Except []string `json:"except,omitempty"`

	// Modules that supply more addresses to admit.
	SourcesRaw []json.RawMessage `json:"sources,omitempty" caddy:"namespace=http.ip_sources inline_key=source"`

	area, open *pathmatch.Area
	matchers   caddyhttp.MatcherSets
	admitted   *bart.Table[bool]
	sources    []caddyhttp.IPRangeSource
	// isBanList is set if it admits all but some.
	isBanList bool
}

func (h *Handler) provisionGuards(ctx caddy.Context) (err error) {
	if h.denied, err = addressSet(h.Deny); err != nil {
		return fmt.Errorf("deny: %w", err)
	}
	for _, guard := range h.Protect {
		if err := guard.provision(ctx, h.app); err != nil {
			return fmt.Errorf("protect: %w", err)
		}
	}
	if h.Protect != nil {
		h.guardRewrites(ctx)
	}
	return nil
}

func (g *Guard) validate() error {
	switch {
	case g == nil || len(g.Paths) == 0 && len(g.MatchRaw) == 0:
		return errors.New("needs a path, such as /admin")
	case len(g.Allow) == 0 && len(g.SourcesRaw) == 0 && !slices.ContainsFunc(g.Deny, isAll):
		return errors.New("admits nobody: add \"allow <your address>\", or \"deny all\" if that is meant")
	}
	return nil
}

func isAll(text string) bool { return strings.EqualFold(text, "all") }

func (g *Guard) provision(ctx caddy.Context, app *App) (err error) {
	if err := g.validate(); err != nil {
		return err
	}
	if g.area, err = app.area(g.Paths); err != nil {
		return err
	}
	if g.open, err = app.area(g.Except); err != nil {
		return err
	}
	g.admitted, g.isBanList = new(bart.Table[bool]), slices.ContainsFunc(g.Allow, isAll) && !slices.ContainsFunc(g.Deny, isAll)
	if err := eachPrefix(g.Allow, func(prefix netip.Prefix) { g.admitted.Insert(prefix, true) }); err != nil {
		return err
	}
	if err := eachPrefix(g.Deny, func(prefix netip.Prefix) { g.admitted.Insert(prefix, false) }); err != nil {
		return err
	}
	if g.MatchRaw != nil {
		loaded, err := ctx.LoadModule(g, "MatchRaw")
		if err != nil {
			return err
		}
		if err := g.matchers.FromInterface(loaded); err != nil {
			return err
		}
	}
	if len(g.SourcesRaw) > 0 {
		loaded, err := ctx.LoadModule(g, "SourcesRaw")
		if err != nil {
			return err
		}
		for _, module := range loaded.([]any) {
			source, ok := module.(caddyhttp.IPRangeSource)
			if !ok {
				return fmt.Errorf("%T supplies no address ranges", module)
			}
			g.sources = append(g.sources, source)
		}
	}
	return nil
}

// eachPrefix reads addresses, in which {env.*} and {file.*} may stand for several.
func eachPrefix(texts []string, visit func(netip.Prefix)) error {
	for _, text := range texts {
		expanded, err := expandPlaceholders(text)
		if err != nil {
			return err
		}
		words := splitList(expanded)
		if len(words) == 0 {
			return fmt.Errorf("%q holds no address", text)
		}
		for _, word := range words {
			prefixes, err := addrs.Parse(word)
			if err != nil {
				return err
			}
			for _, prefix := range prefixes {
				visit(prefix)
			}
		}
	}
	return nil
}

// addressSet returns nil for an empty list.
func addressSet(texts []string) (*bart.Lite, error) {
	if len(texts) == 0 {
		return nil, nil
	}
	set := new(bart.Lite)
	return set, eachPrefix(texts, set.Insert)
}

// guard applies deny and protect.
func (h *Handler) guard(req *request) (action, string) {
	// Failing closed here would refuse every visitor behind a proxy, so both candidates are judged.
	if c := &req.client; h.denied != nil && (h.denied.Contains(c.addr) || c.seen != c.addr && h.denied.Contains(c.seen)) {
		return actionDeny, "deny"
	}
	for _, guard := range h.Protect {
		pattern := req.touches(guard.area)
		if pattern == "" && guard.matchers != nil {
			// A matcher that fails must not open the guard.
			if matched, err := guard.matchers.AnyMatchWithError(req.live); matched || err != nil {
				pattern = "(matcher)"
			}
		}
		if pattern != "" && !req.within(guard.open) {
			if action := h.judgeGuarded(guard, req); action != actionAllow {
				return action, "protect " + pattern
			}
		}
	}
	return actionAllow, ""
}

// judgeGuarded decides a request that guard covers.
func (h *Handler) judgeGuarded(guard *Guard, req *request) action {
	switch c := &req.client; {
	case guard.isBanList:
		// As with deny, there is no listed address to pose as.
		if c.addr.IsValid() && !guard.admits(c.addr, req.live) || c.seen.IsValid() && !guard.admits(c.seen, req.live) {
			return actionProtect
		}
	case c.doubt != noDoubt:
		h.app.advise(guardClosed, c.doubt)
		return actionProtect
	case !guard.admits(c.addr, req.live):
		return actionProtect
	case c.early:
		return actionTooEarly
	}
	return actionAllow
}

func (g *Guard) admits(addr netip.Addr, r *http.Request) bool {
	deciding, admitted, _ := g.admitted.LookupPrefixLPM(netip.PrefixFrom(addr, addr.BitLen()))
	for _, source := range g.sources {
		for _, prefix := range source.GetIPRanges(r) {
			if prefix.Bits() > deciding.Bits() && prefix.Contains(addr) {
				return true
			}
		}
	}
	return admitted
}
