//go:build unix

package caddyrobots

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/miekg/dns"
	"github.com/quic-go/quic-go/http3"
)

const soakReloads = 200

// loopbackCertificate writes the certificate that httptest has for 127.0.0.1.
func loopbackCertificate(t *testing.T, c *testCaddy) (directive string, client *tls.Config) {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	writeFile(t, c.path("cert.pem"), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	writeFile(t, c.path("key.pem"), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	client = &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "example.com"}
	client.RootCAs.AddCert(server.Certificate())
	return fmt.Sprintf("tls %q %q", c.path("cert.pem"), c.path("key.pem")), client
}

// TestSoak reloads under load while everything that the module depends on fails and recovers.
func TestSoak(t *testing.T) {
	if os.Getenv("CADDY_ROBOTS_SOAK") == "" {
		t.Skip("set CADDY_ROBOTS_SOAK=1 to run it, best with -race")
	}
	store, c, lists := startRedis(t), newTestCaddy(t), startSwappable(t, answering(200, acmeList))
	site := startSwappable(t, answering(200, "User-agent: *\nDisallow: /x\n"))
	file := c.path("robots.txt")
	const fileText = "User-agent: *\nDisallow: /x\nDisallow: /y\n"
	writeFile(t, file, fileText)
	c.dns.serve(t, crawlerZone, nil)
	tlsDirective, tlsConfig := loopbackCertificate(t, c)
	config := func(extra string) setup {
		options := "crawl_delay 24h\nmax_wait 5ms\nlimit_posts 3/24h\nlimit_pages 1000000/1s\n" + guardAdmin + "\n" + extra
		return setup{
			global: "redis " + store.url() + "\nbudget 1000/1s\nbot AcmeBot {\nverify_ranges " + lists.URL + "\n}",
			sites: "https://:PORT {\n" + tlsDirective + "\n@own host own.example\nhandle @own {\nrobots {\nfrom_site\n" + options + "\n}\n" +
				"reverse_proxy /robots.txt " + site.Listener.Addr().String() + "\n}\n" +
				"handle {\nrobots {\nfile " + file + "\n" + options + "\n}\nrewrite /go /admin\nrespond ok\n}\n}",
		}
	}
	c.reload(config(""))
	quic := &http3.Transport{TLSClientConfig: tlsConfig.Clone()}
	protocols := map[string]http.RoundTripper{
		"HTTP/1.1": &http.Transport{TLSClientConfig: tlsConfig.Clone()},
		"HTTP/2":   &http.Transport{TLSClientConfig: tlsConfig.Clone(), ForceAttemptHTTP2: true},
		"HTTP/3":   quic,
	}

	var crawled, posted, broken atomic.Int64
	exactly := func(want int) func(int) bool { return func(status int) bool { return status == want } }
	counted := func(admitted *atomic.Int64) func(int) bool {
		return func(status int) bool {
			return status == http.StatusTooManyRequests || status == http.StatusOK && admitted.Add(1) > 0
		}
	}
	slowedAtMost := func(status int) bool { return status == http.StatusOK || status == http.StatusTooManyRequests }
	checks := []struct {
		ask
		ok func(status int) bool
	}{
		{ask{target: "/x"}, exactly(200)},
		{ask{host: "own.example", target: "/x"}, exactly(200)},
		{ask{target: "/admin/x"}, exactly(403)},
		{ask{target: "/go"}, exactly(403)},
		{ask{target: "/admin/x", ip: admin}, exactly(200)},
		{ask{target: "/robots.txt", ua: gptbot}, exactly(200)},
		{ask{host: "own.example", target: "/robots.txt", ua: gptbot}, exactly(200)},
		{ask{ua: mj12bot}, counted(&crawled)},
		{ask{method: "POST"}, counted(&posted)},
		{ask{ua: googlebot, ip: googleV4}, slowedAtMost},
		{ask{ua: "AcmeBot/1.0", ip: "198.51.100.7"}, slowedAtMost},
	}
	load, stop := context.WithTimeout(t.Context(), 8*time.Minute)
	var clients sync.WaitGroup
	answered := make(map[string]*atomic.Int64)
	for name, transport := range protocols {
		client, count := &http.Client{Transport: transport, Timeout: 10 * time.Second}, new(atomic.Int64)
		answered[name] = count
		for range 2 {
			clients.Go(func() {
				for i := 0; load.Err() == nil; i++ {
					check := checks[i%len(checks)]
					r := check.request(c.address)
					r.URL.Scheme, r.URL.Path, r.URL.Opaque = "https", r.URL.Opaque, ""
					// Caddy itself drops some connections at a reload.
					if got, err := send(client, r); err != nil {
						broken.Add(1)
					} else if count.Add(1); !check.ok(got.status) {
						t.Errorf("%s %+v: %d %q", name, check.ask, got.status, got.body)
					}
				}
			})
		}
	}

	faults := []func(){
		func() { c.dns.serve(t, crawlerZone, func(*dns.Msg, string) bool { return false }) },
		func() { lists.set(silent); site.set(silent) },
		func() { store.signal(syscall.SIGSTOP) },
		func() { writeFile(t, file, fileText+"Disallow: /z\n") },
		func() { c.dns.serve(t, nil, nil) },
		func() { lists.set(answering(503, "")); site.set(answering(503, "")) },
		store.kill,
		func() { writeFile(t, file, "") },
		func() { _ = os.Remove(file) },
		func() { c.dns.serve(t, crawlerZone, nil) },
		func() { lists.set(answering(200, acmeList)); site.set(answering(200, fileText)) },
		store.start,
		func() { writeFile(t, file, fileText) },
	}
	refusedConfigs := 0
	for i := range soakReloads {
		if i%3 == 0 {
			faults[i/3%len(faults)]()
		}
		next := config(fmt.Sprintf("disallow /%d", i))
		if i%5 == 4 {
			next = config("deny {env.ROBOTS_TEST_UNSET}") // fails while it is provisioned
		}
		if c.tryReload(next) != nil {
			refusedConfigs++
		}
		// A clock that steps makes every list, verdict and file look stale, so all are renewed under the faults.
		app, stepped := c.app(), time.Now().Add(time.Duration(2*(i%2)-1)*48*time.Hour)
		if list := app.state.rangeLists.find(lists.URL); list.good.Load() != nil {
			age(app, lists.URL, time.Hour)
		}
		app.verify(app.catalog.Lookup("Googlebot"), netip.MustParseAddr(googleV4), stepped)
		for _, local := range app.policies {
			local.at(stepped)
		}
		for name, count := range answered {
			target := count.Load() + int64(len(checks))
			eventually(t, name, func() bool { return count.Load() >= target })
		}
	}
	stop()
	clients.Wait()
	for name, count := range answered {
		t.Logf("%s: %d answers", name, count.Load())
	}
	t.Logf("%d configs refused, %d requests lost to reloads", refusedConfigs, broken.Load())
	if crawled.Load() > defaultBurst || posted.Load() > 3 || refusedConfigs < soakReloads/5 {
		t.Errorf("%d crawls and %d posts were admitted, and %d configs refused", crawled.Load(), posted.Load(), refusedConfigs)
	}

	_ = quic.Close()
	if err := caddy.Stop(); err != nil {
		t.Fatal(err)
	}
	defer func() {
		if t.Failed() {
			t.Log(goroutines())
		}
	}()
	eventually(t, "the module's goroutines to end", func() bool {
		stacks := goroutines()
		return !strings.Contains(stacks, "(*tasks).start") && !strings.Contains(stacks, "caddy-robots.(*Handler)") &&
			!strings.Contains(stacks, "Verifier)") && !strings.Contains(stacks, "(*redisStore)") && !strings.Contains(stacks, "(*siteReader)") && !strings.Contains(stacks, "go-redis")
	})
}
