package caddyrobots

import (
	"cmp"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// noon is the time of tests that pass the clock in.
var noon = time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)

// provisionHandler loads one robots block without a server. Its resolver is a closed port on loopback.
func provisionHandler(tb testing.TB, global string, options ...string) *Handler {
	tb.Helper()
	if !strings.Contains(global, "resolvers") {
		global += "\nresolvers 127.0.0.1:1"
	}
	caddyfile := "{\nrobots {\nbuiltin_ranges off\n" + global + "\n}\n}\n:80 {\n" + robots(options...).site + "\n}"
	config, err := adapt(caddyfile)
	if err != nil {
		tb.Fatalf("%v in\n%s", err, caddyfile)
	}
	o, err := loadOffline(config, nil)
	if err != nil {
		tb.Fatalf("%v in\n%s", err, caddyfile)
	}
	tb.Cleanup(o.close)
	return o.sites[0].handlers[0].Handler
}

// decideAt takes a verifiable bot as who.
func decideAt(h *Handler, a ask, who identity, now time.Time) decision {
	target := cmp.Or(a.target, "/")
	u, err := url.ParseRequestURI(target)
	if err != nil {
		panic(err)
	}
	site := offlineSite{handlers: []offlineHandler{{Handler: h}}}
	return site.decide(&visit{
		method: cmp.Or(a.method, http.MethodGet), host: a.host, userAgent: cmp.Or(a.ua, firefox), url: u, target: target,
		addr: netip.MustParseAddr(cmp.Or(a.ip, "203.0.113.9")), identity: who,
	}, now)
}

// directRequest is a request as Caddy prepares it for a client that uses no proxy.
func directRequest(a ask) *http.Request {
	r := httptest.NewRequest(cmp.Or(a.method, http.MethodGet), cmp.Or(a.target, "/"), nil)
	r.Host, r.RemoteAddr = cmp.Or(a.host, r.Host), net.JoinHostPort(cmp.Or(a.ip, "203.0.113.9"), "4000")
	a.ip = "-"
	r.Header = a.request("").Header
	return caddyhttp.PrepareRequest(r, caddy.NewReplacer(), nil, new(caddyhttp.Server))
}

var noOp = caddyhttp.HandlerFunc(func(http.ResponseWriter, *http.Request) error { return nil })

func serveDirectly(h *Handler, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	if err := h.ServeHTTP(w, r, noOp); err != nil {
		w.Code = http.StatusInternalServerError
	}
	return w
}
