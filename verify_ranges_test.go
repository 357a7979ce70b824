package caddyrobots

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
)

const acmeList = `{"prefixes":[{"ipv4Prefix":"198.51.100.0/24"},{"ipv6Prefix":"2001:db8:a::/48"}]}`

// swappable is a server on loopback whose answer a test can change.
type swappable struct {
	*httptest.Server
	requests atomic.Int64
	handler  atomic.Pointer[http.HandlerFunc]
}

func startSwappable(tb testing.TB, handler http.HandlerFunc) *swappable {
	s := new(swappable)
	s.set(handler)
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.requests.Add(1)
		(*s.handler.Load())(w, r)
	}))
	tb.Cleanup(func() { s.CloseClientConnections(); s.Close() })
	return s
}

func (s *swappable) set(handler http.HandlerFunc) { s.handler.Store(&handler) }

func answering(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func silent(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

// verifyAt returns AcmeBot's identity once the work that a claim at this time sets off has ended.
func verifyAt(tb testing.TB, app *App, ip string, now time.Time) identity {
	tb.Helper()
	bot, addr := app.catalog.Lookup("AcmeBot"), netip.MustParseAddr(ip)
	idle := func() bool {
		return app.state.verdicts.idle() && !app.ranges.lists[bot.Index][0].busy.Load()
	}
	eventually(tb, "earlier work", idle)
	app.verify(bot, addr, now)
	eventually(tb, "the download", idle)
	return app.verify(bot, addr, now)
}

// age makes the list look as if it was downloaded earlier, and ends its back-off.
func age(app *App, url string, by time.Duration) {
	list := app.state.rangeLists.find(url)
	older := *list.good.Load()
	older.Downloaded = older.Downloaded.Add(-by)
	list.good.Store(&older)
	list.retryAt.Store(nil)
}

func TestRangeLists(t *testing.T) {
	var conditional atomic.Bool
	lists := startSwappable(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/old.json" {
			http.Redirect(w, r, "/new.json", http.StatusMovedPermanently)
			return
		}
		conditional.Store(r.Header.Get("If-None-Match") == `"1"`)
		w.Header().Set("ETag", `"1"`)
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(acmeList))
	})
	url := lists.URL + "/old.json"
	config := showingIdentity(robots("disallow /x"))
	config.global = "bot AcmeBot {\nverify_ranges " + url + " 192.0.2.0/28\n}"
	c := startCaddy(t, config)
	c.expect(ask{ip: "198.51.100.7"}, 200)
	c.expect(ask{ua: "AcmeBot/1.0", ip: "10.0.0.1"}, 200)
	if lists.requests.Load() != 0 {
		t.Error("the list was downloaded before a public address claimed the bot")
	}
	verifyAt(t, c.app(), "198.51.100.7", time.Now())
	for ip, want := range map[string]identity{"198.51.100.7": identityVerified, "2001:db8:a::1": identityVerified, "192.0.2.1": identityVerified, "203.0.113.9": identityImpostor} {
		if who, _ := c.settled(ask{ua: "AcmeBot/1.0", ip: ip}); who != want {
			t.Errorf("%s is %s, want %s", ip, who, want)
		}
	}
	if !strings.Contains(gatherMetrics(t), `caddy_robots_range_list_age_seconds{url="`+url) {
		t.Error("the list's age is not in the metrics")
	}

	age(c.app(), url, 2*time.Hour)
	if who := verifyAt(t, c.app(), "203.0.113.9", time.Now()); who != identityImpostor || !conditional.Load() {
		t.Errorf("after a renewal: %s; conditional: %v", who, conditional.Load())
	}

	age(c.app(), url, 2*time.Hour)
	for name, bad := range map[string]http.HandlerFunc{
		"an error":     answering(500, acmeList),
		"an HTML page": answering(200, "<html>Blocked: 203.0.113.9</html>"),
		"no entries":   answering(200, `{"prefixes":[]}`),
		"a /0":         answering(200, "0.0.0.0/0\n"),
		"no end":       answering(200, strings.Repeat(" ", 9<<20)+acmeList),
	} {
		lists.set(bad)
		age(c.app(), url, 0)
		before := lists.requests.Load()
		listed, other := verifyAt(t, c.app(), "198.51.100.7", time.Now()), verifyAt(t, c.app(), "203.0.113.9", time.Now())
		if listed != identityVerified || other != identityUnknown || lists.requests.Load() != before+1 {
			t.Errorf("%s: a listed address is %s and another %s, after %d downloads", name, listed, other, lists.requests.Load()-before)
		}
	}

	// A new process finds the list in storage, and serves while the operator is silent.
	if err := caddy.Stop(); err != nil {
		t.Fatal(err)
	}
	lists.set(silent)
	c.reload(config)
	if who := verifyAt(t, c.app(), "198.51.100.7", time.Now()); who != identityVerified {
		t.Errorf("after a restart: %s", who)
	}
}

func TestAListThatNeverComes(t *testing.T) {
	config := showingIdentity(robots("disallow /x"))
	config.global = "bot AcmeBot {\nverify_ranges " + startSwappable(t, silent).URL + "\n}"
	if got := startCaddy(t, config).expect(ask{ua: "AcmeBot/1.0"}, 200, 200); got.header.Get("Identity") != "unknown" {
		t.Errorf("the identity is %q", got.header.Get("Identity"))
	}
}

func TestEitherMethodProves(t *testing.T) {
	for name, tc := range map[string]struct {
		list http.HandlerFunc
		zone []string
		ip   string
		want identity
	}{
		"outside the list, but named":  {answering(200, acmeList), crawlerZone, googleV4, identityVerified},
		"unnamed, but listed":          {answering(200, acmeList), crawlerZone, "198.51.100.7", identityVerified},
		"neither":                      {answering(200, acmeList), crawlerZone, "192.0.2.100", identityImpostor},
		"outside the list, DNS is out": {answering(200, acmeList), nil, googleV4, identityUnknown},
		"unnamed, the list is out":     {answering(503, ""), crawlerZone, "192.0.2.100", identityImpostor},
	} {
		resolver := startDNS(t)
		resolver.serve(t, tc.zone, nil)
		h := provisionHandler(t, "resolvers "+resolver.address+"\nbot AcmeBot {\nverify_dns googlebot.com\nverify_ranges "+startSwappable(t, tc.list).URL+"\n}", "disallow /x")
		if who := verifyAt(t, h.app, tc.ip, time.Now()); who != tc.want {
			t.Errorf("%s: %s, want %s", name, who, tc.want)
		}
	}
}
