package caddyrobots

import (
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// siteHosts returns the host names of the site whose handlers are being provisioned.
func siteHosts(server *caddyhttp.Server) (hosts []string) {
	if server == nil {
		return nil
	}
	routes := pendingRoutes(server.Routes)
	if len(routes) == 0 {
		return nil
	}
	for _, set := range routes[0].MatcherSets {
		for _, matcher := range set {
			if matchHost, ok := matcher.(*caddyhttp.MatchHost); ok {
				for _, host := range *matchHost {
					hosts = append(hosts, strings.ToLower(host))
				}
			}
		}
	}
	return hosts
}

// pendingRoutes returns the route that is being provisioned and those after it.
// Caddy goes through them in order and clears HandlersRaw when it is done with one.
func pendingRoutes(routes caddyhttp.RouteList) caddyhttp.RouteList {
	for i := range routes {
		if routes[i].HandlersRaw != nil {
			return routes[i:]
		}
	}
	return nil
}
