package caddyrobots

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/certmagic"

	"github.com/caddyrobots/caddy-robots/internal/addrs"
	"github.com/caddyrobots/caddy-robots/internal/catalog"
)

// offline is a config's robots handlers, loaded for a command. It opens no
// listener, log file or Redis connection, and has buckets of its own.
type offline struct {
	ctx   caddy.Context
	app   *App
	sites []*offlineSite
}

// offlineSite is a route for some hosts, or the routes of a server for all others.
type offlineSite struct {
	// hosts is empty for a site that takes every host.
	hosts    []string
	listen   []string
	handlers []offlineHandler
}

type offlineHandler struct {
	*Handler
	// conditions are the matchers of the routes that enclose it.
	conditions []caddyhttp.MatcherSets
}

// loadOffline takes a JSON config, which may be empty. siteFile, if not nil,
// stands in for the robots.txt that from_site would fetch.
func loadOffline(config, siteFile []byte) (*offline, error) {
	var parsed struct {
		Apps struct {
			Robots json.RawMessage
			HTTP   struct {
				Servers map[string]struct {
					Listen []string
					Routes caddyhttp.RouteList
				}
			}
		}
	}
	if len(config) > 0 {
		if err := json.Unmarshal(config, &parsed); err != nil {
			return nil, err
		}
	}
	ctx, err := caddy.ProvisionContext(&caddy.Config{
		Logging: errorsOnly(),
		AppsRaw: caddy.ModuleMap{appName: parsed.Apps.Robots},
	})
	if err != nil {
		return nil, err
	}
	app, err := appOf(ctx)
	if err != nil {
		return nil, err
	}
	o := &offline{ctx: ctx, app: app}
	o.app.detach()

	servers := parsed.Apps.HTTP.Servers
	for _, name := range slices.Sorted(maps.Keys(servers)) {
		if err := o.addServer(servers[name].Listen, servers[name].Routes); err != nil {
			return nil, err
		}
	}
	for _, local := range o.app.policies {
		// Replayed time must not set off reads of the file.
		if local.path = ""; local.imported == nil && siteFile != nil && o.readsSite(local) {
			local.imported = siteFile
			local.policy.Store(nil)
		}
	}
	return o, nil
}

// detach gives the app a state of its own, and no Redis or storage.
func (a *App) detach() {
	_, _ = statePool.Delete(appName) // a state has nothing to destruct
	a.state, a.pooled, a.shared = newState(), false, nil
	a.dns, _ = newDNSVerifier(a) // it has been built once from the same config
	a.ranges = newRangeVerifier(a, nil)
}

// siteNames lists the sites that have a robots block, and is empty if none has.
func (o *offline) siteNames() string {
	var names []string
	for _, site := range o.sites {
		if site.handlers != nil {
			names = append(names, site.name())
		}
	}
	return strings.Join(names, ", ")
}

func (h offlineHandler) fetchesSiteFile() bool {
	return h.source != nil && h.source.site != nil
}

func (o *offline) readsSite(local *localPolicy) bool {
	return slices.ContainsFunc(o.sites, func(site *offlineSite) bool {
		return slices.ContainsFunc(site.handlers, func(h offlineHandler) bool {
			return h.fetchesSiteFile() && h.source.localPolicy == local
		})
	})
}

func (o *offline) addServer(listen []string, routes caddyhttp.RouteList) error {
	// Routes without a host apply to every site that follows them.
	rest := &offlineSite{listen: listen}
	for _, route := range routes {
		site := &offlineSite{listen: listen, handlers: slices.Clone(rest.handlers)}
		for _, set := range route.MatcherSetsRaw {
			var hosts []string
			if json.Unmarshal(set["host"], &hosts) == nil {
				site.hosts = append(site.hosts, hosts...)
			}
			delete(set, "host")
		}
		if site.hosts == nil {
			site = rest
		} else {
			o.sites = append(o.sites, site)
		}
		if err := o.addRoute(site, route, nil); err != nil {
			return err
		}
	}
	if rest.handlers != nil {
		o.sites = append(o.sites, rest)
	}
	return nil
}

func (o *offline) addRoute(site *offlineSite, route caddyhttp.Route, conditions []caddyhttp.MatcherSets) error {
	if !slices.ContainsFunc(route.HandlersRaw, func(raw json.RawMessage) bool { return strings.Contains(string(raw), `"robots"`) }) {
		return nil
	}
	if slices.ContainsFunc(route.MatcherSetsRaw, func(set caddy.ModuleMap) bool { return len(set) > 0 }) {
		if err := route.ProvisionMatchers(o.ctx); err != nil {
			return err
		}
		conditions = append(slices.Clip(conditions), route.MatcherSets)
	}
	for _, raw := range route.HandlersRaw {
		var fields map[string]json.RawMessage
		var inner struct {
			Handler string
			Routes  json.RawMessage
		}
		if json.Unmarshal(raw, &inner) != nil || json.Unmarshal(raw, &fields) != nil {
			continue
		}
		var routes caddyhttp.RouteList
		if inner.Handler == "subroute" && json.Unmarshal(inner.Routes, &routes) == nil {
			for _, route := range routes {
				if err := o.addRoute(site, route, conditions); err != nil {
					return err
				}
			}
		} else if inner.Handler == "robots" {
			delete(fields, "handler")
			config, _ := json.Marshal(fields) // it has just been decoded
			module, err := o.ctx.LoadModuleByID("http.handlers.robots", config)
			if err != nil {
				return err
			}
			site.handlers = append(site.handlers, offlineHandler{module.(*Handler), conditions})
		}
	}
	return nil
}

// site finds the site that serves a host with an optional port, or nil. With no host, it is the only site that has a robots block.
func (o *offline) site(authority string) (found *offlineSite) {
	u := url.URL{Host: authority}
	best := 0
	for _, site := range o.sites {
		score := 0
		switch {
		case authority == "" && site.handlers != nil && found != nil:
			return nil
		case authority == "" && site.handlers != nil, authority != "" && site.hosts == nil:
			score = 2
		case slices.ContainsFunc(site.hosts, func(host string) bool { return strings.EqualFold(host, u.Hostname()) }):
			score = 6
		case slices.ContainsFunc(site.hosts, func(host string) bool { return certmagic.MatchWildcard(u.Hostname(), host) }):
			score = 4
		}
		if score > 0 && u.Port() != "" && slices.ContainsFunc(site.listen, func(address string) bool { return strings.HasSuffix(address, ":"+u.Port()) }) {
			score += 10
		} else if score > 0 && site.handlers != nil {
			score++
		}
		if score > best {
			found, best = site, score
		}
	}
	return found
}

// visit is a request that comes from a log or a command line.
type visit struct {
	method, host, userAgent string
	// url is the request's target, and target its text.
	url    *url.URL
	target string
	addr   netip.Addr
	// forwarded is set if addr sent a forwarding header that the server did not believe.
	forwarded bool
	// header may be nil. Authorization, Sec-Fetch-Dest and Accept bear on the decision.
	header http.Header
	// identity is taken as given for a bot that can be verified. It must not be empty.
	identity identity
}

var alreadyCharged = map[string]any{varCharged: true}

// decide passes a visit through the site's handlers, as the server would.
func (s *offlineSite) decide(v *visit, now time.Time) (d decision) {
	req := request{
		method: v.method, host: v.host, userAgent: v.userAgent, header: v.header, identity: v.identity,
		client: client{addr: v.addr.Unmap(), seen: v.addr.Unmap()},
	}
	if !v.addr.IsValid() {
		req.client.doubt = noAddress
	} else if v.forwarded && !addrs.IsPublic(v.addr) {
		req.client.doubt = privateProxy
	}
	req.setURL(v.url, v.target)
	for _, h := range s.handlers {
		if req.live == nil && (h.conditions != nil || slices.ContainsFunc(h.Protect, (*Guard).usesModules)) {
			req.live = v.asRequest()
		}
		if slices.ContainsFunc(h.conditions, func(sets caddyhttp.MatcherSets) bool {
			matched, _ := sets.AnyMatchWithError(req.live)
			return !matched
		}) {
			continue
		}
		next := h.decide(&req, func() time.Time { return now })
		if next.action > actionExempt || d.action == actionAllow && d.agent.IsPerson() {
			d = next
		}
		if d.action == actionServe || d.action.refuses() && !d.observed {
			break
		}
		if next.charged {
			req.vars = alreadyCharged
		}
	}
	return d
}

func (g *Guard) usesModules() bool {
	return g.matchers != nil || g.sources != nil
}

func (v *visit) asRequest() *http.Request {
	r := &http.Request{
		Method: v.method, Host: v.host, URL: v.url, RequestURI: v.target,
		Header: http.Header{"User-Agent": {v.userAgent}}, RemoteAddr: netip.AddrPortFrom(v.addr, 0).String(),
	}
	maps.Copy(r.Header, v.header)
	return caddyhttp.PrepareRequest(r, caddy.NewReplacer(), nil, new(caddyhttp.Server))
}

// verify checks an address over the network and waits for the answer. It is safe for concurrent use.
func (o *offline) verify(ctx context.Context, bot *catalog.Bot, addr netip.Addr) identity {
	if !bot.Verifiable() {
		return identityClaimed
	}
	if addr = addr.Unmap(); !addrs.IsPublic(addr) {
		return identityUnknown
	}
	// The handler's own check starts the work, paces it, and has the answer once it is done.
	for {
		now := time.Now()
		byRanges := o.app.ranges.check(bot, addr, now)
		pending := byRanges == evidencePending || byRanges != evidenceFor && o.app.dns.check(bot, addr, now) == evidencePending
		if !pending || !sleep(ctx.Done(), nil, 5*time.Millisecond) {
			return o.app.verify(bot, addr, now)
		}
	}
}

// close ends look-ups that are still under way.
func (o *offline) close() {
	_ = o.app.Cleanup() // a detached app holds nothing that can fail
}
