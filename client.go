package caddyrobots

import (
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyrobots/caddy-robots/internal/addrs"
)

// client is a request's address and how far it can be believed.
type client struct {
	// addr is the address that Caddy gives as client_ip.
	addr netip.Addr
	// seen is the address that the client cannot have chosen.
	seen  netip.Addr
	doubt doubt

	viaTrustedProxy bool
	// relayed is set if a forwarding header names hops before addr.
	relayed bool
	// early is set for TLS early data, whose sender has not proved its address.
	early bool
}

// doubt is a reason not to believe an address.
type doubt uint8

const (
	noDoubt doubt = iota
	noAddress
	severalAddresses
	unreadableHop
	privateProxy
	// The last two count against a crawler's proof only.
	publicProxy
	privateAddress
	doubts
)

var remedies = [doubts]string{
	noAddress:        "the request has no client address: behind a Unix socket, set trusted_proxies_unix and have the proxy send X-Forwarded-For",
	severalAddresses: "a trusted proxy passed several addresses, of which the client chose the first: set trusted_proxies_strict in the servers global option",
	unreadableHop:    "a trusted proxy added an address that Caddy cannot read: have it send a plain IP address",
	privateProxy:     "a private peer that Caddy does not trust sent a forwarding header: if it is your proxy, set trusted_proxies and trusted_proxies_strict in the servers global option",
	publicProxy:      "a peer that Caddy does not trust sent a forwarding header: if it is your CDN, list its ranges in trusted_proxies and set trusted_proxies_strict",
	privateAddress:   "a crawler came from a private address or from the proxy itself: if a proxy or Docker stands in front, have it pass the client's address and set trusted_proxies",
}

var (
	forwardingHeaders = []string{"X-Forwarded-For", "X-Real-Ip", "Forwarded", "Cf-Connecting-Ip", "True-Client-Ip", "Fastly-Client-Ip"}
	// cdnHeaders tell a CDN in front of the trusted proxy from a client that made up a hop.
	cdnHeaders = []string{"Cdn-Loop", "Via", "Cf-Connecting-Ip", "True-Client-Ip", "Fastly-Client-Ip"}
)

func judgeClient(r *http.Request, server *caddyhttp.Server, vars map[string]any) (c client) {
	text, _ := vars[caddyhttp.ClientIPVarKey].(string)
	addr, err := netip.ParseAddr(text)
	if err != nil {
		return client{doubt: noAddress}
	}
	c.addr = addr.Unmap()
	c.seen = c.addr
	c.early = r.TLS != nil && !r.TLS.HandshakeComplete
	c.viaTrustedProxy, _ = vars[caddyhttp.TrustedProxyVarKey].(bool)
	if c.viaTrustedProxy && server != nil {
		c.judgeHops(r.Header, server, text)
	} else if !addrs.IsPublic(c.addr) && hasAny(r.Header, forwardingHeaders) {
		c.doubt = privateProxy
	}
	return c
}

// judgeHops looks for the ways in which a client can steer Caddy's choice
// among the addresses that a trusted proxy passes.
func (c *client) judgeHops(header http.Header, server *caddyhttp.Server, clientIP string) {
	for _, name := range server.ClientIPHeaders {
		values := header[name] // quicker, and the name is nearly always canonical
		if values == nil {
			if values = header.Values(name); values == nil {
				continue
			}
		}
		if len(values) == 1 && !strings.Contains(values[0], ",") {
			// If Caddy cannot read the one hop, it gives the proxy's own address.
			if values[0] != clientIP {
				if hop, readByCaddy := parseHop(values[0]); !readByCaddy {
					c.doubt, c.seen = unreadableHop, hop
				}
			}
			return
		}
		strict := server.TrustedProxiesStrict > 0
		if !strict {
			c.doubt = severalAddresses
		}
		for hops := strings.Join(values, ","); hops != ""; {
			comma := strings.LastIndexByte(hops, ',')
			hop, readByCaddy := parseHop(hops[comma+1:])
			hops = hops[:max(comma, 0)]
			switch {
			case !strict:
				// Private hops are taken for the site's own proxies.
				if c.seen = hop; addrs.IsPublic(hop) || !hop.IsValid() {
					return
				}
			case !readByCaddy:
				c.doubt, c.seen = unreadableHop, hop
				return
			case hop == c.addr:
				c.relayed = hops != ""
				return
			}
		}
		return
	}
}

// parseHop also reports whether Caddy reads the hop: a space before "[" defeats it.
func parseHop(text string) (hop netip.Addr, readByCaddy bool) {
	trimmed := strings.TrimSpace(text)
	readByCaddy = trimmed == text || !strings.HasPrefix(trimmed, "[")
	if strings.Count(trimmed, ":") == 1 || strings.HasPrefix(trimmed, "[") {
		trimmed, _, _ = net.SplitHostPort(trimmed)
	}
	hop, err := netip.ParseAddr(trimmed)
	return hop.WithZone("").Unmap(), readByCaddy && err == nil
}

// doubtForProof returns why the address can neither prove nor disprove a crawler's claim.
func (req *request) doubtForProof() doubt {
	switch c := &req.client; {
	case c.doubt != noDoubt:
		return c.doubt
	case !addrs.IsPublic(c.addr):
		return privateAddress
	case !c.viaTrustedProxy && hasAny(req.header, forwardingHeaders), c.relayed && hasAny(req.header, cdnHeaders):
		return publicProxy
	case c.viaTrustedProxy:
		if peer, err := netip.ParseAddrPort(req.live.RemoteAddr); err == nil && peer.Addr().Unmap() == c.addr {
			return privateAddress
		}
	}
	return noDoubt
}

func hasAny(header http.Header, names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return header[name] != nil })
}
