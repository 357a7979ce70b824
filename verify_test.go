package caddyrobots

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
)

const (
	googleV4 = "192.0.2.66"
	googleV6 = "2001:db8::66"
)

// crawlerZone is testdata/crawlers.zone, which a real resolver can serve too.
var crawlerZone = func() (records []string) {
	text, err := os.ReadFile("testdata/crawlers.zone")
	if err != nil {
		panic(err)
	}
	for line := range strings.Lines(string(text)) {
		if line = strings.TrimSpace(line); line != "" && line[0] != ';' {
			records = append(records, line)
		}
	}
	return records
}()

func showingIdentity(s setup) setup {
	s.site += "\nheader >Identity {vars.robots_identity}"
	return s
}

func (c *verdictCache) idle() bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return len(c.pending) == 0
}

// settled asks until the look-up of the client's address has ended.
func (c *testCaddy) settled(a ask) (who identity, status int) {
	c.tb.Helper()
	c.do(a)
	eventually(c.tb, "the look-up", c.app().state.verdicts.idle)
	got := c.do(a)
	return identity(got.header.Get("Identity")), got.status
}

func checkVerdicts(t *testing.T, c *testCaddy) {
	for name, tc := range map[string]struct {
		ua, ip string
		want   identity
	}{
		"Googlebot":                        {googlebot, googleV4, identityVerified},
		"Googlebot over IPv6":              {googlebot, googleV6, identityVerified},
		"a mapped address":                 {googlebot, "::ffff:" + googleV4, identityVerified},
		"another of Google's crawlers":     {"Mozilla/5.0 (compatible; Google-InspectionTool/1.0)", googleV4, identityVerified},
		"AdsBot":                           {"AdsBot-Google (+http://www.google.com/adsbot.html)", "192.0.2.67", identityVerified},
		"YandexBot":                        {yandexbot, "192.0.2.5", identityVerified},
		"bingbot, in mixed case":           {bingbot, "192.0.2.40", identityVerified},
		"a delegated reverse zone":         {googlebot, "192.0.2.68", identityVerified},
		"one of many names, sent over TCP": {googlebot, "192.0.2.69", identityVerified},
		"no PTR":                           {googlebot, "192.0.2.100", identityImpostor},
		"another address's name":           {googlebot, "192.0.2.101", identityImpostor},
		"a name that does not exist":       {googlebot, "192.0.2.102", identityImpostor},
		"evilgooglebot.com":                {googlebot, "192.0.2.103", identityImpostor},
		"a rented Google machine":          {googlebot, "192.0.2.104", identityImpostor},
		"an escaped dot":                   {googlebot, "192.0.2.105", identityImpostor},
		"Yandex as Googlebot":              {googlebot, "192.0.2.5", identityImpostor},
		"AdsBot's address as Googlebot":    {googlebot, "192.0.2.67", identityImpostor},
		"Baidu without a forward record":   {"Baiduspider/2.0", "192.0.2.106", identityUnknown},
		"a private address":                {googlebot, "10.0.0.1", identityUnknown},
		"lists that are turned off":        {gptbot, "192.0.2.100", identityUnknown},
		"no way to check":                  {"Bytespider", "192.0.2.100", identityClaimed},
	} {
		who, status := c.settled(ask{ua: tc.ua, ip: tc.ip})
		if who != tc.want || (status == http.StatusForbidden) != (who == identityImpostor) {
			t.Errorf("%s: %s with status %d, want %s", name, who, status, tc.want)
		}
	}
	c.expect(ask{ua: googlebot, ip: "192.0.2.100", target: "/robots.txt"}, 200)
	if who, status := c.settled(ask{ua: "AdsBot-Google", ip: "192.0.2.100"}); who != identityImpostor || status != http.StatusOK {
		t.Errorf("a false claim to be no crawler: %s with status %d", who, status)
	}
}

func TestDNSVerdicts(t *testing.T) {
	c := newTestCaddy(t)
	var asked sync.Map
	c.dns.serve(t, crawlerZone, func(reply *dns.Msg, network string) bool {
		asked.Store(reply.Question[0].Name, true)
		asked.Store(network, true)
		return true
	})
	config := showingIdentity(robots("disallow /x"))
	// The first two resolvers are closed and failing.
	config.resolvers = "127.0.0.1:1 " + startDNS(t).address + " " + c.dns.address
	c.reload(config)
	checkVerdicts(t, c)
	if _, ok := asked.Load("crawl.evilgooglebot.com."); ok {
		t.Error("a name that a client chose was looked up")
	}
	if _, ok := asked.Load("tcp"); !ok {
		t.Error("no truncated reply was asked again over TCP")
	}

	queries := c.dns.queries.Load()
	c.reload(config)
	if got := c.do(ask{ua: googlebot, ip: googleV4, host: "other.example"}); got.header.Get("Identity") != "verified" || c.dns.queries.Load() != queries {
		t.Error("the verdict did not survive a reload")
	}
}

func TestDNSVerdictsWithARealResolver(t *testing.T) {
	config := showingIdentity(robots("disallow /x"))
	if config.resolvers = os.Getenv("CADDY_ROBOTS_RESOLVER"); config.resolvers == "" {
		t.Skip("set CADDY_ROBOTS_RESOLVER to a resolver on loopback that serves testdata/crawlers.zone")
	}
	checkVerdicts(t, startCaddy(t, config))
}

func TestANewDomainIsNotJudgedByAnOldVerdict(t *testing.T) {
	c := newTestCaddy(t)
	c.dns.serve(t, crawlerZone, nil)
	config := showingIdentity(robots("disallow /x"))
	c.reload(config)
	c.settled(ask{ua: googlebot, ip: "192.0.2.103"})
	config.global = "bot AcmeBot {\nverify_dns evilgooglebot.com\n}"
	c.reload(config)
	c.expect(ask{ua: "AcmeBot/1.0", ip: "192.0.2.103"}, 200)
	if who, _ := c.settled(ask{ua: "AcmeBot/1.0", ip: "192.0.2.103"}); who != identityVerified {
		t.Errorf("the custom bot is %s", who)
	}
}

func TestFailuresProveNothing(t *testing.T) {
	for name, tamper := range map[string]func(*dns.Msg){
		"SERVFAIL":         func(m *dns.Msg) { m.Rcode, m.Answer = dns.RcodeServerFailure, nil },
		"REFUSED":          func(m *dns.Msg) { m.Rcode, m.Answer = dns.RcodeRefused, nil },
		"another question": func(m *dns.Msg) { m.Question[0].Name = "other.example." },
		"a referral": func(m *dns.Msg) {
			m.Answer, m.Ns = nil, []dns.RR{&dns.NS{Hdr: dns.RR_Header{Name: "arpa.", Rrtype: dns.TypeNS, Class: dns.ClassINET}, Ns: "ns.example."}}
		},
		"a failing forward zone": func(m *dns.Msg) {
			if m.Question[0].Qtype != dns.TypePTR {
				m.Rcode, m.Answer = dns.RcodeServerFailure, nil
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newTestCaddy(t)
			c.dns.serve(t, crawlerZone, nil)
			c.reload(showingIdentity(robots("disallow /x")))
			c.settled(ask{ua: googlebot, ip: googleV6})
			c.dns.serve(t, crawlerZone, func(m *dns.Msg, _ string) bool { tamper(m); return true })
			if who, status := c.settled(ask{ua: googlebot, ip: googleV4}); who != identityUnknown || status != http.StatusOK {
				t.Errorf("%s with status %d", who, status)
			}
			c.expect(ask{ua: googlebot, ip: googleV4, target: "/x"}, 403)

			// Two days on, the proof is renewed, and the failure leaves it standing.
			queries := c.dns.queries.Load()
			c.app().verify(c.app().catalog.Lookup("Googlebot"), netip.MustParseAddr(googleV6), time.Now().Add(48*time.Hour))
			if who, _ := c.settled(ask{ua: googlebot, ip: googleV6}); who != identityVerified || c.dns.queries.Load() == queries {
				t.Errorf("after a failed renewal: %s", who)
			}
		})
	}
}

func TestNoRequestWaitsForDNS(t *testing.T) {
	c := newTestCaddy(t)
	answer := make(chan struct{})
	c.dns.serve(t, crawlerZone, func(*dns.Msg, string) bool { <-answer; return true })
	c.reload(showingIdentity(robots("disallow /x")))
	c.expect(ask{ip: googleV4}, 200)
	if len(c.app().state.verdicts.pending) != 0 {
		t.Error("a person caused a look-up")
	}
	var clients sync.WaitGroup
	for range 50 {
		clients.Go(func() {
			for range 20 {
				if got := c.do(ask{ua: googlebot, ip: googleV4}); got.status != http.StatusOK || got.header.Get("Identity") != "unknown" {
					t.Errorf("while DNS is silent: %+v", got)
				}
			}
		})
	}
	clients.Wait()
	close(answer)
	who, _ := c.settled(ask{ua: googlebot, ip: googleV4})
	if page := gatherMetrics(t); who != identityVerified || !strings.Contains(page, "caddy_robots_dns_lookup_seconds_count 1\n") {
		t.Errorf("%s after %d queries, which were not of one look-up", who, c.dns.queries.Load())
	}
}

func TestASilentResolverGivesUnknown(t *testing.T) {
	server := startDNS(t)
	server.serve(t, crawlerZone, func(*dns.Msg, string) bool { return false })
	h := provisionHandler(t, "resolvers "+server.address, "disallow /x")
	ctx, cancel := context.WithDeadline(t.Context(), time.Now().Add(time.Millisecond))
	defer cancel()
	if names, _, err := h.app.dns.confirmedNames(ctx, netip.MustParseAddr(googleV4)); err == nil {
		t.Errorf("a timeout gave the names %v and no error", names)
	}
}

func TestAddressesInDoubt(t *testing.T) {
	h := provisionHandler(t, "", "disallow /x")
	for _, a := range []ask{{ip: "10.0.0.1"}, {ip: "::1"}, {header: []string{"X-Forwarded-For: " + googleV4}}, {header: []string{"Cf-Connecting-Ip: " + googleV4}}} {
		a.ua = googlebot
		if status := serveDirectly(h, directRequest(a)).Code; status != http.StatusOK || len(h.app.state.verdicts.pending)+len(h.app.state.verdicts.others) != 0 {
			t.Errorf("%+v: status %d, or a look-up", a, status)
		}
	}

	c := newTestCaddy(t)
	c.dns.serve(t, crawlerZone, nil)
	config := showingIdentity(robots("disallow /x"))
	c.reload(config)
	twoHops := ask{ua: googlebot, ip: googleV4 + ", 192.0.2.100"}
	if who, _ := c.settled(twoHops); who != identityImpostor {
		t.Errorf("a forged hop: %s", who)
	}
	if who, _ := c.settled(ask{ua: googlebot, ip: twoHops.ip, header: []string{"Cdn-Loop: cdn.example"}}); who != identityUnknown {
		t.Errorf("an untrusted CDN in front of the trusted proxy: %s", who)
	}
	config.servers = "trusted_proxies static 127.0.0.1"
	c.reload(config)
	if who, _ := c.settled(twoHops); who != identityUnknown || c.logged("set trusted_proxies_strict in") != 1 {
		t.Errorf("without strict parsing: %s, or no remedy", who)
	}
}

func TestAFloodOfClaimsIsNoFloodOfQueries(t *testing.T) {
	cache := newVerdictCache()
	crawler, proof := netip.MustParseAddr(googleV4), &verdict{confirmed: []string{"crawl.googlebot.com"}}
	cache.finish(crawler, proof)
	begun := 0
	for i := range 3 * maxVerdicts {
		addr := netip.AddrFrom4([4]byte{11, byte(i), byte(i >> 8), byte(i >> 16)})
		if cache.begin(addr, nil, noon) {
			begun++
		}
		cache.finish(addr, &verdict{settled: true})
	}
	if kept := cache.get(crawler); begun != lookupBurst || len(cache.others) > maxVerdicts || kept != proof || !cache.begin(crawler, proof, noon) {
		t.Errorf("%d look-ups, %d verdicts, proof %v", begun, len(cache.others), kept)
	}

	cache = newVerdictCache()
	for i := range 1000 {
		cache.begin(netip.MustParseAddr(fmt.Sprintf("2001:db8::%x", i)), nil, noon)
	}
	if len(cache.pending) != networkLookupBurst {
		t.Errorf("one network caused %d look-ups", len(cache.pending))
	}
}

func TestPlatformResolver(t *testing.T) {
	server := startDNS(t)
	server.serve(t, crawlerZone, func(m *dns.Msg, _ string) bool { m.RecursionAvailable = true; return true })
	h := provisionHandler(t, "", "disallow /x")
	h.app.dns.resolver = platformResolver{&net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, server.address)
	}}}
	for ip, want := range map[string][]string{googleV4: {"crawl-66.googlebot.com"}, googleV6: {"crawl-66.googlebot.com"}, "192.0.2.100": nil, "192.0.2.102": nil} {
		if names, _, err := h.app.dns.confirmedNames(t.Context(), netip.MustParseAddr(ip)); err != nil || !slices.Equal(names, want) {
			t.Errorf("%s: %v, %v", ip, names, err)
		}
	}
}
