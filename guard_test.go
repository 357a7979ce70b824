package caddyrobots

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
)

const (
	admin      = "192.0.2.11"
	guardAdmin = "protect /admin {\nallow " + admin + "\n}"
)

func TestPathSpellings(t *testing.T) {
	c, loaded := newTestCaddy(t), ""
	for line := range strings.Lines(readFile(t, "testdata/paths.jsonl")) {
		var tc struct {
			Protect, Target, Why string
			Guarded              bool
		}
		if err := json.Unmarshal([]byte(line), &tc); err != nil {
			t.Fatal(err)
		}
		if tc.Protect != loaded {
			loaded = tc.Protect
			c.reload(robots("protect "+tc.Protect+" {\nallow "+admin+"\nexcept /wp-admin/admin-ajax.php\n}", "exempt /public"))
		}
		if guarded := c.raw(tc.Target, "203.0.113.9") == http.StatusForbidden; guarded != tc.Guarded {
			t.Errorf("%s: guarded is %v. %s", tc.Target, guarded, tc.Why)
		}
		if status := c.raw(tc.Target, admin); status != http.StatusOK {
			t.Errorf("%s: the admin got %d", tc.Target, status)
		}
	}
}

func TestGuardAddresses(t *testing.T) {
	t.Setenv("ROBOTS_TEST_OFFICE", "198.18.0.1, 198.18.0.2")
	t.Setenv("ROBOTS_TEST_PATH", "back-door")
	c := startCaddy(t, robots(`protect /admin {
		allow 10.1 192.0.2.0/255.255.255.0, 2001:db8::/48 fe80::/64 {env.ROBOTS_TEST_OFFICE}
		deny 10.1.9.0/24 198.51.100.128/25
		allow 10.1.9.9
		source static 198.51.100.0/24
		except /admin/ajax.php
	}`, "protect /pasted /{env.ROBOTS_TEST_PATH} {\nOrder deny,allow\nAllow from 31.24.208.11\nDeny from all\n}", "exempt 203.0.113.9"))
	for ip, status := range map[string]int{
		"10.1.2.3": 200, "10.10.2.3": 403, "10.1.9.1": 403, "10.1.9.9": 200, "192.0.2.200": 200, "::ffff:192.0.2.1": 200,
		"2001:db8::5": 200, "2001:db9::5": 403, "fe80::1%eth0": 200, "172.21.0.1": 403, "198.18.0.2": 200,
		"198.51.100.1": 200, "198.51.100.200": 403, "203.0.113.9": 403, "-": 403,
	} {
		c.expect(ask{target: "/admin/x", ip: ip}, status)
	}
	c.expect(ask{method: "POST", target: "/admin/ajax.php?x=1"}, 200)
	c.expect(ask{target: "/admin/AJAX.php"}, 403)
	c.expect(ask{target: "/pasted", ip: "31.24.208.11"}, 200)
	c.expect(ask{target: "/pasted", ip: admin}, 403)
	c.expect(ask{target: "/back-door"}, 403)
	// A block that only guards leaves robots.txt and crawlers to the site.
	if got := c.expect(ask{target: "/robots.txt", ua: googlebot}, 200); got.body != "ok" {
		t.Errorf("robots.txt is %q", got.body)
	}
}

func TestGuardFailsClosed(t *testing.T) {
	const looseProxy, noProxy = "trusted_proxies static 127.0.0.1", "protocols h1"
	for name, tc := range map[string]struct {
		servers string
		ask     ask
		status  int
		remedy  string
	}{
		"one address, not strict":    {looseProxy, ask{ip: admin}, 200, ""},
		"a forged hop, not strict":   {looseProxy, ask{ip: admin + ", 203.0.113.9"}, 403, "trusted_proxies_strict"},
		"two headers, not strict":    {looseProxy, ask{ip: admin, header: []string{"X-Forwarded-For: 203.0.113.9"}}, 403, "trusted_proxies_strict"},
		"a forged hop":               {strictProxy, ask{ip: admin + ", 203.0.113.9"}, 403, ""},
		"the admin behind any hops":  {strictProxy, ask{ip: "junk, 203.0.113.9, " + admin + ", 127.0.0.1"}, 200, ""},
		"a hop that is no address":   {strictProxy, ask{ip: admin + ", unknown"}, 403, "cannot read"},
		"a hop that Caddy skips":     {strictProxy, ask{ip: admin + ", [2001:db8::1]:4444"}, 403, "cannot read"},
		"an unreadable only hop":     {strictProxy, ask{ip: "unknown"}, 403, "cannot read"},
		"a direct listed peer":       {noProxy, ask{ip: "-"}, 200, ""},
		"an untrusted private proxy": {noProxy, ask{ip: "203.0.113.9"}, 403, "set trusted_proxies"},
		"a header of the client's":   {noProxy, ask{ip: "-", header: []string{"X-Real-Ip: " + admin}}, 403, "set trusted_proxies"},
	} {
		t.Run(name, func(t *testing.T) {
			config := robots("protect /admin {\nallow 127.0.0.1 " + admin + "\n}")
			config.servers, tc.ask.target = tc.servers, "/admin"
			c := startCaddy(t, config)
			c.expect(tc.ask, tc.status, tc.status)
			if tc.remedy != "" && c.logged(tc.remedy) != 1 {
				t.Errorf("the remedy was logged %d times", c.logged(tc.remedy))
			}
		})
	}
}

func TestABanCostsNoVisitorBehindAProxy(t *testing.T) {
	c := newTestCaddy(t)
	for _, ban := range []string{"deny 198.51.100.0/24", "protect / {\nallow all\ndeny 198.51.100.0/24\n}"} {
		config := robots(ban)
		config.servers = "trusted_proxies static 127.0.0.1"
		c.reload(config)
		c.expect(ask{ip: "192.0.2.1, 198.51.100.7"}, 403)
		c.expect(ask{ip: "198.51.100.7, 192.0.2.1"}, 403)
		c.expect(ask{ip: "192.0.2.1, 203.0.113.9"}, 200)
		config.servers = "protocols h1"
		c.reload(config)
		c.expect(ask{}, 200)
	}
}

func TestEarlyDataEarnsNoTrust(t *testing.T) {
	h := provisionHandler(t, "", guardAdmin)
	for ip, want := range map[string]int{admin: http.StatusTooEarly, "203.0.113.9": http.StatusForbidden} {
		r := directRequest(ask{target: "/admin", ip: ip})
		r.TLS = &tls.ConnectionState{HandshakeComplete: false}
		if got := serveDirectly(h, r).Code; got != want {
			t.Errorf("%s: status %d, want %d", ip, got, want)
		}
	}
}

func TestGuardHoldsBesideOtherDirectives(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"admin/index.html", "secret.html", "docs/index.html"} {
		writeFile(t, dir+"/"+name, "SECRET")
	}
	writeFile(t, dir+"/public.html", "public")
	const guard = "robots {\nprotect /admin /secret.html /docs/index.html {\nallow " + admin + "\n}\n}\n"
	c := newTestCaddy(t)
	for _, tc := range []struct{ site, target string }{
		{guard + "file_server", "/docs/"},
		{guard + "handle /admin/* {\nfile_server\n}\nhandle {\nfile_server\n}", "/admin/"},
		{guard + "rewrite /go /admin/\nfile_server", "/go"},
		{guard + "uri strip_prefix /en\nfile_server", "/en/admin/"},
		{guard + "try_files {path} {path}.html\nfile_server", "/secret"},
		{guard + "handle_path /app/* {\nfile_server\n}\nfile_server", "/app/admin/"},
		{guard + "route {\nhandle /go {\nrewrite * /secret.html\n}\nfile_server\n}", "/go"},
		{guard + "rewrite /admin/x /docs/\nfile_server", "/admin/x"},
		{guard + "redir /admin/old /admin/\nfile_server", "/admin/"},
		{guard + "handle_errors {\nfile_server\n}\nfile_server", "/admin/"},
		{guard + "rewrite /go /secret.html\nhandle_errors {\nfile_server\n}\nfile_server", "/go"},
		{"handle_path /app/* {\n" + guard + "file_server\n}\nfile_server", "/app/admin/"},
		{"@hidden query view=all\nrobots {\nprotect @hidden {\nallow " + admin + "\n}\n}\nfile_server", "/admin/?view=all"},
	} {
		for _, address := range []string{"http://:PORT", "http://a.example:PORT"} {
			c.reload(setup{sites: fmt.Sprintf("%s {\nroot * %q\n%s\n}", address, dir, tc.site)})
			outsider, listed := c.do(ask{host: "a.example", target: tc.target}), c.do(ask{host: "a.example", target: tc.target, ip: admin})
			if outsider.status != http.StatusForbidden || strings.Contains(outsider.body, "SECRET") || listed.body != "SECRET" {
				t.Errorf("%s on\n%s\ngave an outsider %d %q and the admin %d %q", tc.target, tc.site, outsider.status, outsider.body, listed.status, listed.body)
			}
			c.expect(ask{host: "a.example", target: "/public.html"}, 200)
		}
	}
}

func TestRewritesOutsideAGuardsReach(t *testing.T) {
	c := startCaddy(t, setup{sites: `http://a.example:PORT {
		robots {
			protect / {
				deny all
				except /public
			}
		}
		rewrite * /index.php
		respond ok
	}
	http://b.example:PORT {
		handle /a/* {
			robots {
				` + guardAdmin + `
			}
		}
		rewrite /go /admin
		respond ok
	}`})
	c.expect(ask{host: "a.example", target: "/public/page"}, 200)
	c.expect(ask{host: "a.example", target: "/page"}, 403)
	c.expect(ask{host: "b.example", target: "/go"}, 200)
}
