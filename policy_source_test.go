package caddyrobots

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/caddyrobots/caddy-robots/internal/corpus"
)

func TestAFileIsServedAsItIsAndFollowed(t *testing.T) {
	c := newTestCaddy(t)
	path := c.path("robots.txt")
	const text = "\ufeffUser-agent: *\r\nCrawler-delay: 5\r\nDisallow: /old # \xff\r\n"
	writeFile(t, path, text)
	site := robots("file " + path).site
	c.reload(setup{sites: "http://a.example:PORT {\n" + site + "\n}\nhttp://:PORT {\n" + site + "\n}"})
	if got := c.do(ask{target: "/robots.txt"}).body; got != text {
		t.Errorf("served %q", got)
	}

	var local *localPolicy
	for _, local = range c.app().policies {
		break
	}
	clock := time.Now()
	later := func() {
		clock = clock.Add(2 * time.Second)
		local.at(clock)
	}
	later()
	c.expect(ask{ua: mj12bot, target: "/old"}, 403)
	if c.logged("did you mean Crawl-delay") != 1 || c.logged(`"line":2`) != 1 {
		t.Error("the bad line was not logged once with its number")
	}

	writeFile(t, path, strings.Replace(text, "old", "new", 1))
	later()
	c.expect(ask{ua: mj12bot, target: "/old"}, 200)
	c.expect(ask{ua: mj12bot, target: "/new"}, 403)

	// A file that was written an instant ago may be incomplete.
	writeFile(t, path, "User-agent: *\nDisallow: /")
	if err := os.Chtimes(path, clock, clock.Add(2*time.Second)); err != nil {
		t.Fatal(err)
	}
	later()
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	later()
	later()
	c.expect(ask{ua: mj12bot, target: "/old"}, 200)
	c.expect(ask{ua: mj12bot, target: "/new"}, 403)
	if c.logged("the last policy stays in force") != 1 {
		t.Error("the missing file was not logged once")
	}
}

func TestRealFilesLoad(t *testing.T) {
	files, err := filepath.Glob(corpus.Path(t, "robotstxt", "real", "*.txt"))
	if err != nil || len(files) == 0 {
		t.Fatal("no files: ", err)
	}
	for _, path := range files {
		alone, merged := provisionHandler(t, "", "file "+path), provisionHandler(t, "", "file "+path, "block AcmeBot")
		if served := serveDirectly(alone, directRequest(ask{target: "/robots.txt"})); served.Code != http.StatusOK || served.Body.String() != readFile(t, path) {
			t.Errorf("%s is not served as it is", path)
		}
		if decideAt(alone, ask{}, identityUnknown, noon).action != actionAllow || decideAt(merged, ask{ua: "AcmeBot/1.0"}, identityUnknown, noon).action != actionDisallow {
			t.Errorf("%s binds a person, or loses the config's ban", path)
		}
		// Merging must not change what the file says to others.
		for i, line := range strings.Fields(readFile(t, path)) {
			if i > 2000 || !strings.HasPrefix(line, "/") || strings.ContainsFunc(line, func(r rune) bool { return r < ' ' || r == '%' }) {
				continue
			}
			for _, ua := range []string{googlebot, yandexbot, mj12bot, unlisted} {
				a := ask{ua: ua, target: line}
				if before, after := decideAt(alone, a, identityUnknown, noon), decideAt(merged, a, identityUnknown, noon); (before.action == actionDisallow) != (after.action == actionDisallow) {
					t.Fatalf("%s: %+v is %s alone and %s merged", path, a, before.action, after.action)
				}
			}
		}
	}
}

func proxyTo(backend *swappable, options ...string) setup {
	return setup{site: "robots {\n" + strings.Join(options, "\n") + "\n}\nencode gzip\nreverse_proxy " + backend.Listener.Addr().String()}
}

// refetch has the files of all hosts fetched again, and waits for it.
func refetch(c *testCaddy, a ask) {
	c.tb.Helper()
	files := c.app().state.siteFiles
	each := func(visit func(*siteFile)) {
		files.mu.RLock()
		defer files.mu.RUnlock()
		for _, file := range files.files {
			file.mu.Lock()
			visit(file)
			file.mu.Unlock()
		}
	}
	each(func(file *siteFile) { file.refreshAt = time.Time{} })
	c.do(a)
	eventually(c.tb, "the fetch", func() bool {
		fetching := false
		each(func(file *siteFile) { fetching = fetching || file.fetching })
		return !fetching
	})
}

func robotsTxt(answer http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, ".txt") {
			answer(w, r)
		}
	}
}

func TestFromSite(t *testing.T) {
	backend := startSwappable(t, robotsTxt(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/robots.txt" {
			http.Redirect(w, r, "/real.txt", http.StatusFound)
			return
		}
		if r.UserAgent() != ownUserAgent || r.Header.Get("Cookie") != "" || strings.Contains(fmt.Sprint(r.Header), "203.0.113.9") {
			t.Errorf("the fetch carries a client's headers: %v", r.Header)
		}
		w.Header().Set("Content-Type", "text/html")
		fmt.Fprintf(w, "User-agent: *\nDisallow: /%[1]s\nSitemap: https://%[1]s/s.xml\n", r.Host)
	}))
	c := startCaddy(t, proxyTo(backend))
	c.expect(ask{host: "a.example", target: "/a.example"}, 200)
	if backend.requests.Load() != 1 {
		t.Error("a person set off a fetch")
	}
	banned := ask{host: "a.example:6666", target: "/a.example", ua: mj12bot, header: []string{"Cookie: a=b", "Accept-Encoding: gzip"}}
	c.expect(banned, 403)
	c.expect(ask{host: "b.example", target: "/a.example", ua: mj12bot}, 200)
	const want = "User-agent: *\nDisallow: /a.example\nSitemap: https://a.example/s.xml\n"
	file := ask{host: "a.example", target: "/robots.txt"}

	for name, failure := range map[string]http.HandlerFunc{
		"an error":     answering(503, "User-agent: *\nDisallow: /"),
		"a 429":        answering(429, ""),
		"an HTML page": answering(200, "<!DOCTYPE html><title>Shop</title>"),
		"a broken answer": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "100")
			fmt.Fprint(w, "User-agent: *\nDisallow: /")
		},
		"a redirect loop": func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/robots.txt", http.StatusFound) },
	} {
		backend.set(robotsTxt(failure))
		c.reload(proxyTo(backend))
		refetch(c, file)
		if got := c.expect(file, 200); got.body != want || got.header.Get("Content-Type") != plainText {
			t.Errorf("after %s: %+v", name, got)
		}
		c.expect(banned, 403)
	}

	c.reload(proxyTo(backend, "from_site", "block GPTBot"))
	if got := c.do(file).body; !strings.Contains(got, "Sitemap: https://a.example/s.xml") || !strings.Contains(got, "GPTBot") {
		t.Errorf("merged: %s", got)
	}
	refetch(c, file)
	backend.set(robotsTxt(answering(404, "<html>")))
	refetch(c, file)
	c.expect(banned, 200)
	c.expect(ask{host: "a.example", ua: gptbot}, 403)
}

func TestQuietRefreshesDoNotSilenceAWarning(t *testing.T) {
	backend := startSwappable(t, answering(200, "User-agent: *\nDisallow: /x\n"))
	c, file := startCaddy(t, proxyTo(backend)), ask{target: "/robots.txt"}
	for range 15 {
		refetch(c, file)
	}
	backend.set(answering(503, ""))
	if refetch(c, file); c.logged("cannot read the site's robots.txt") != 1 {
		t.Error("the failure was not logged")
	}
}

func TestFromSiteWithFiles(t *testing.T) {
	dir := t.TempDir()
	c := startCaddy(t, setup{site: fmt.Sprintf("robots\nlog\nroot * %q\nroot /x /elsewhere\nfile_server\nhandle_errors {\nrespond <html> 200\n}", dir)})
	file := ask{target: "/robots.txt", ua: mj12bot}
	if got := c.expect(file, 200); got.body != "" || got.header.Get("Cache-Control") != "" {
		t.Errorf("without a file: %+v", got)
	}
	writeFile(t, dir+"/robots.txt", "User-agent: *\nDisallow: /x\n"+strings.Repeat("# padding\n", 200_000))
	refetch(c, ask{target: "/x", ua: mj12bot})
	c.expect(ask{target: "/x", ua: mj12bot}, 403)
	if c.logged(`["`+ownUserAgent) != 0 {
		t.Error("the fetch is in the access log")
	}
	if got := c.do(file).body; len(got) > maxSiteFile || !strings.HasSuffix(got, "\n") {
		t.Errorf("served %d bytes", len(got))
	}
}

func TestARedirectToAnotherHostIsPassedOn(t *testing.T) {
	startCaddy(t, setup{site: "robots\nredir https://www.a.example{uri}"}).expect(ask{target: "/robots.txt", ua: googlebot}, 302)
}

func TestOnlyCrawlersWaitForTheSite(t *testing.T) {
	c := startCaddy(t, proxyTo(startSwappable(t, robotsTxt(silent))))
	for _, ua := range []string{firefox, "git/2.39.5", "ChatGPT-User/1.0"} {
		c.expect(ask{ua: ua}, 200)
	}
	for _, file := range c.app().state.siteFiles.files {
		select {
		case <-file.tried:
			t.Error("a request waited for the fetch to fail")
		default:
		}
	}
}

func TestInventedHostsDoNotFloodTheBackend(t *testing.T) {
	backend := startSwappable(t, answering(200, "User-agent: *\nDisallow: /\n"))
	c := startCaddy(t, setup{sites: "http://a.example:PORT, http://*.a.example:PORT {\n" + proxyTo(backend).site + "\n}"})
	start := time.Now()
	for i := range 500 {
		c.expect(ask{host: fmt.Sprintf("h%d.a.example", i), target: "/robots.txt"}, 200)
	}
	if n := float64(backend.requests.Load()); n > unnamedFetchBurst+unnamedFetchRate*time.Since(start).Seconds() {
		t.Errorf("the backend got %v requests", n)
	}
	c.expect(ask{host: "a.example", ua: mj12bot}, 403)

	files := newSiteFiles()
	for i := range 100 {
		files.find(siteKey{host: fmt.Sprint(i)}, []string{"0"}, noon.Add(time.Duration(i)*time.Second)).size.Store(maxSiteFile)
	}
	if len(files.files) > 2+unnamedHostsSize/maxSiteFile || files.files[siteKey{host: "0"}] == nil {
		t.Errorf("%d files are kept, or the named host's is not", len(files.files))
	}
}
