package caddyrobots

import (
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyrobots/caddy-robots/internal/pathmatch"
)

func init() {
	caddy.RegisterModule(MatchRoute{})
}

const matchRouteName = "robots_route"

// MatchRoute matches a request that asks for a path by query, as Drupal 7 allows
// with /?q=admin/people. It reads the query as PHP does, and the path as a guard does.
//
// Away from the front page, a value without a slash is taken for a search word.
type MatchRoute struct {
	// The path under which the engine is installed.
	Base string `json:"base"`

	// The query parameter, whose value is a path below the base.
	Param string `json:"param"`

	// The paths to match, each with the base and with all below it.
	Paths []string `json:"paths"`

	installed, area *pathmatch.Area
}

// CaddyModule returns the Caddy module information.
func (MatchRoute) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{
		ID:  "http.matchers." + matchRouteName,
		New: func() caddy.Module { return new(MatchRoute) },
	}
}

// UnmarshalCaddyfile reads:
//
//	robots_route <base path> <parameter> <path...>
func (m *MatchRoute) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	d.Next()
	args := d.RemainingArgs()
	if len(args) < 3 || d.Next() {
		return d.Errf("write \"%s <base path> <parameter> <path...>\", once in a matcher", matchRouteName)
	}
	m.Base, m.Param, m.Paths = args[0], args[1], args[2:]
	return nil
}

// Provision compiles the paths.
func (m *MatchRoute) Provision(ctx caddy.Context) error {
	app, err := appOf(ctx)
	if err != nil {
		return err
	}
	if m.installed, err = app.area([]string{m.Base}); err == nil {
		m.area, err = app.area(m.Paths)
	}
	return err
}

// MatchWithError reports whether any value of the parameter names one of the paths.
func (m *MatchRoute) MatchWithError(r *http.Request) (bool, error) {
	for pair := range strings.SplitSeq(r.URL.RawQuery, "&") {
		name, value, _ := strings.Cut(pair, "=")
		// PHP ends a name at a NUL, and drops spaces before it.
		if name, _, _ = strings.Cut(decodeAsPHP(name), "\x00"); strings.TrimLeft(name, " ") != m.Param {
			continue
		}
		value = decodeAsPHP(value)
		base := strings.TrimRight(m.Base, "/")
		page := strings.TrimPrefix(strings.TrimRight(r.URL.Path, "/"), base)
		if page != "" && page != "/index.php" && !strings.Contains(value, "/") {
			continue
		}
		sent, route := pathmatch.Read(r.URL), pathmatch.Read(&url.URL{Path: base + "/" + value})
		if m.installed.Touches(&sent) != "" && m.area.Touches(&route) != "" {
			return true, nil
		}
	}
	return false, nil
}

var queryEscape = regexp.MustCompile(`\+|%[[:xdigit:]]{2}`)

// decodeAsPHP passes over a broken escape, where url.QueryUnescape would give up.
func decodeAsPHP(text string) string {
	if decoded, err := url.QueryUnescape(text); err == nil {
		return decoded
	}
	return queryEscape.ReplaceAllStringFunc(text, decodeAsPHP)
}

var (
	_ caddy.Provisioner                 = (*MatchRoute)(nil)
	_ caddyfile.Unmarshaler             = (*MatchRoute)(nil)
	_ caddyhttp.RequestMatcherWithError = (*MatchRoute)(nil)
)
