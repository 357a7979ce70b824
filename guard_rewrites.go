package caddyrobots

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

func init() {
	caddy.RegisterModule(rewriteGuard{})
}

// rewriteGuard applies a handler's guards to a rewritten path. The handler runs
// before rewrite, uri, try_files and handle_path, any of which can lead into a
// guarded path, and Caddy gives a directive only one position. So the handler
// puts one of these behind each rewrite that follows it. Users never write it.
type rewriteGuard struct {
	// Owner is the handler's place among those of the config that guard paths.
	Owner int `json:"owner"`

	handler *Handler
}

// CaddyModule returns the Caddy module information.
func (rewriteGuard) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{
		ID:  "http.handlers.robots_rewrite_guard",
		New: func() caddy.Module { return new(rewriteGuard) },
	}
}

// Provision finds the handler that placed this one.
func (g *rewriteGuard) Provision(ctx caddy.Context) error {
	app, err := appOf(ctx)
	if err != nil {
		return err
	}
	if g.Owner < 0 || g.Owner >= len(app.guarding) {
		return errors.New("this handler is internal: use robots")
	}
	g.handler = app.guarding[g.Owner]
	return nil
}

func (g *rewriteGuard) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	h := g.handler
	var req request
	req.read(r, h.server)
	for _, guard := range h.Protect {
		// What was inside from the start has been judged, and may go on to a front controller.
		pattern := guard.area.Touches(&req.rewritten)
		if !req.isRewritten || pattern == "" || guard.area.Touches(&req.original) != "" || guard.open.Contains(&req.rewritten) {
			continue
		}
		if action := h.judgeGuarded(guard, &req); action != actionAllow {
			d := decision{action: action, rule: "protect " + pattern}
			h.identify(&req, &d, time.Now)
			h.record(&req, &d)
			return refuse(w, &d, req.client)
		}
	}
	return next.ServeHTTP(w, r)
}

// guardRewrites edits the handlers that follow h in its block, which Caddy has yet to load.
func (h *Handler) guardRewrites(ctx caddy.Context) {
	if h.server == nil {
		return
	}
	block := h.server.Routes
	for _, ancestor := range ctx.Modules() {
		if subroute, ok := ancestor.(*caddyhttp.Subroute); ok {
			block = subroute.Routes
		}
	}
	routes := pendingRoutes(block)
	if len(routes) == 0 {
		return
	}
	if own := &routes[0]; len(own.MatcherSets) > 0 || own.Terminal || own.Group != "" {
		routes = routes[:1] // later routes also serve requests that h never saw
	}
	check := caddyconfig.JSONModuleObject(rewriteGuard{Owner: len(h.app.guarding)}, "handler", "robots_rewrite_guard", nil)
	h.app.guarding = append(h.app.guarding, h)
	followRewrites(routes, check)
}

// followRewrites replaces, in place, each rewrite in routes with itself and then check.
func followRewrites(routes caddyhttp.RouteList, check json.RawMessage) {
	type subroute struct {
		Handler string `json:"handler"`
		caddyhttp.Subroute
	}
	for i := range routes {
		for j, raw := range routes[i].HandlersRaw {
			if !bytes.Contains(raw, []byte(`"rewrite"`)) {
				continue
			}
			var handler subroute
			// Whatever does not decode here fails Caddy's own load a moment later.
			err := caddy.StrictUnmarshalJSON(raw, &handler)
			switch {
			case handler.Handler == "rewrite":
				handler = subroute{"subroute", caddyhttp.Subroute{Routes: caddyhttp.RouteList{{HandlersRaw: []json.RawMessage{raw, check}}}}}
			case handler.Handler == "subroute" && err == nil:
				followRewrites(handler.Routes, check)
			default:
				continue
			}
			routes[i].HandlersRaw[j] = caddyconfig.JSON(handler, nil)
		}
	}
}

var (
	_ caddy.Provisioner           = (*rewriteGuard)(nil)
	_ caddyhttp.MiddlewareHandler = (*rewriteGuard)(nil)
)
