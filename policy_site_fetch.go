package caddyrobots

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyrobots/caddy-robots/internal/robotstxt"
)

const (
	siteFetchTimeout = 5 * time.Second
	maxSiteRedirects = 5
	// maxSiteFile is where a site's answer is cut: twice what crawlers read.
	maxSiteFile      = 1 << 20
	siteFetchAddress = "127.0.0.1:0"
	// ownUserAgent is sent with this module's own requests.
	ownUserAgent = "caddy-robots"
)

// siteFetch asks the site for its robots.txt. It enters at the top of the server,
// since the handlers behind ours rely on earlier ones such as root. Of the request
// that set it off, it keeps the host's name and nothing else that a client chooses.
type siteFetch struct {
	host string
	// authority has a port only if that is the listener's.
	authority string
	secure    bool
	local     net.Addr
	server    *caddyhttp.Server
}

type siteAnswer struct {
	body []byte
	// elsewhere is set if the site redirects to another host.
	elsewhere bool
}

func newSiteFetch(r *http.Request, host string, server *caddyhttp.Server) *siteFetch {
	f := &siteFetch{host: host, authority: host, secure: r.TLS != nil, server: server}
	if strings.Contains(host, ":") {
		f.authority = "[" + host + "]"
	}
	if f.local, _ = r.Context().Value(http.LocalAddrContextKey).(net.Addr); f.local != nil {
		if _, port, _ := net.SplitHostPort(f.local.String()); port != "" && port != "80" && port != "443" && strings.HasSuffix(r.Host, ":"+port) {
			f.authority += ":" + port
		}
	}
	return f
}

func (f *siteFetch) run(ctx context.Context) (*siteAnswer, error) {
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, http.LocalAddrContextKey, f.local), siteFetchTimeout)
	defer cancel()
	at := &url.URL{Scheme: "http", Host: f.authority, Path: robotstxt.Path}
	if f.secure {
		at.Scheme = "https"
	}
	for range 1 + maxSiteRedirects {
		response, err := f.get(ctx, at)
		if err != nil {
			return nil, err
		}
		location := response.header.Get("Location")
		if response.status/100 != 3 || location == "" {
			return response.answer()
		}
		if at, err = at.Parse(location); err != nil {
			return nil, err
		}
		if !strings.EqualFold(at.Hostname(), f.host) {
			return &siteAnswer{elsewhere: true}, nil
		}
	}
	return nil, errors.New("too many redirects")
}

func (f *siteFetch) get(ctx context.Context, at *url.URL) (response *siteResponse, err error) {
	response = &siteResponse{header: make(http.Header)}
	r, err := http.NewRequestWithContext(context.WithValue(ctx, siteResponseKey{}, response), http.MethodGet, at.RequestURI(), http.NoBody)
	if err != nil {
		return nil, err
	}
	r.Host, r.RequestURI, r.RemoteAddr = f.authority, at.RequestURI(), siteFetchAddress
	r.Header.Set("User-Agent", ownUserAgent)
	if at.Scheme == "https" {
		r.TLS = &tls.ConnectionState{HandshakeComplete: true, Version: tls.VersionTLS13, ServerName: f.host}
	}
	// Nothing stands above this goroutine to catch a handler that aborts.
	defer func() {
		if cause := recover(); cause != nil && !response.cut {
			err = fmt.Errorf("the handler aborted: %v", cause)
		}
	}()
	f.server.ServeHTTP(response, r)
	if response.cut {
		return response, nil
	}
	return response, cmp.Or(ctx.Err(), response.err)
}

// passSiteFetch reports whether r is a siteFetch, and if so hands it on. It keeps
// the outcome from the access log and from handle_errors, which would disguise it.
func passSiteFetch(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) bool {
	response, ok := r.Context().Value(siteResponseKey{}).(*siteResponse)
	if !ok {
		return false
	}
	caddyhttp.SetVar(r.Context(), caddyhttp.LogSkipVar, true)
	err := next.ServeHTTP(w, r)
	if failure, ok := errors.AsType[caddyhttp.HandlerError](err); ok && failure.StatusCode != 0 && response.status == 0 {
		response.status = failure.StatusCode
	} else if err != nil {
		response.err = err
	}
	return true
}

type siteResponseKey struct{}

// siteResponse collects a response of bounded size.
type siteResponse struct {
	header http.Header
	status int
	body   []byte
	cut    bool
	err    error
}

func (w *siteResponse) Header() http.Header { return w.header }

// Flush lets handlers stream.
func (w *siteResponse) Flush() {}

func (w *siteResponse) WriteHeader(status int) {
	if w.status == 0 && status >= http.StatusOK {
		w.status = status
	}
}

func (w *siteResponse) Write(data []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	n := min(len(data), maxSiteFile-len(w.body))
	if w.body = append(w.body, data[:n]...); n < len(data) {
		w.cut = true
		return n, errors.New("robots.txt is too long")
	}
	return n, nil
}

// answer reads a response as crawlers do (RFC 9309, section 2.3.1).
func (w *siteResponse) answer() (*siteAnswer, error) {
	switch {
	case w.status == 0, w.status/100 == 4 && w.status != http.StatusTooManyRequests && w.status != http.StatusRequestTimeout:
		return new(siteAnswer), nil
	case w.status/100 != 2:
		return nil, fmt.Errorf("the site answered %d", w.status)
	case cmp.Or(w.header.Get("Content-Encoding"), "identity") != "identity":
		return nil, errors.New("the site compressed its answer unasked")
	case w.isPage():
		return nil, errors.New("the site answered with an HTML page")
	case w.cut:
		w.body = w.body[:bytes.LastIndexByte(w.body, '\n')+1]
	}
	return &siteAnswer{body: w.body}, nil
}

// isPage does not go by the type alone: PHP labels all as HTML unless told otherwise.
func (w *siteResponse) isPage() bool {
	if strings.HasPrefix(http.DetectContentType(w.body), "text/html") {
		return true
	}
	if !strings.HasPrefix(w.header.Get("Content-Type"), "text/html") {
		return false
	}
	file := robotstxt.Parse(w.body)
	return file.Groups == nil && file.Problems != nil
}
