package caddyrobots

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caddyrobots/caddy-robots/internal/addrs"
	"github.com/caddyrobots/caddy-robots/internal/pathmatch"
	"github.com/caddyrobots/caddy-robots/internal/robotstxt"
)

// Limit caps the requests of each client: an IPv4 address or an IPv6 /64.
type Limit struct {
	// Requests in a period, such as "10/1m". A client may use them all at once.
	Rate string `json:"rate"`

	// The paths that share the limit, read as `protect` reads them. Default: the whole site.
	Paths []string `json:"paths,omitempty"`
}

type clientLimit struct {
	limit
	area  *pathmatch.Area
	posts bool
	// scope names the limit's buckets, alike over reloads and on every server.
	scope string
	// listener keeps apart sites that differ only in their port. It is no part of a shared key.
	listener string
}

// parseQuota reads the rate of a budget or a client limit.
func parseQuota(text string) (pace, error) {
	rate, err := robotstxt.ParseRate(text)
	if err == nil && !rate.Window.AllDay() {
		err = fmt.Errorf("%q has a time of day, which only request_rate takes", text)
	}
	return pace{rate.PerSecond(), rate.Requests}, err
}

func (h *Handler) provisionLimits(hosts []string) (err error) {
	site := ""
	if len(hosts) > 0 {
		site = slices.Min(hosts)
	}
	if err := h.addLimits("limit_posts", h.LimitPosts, site); err != nil {
		return err
	}
	if err := h.addLimits("limit_pages", h.LimitPages, site); err != nil {
		return err
	}
	paths, addresses := splitExempt(h.Exempt)
	if h.exemptPaths, err = h.app.area(paths); err == nil {
		h.exemptAddrs, err = addressSet(addresses)
	}
	if err != nil {
		return fmt.Errorf("exempt: %w", err)
	}
	return nil
}

func splitExempt(entries []string) (paths, addresses []string) {
	for _, entry := range entries {
		if isPath(entry) {
			paths = append(paths, entry)
		} else {
			addresses = append(addresses, entry)
		}
	}
	return paths, addresses
}

func isPath(entry string) bool {
	return strings.HasPrefix(strings.TrimPrefix(entry, "glob:"), "/")
}

func (h *Handler) addLimits(option string, configs []Limit, site string) (err error) {
	for _, config := range configs {
		compiled := clientLimit{posts: option == "limit_posts"}
		if compiled.pace, err = parseQuota(config.Rate); err == nil {
			compiled.area, err = h.app.area(config.Paths)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", option, err)
		}
		compiled.rule = strings.Join(append([]string{option, config.Rate}, config.Paths...), " ")
		// The rate stays out of the scope, so that changing it refills nothing.
		compiled.scope = site + "/" + option + "/" + digest([]byte(strings.Join(config.Paths, " ")))
		if h.server != nil {
			compiled.listener = first(h.server.Listen)
		}
		place := [2]string{compiled.listener, compiled.scope}
		if h.app.limitScopes[place]++; h.app.limitScopes[place] > 1 {
			compiled.scope += "+" + strconv.Itoa(h.app.limitScopes[place])
		}
		h.limits = append(h.limits, compiled)
	}
	return nil
}

func (h *Handler) exempts(req *request) bool {
	c := &req.client
	return h.exemptAddrs != nil && c.doubt == noDoubt && !c.early && h.exemptAddrs.Contains(c.addr) ||
		h.exemptPaths.Contains(&req.original)
}

func (h *Handler) limitsApply(req *request) bool {
	return req.method != http.MethodOptions && (len(h.LimitPages) > 0 || len(h.LimitPosts) > 0 && !req.onlyReads())
}

// clientCharges adds a token from each client limit that covers the request.
func (h *Handler) clientCharges(charges []charge, req *request, d *decision) []charge {
	if !h.limitsApply(req) {
		return charges
	}
	isPost := !req.onlyReads()
	// A verified crawler's pace is the policy's matter.
	isPage := len(h.LimitPages) > 0 && d.identity != identityVerified && (isPost || !pathmatch.IsResource(req.path))
	for i := range h.limits {
		limit := &h.limits[i]
		if limit.posts && !isPost || !limit.posts && !isPage || limit.area != nil && req.touches(limit.area) == "" {
			continue
		}
		if c := &req.client; c.doubt == privateProxy || !c.seen.IsValid() {
			h.app.advise(limitsOff, c.doubt) // all visitors look alike
			break
		}
		key := bucketKey{kind: clientBucket, scope: limit.scope, name: limit.listener, addr: addrs.Client(req.client.seen).As16()}
		onCredit := !limit.posts && req.claimsToBePartOfPage()
		d.pageUnpaid = d.pageUnpaid || onCredit
		charges = append(charges, charge{key: key, pace: limit.pace, rule: limit.rule, shared: limit.posts, onCredit: onCredit})
	}
	return charges
}

// claimsToBePartOfPage recognises avatars, thumbnails and scripts' calls whose
// URLs have no telling extension.
func (req *request) claimsToBePartOfPage() bool {
	if destination := first(req.header["Sec-Fetch-Dest"]); destination != "" {
		return destination != "document" && destination != "iframe"
	}
	// Browsers send Sec-Fetch-Dest over HTTPS only.
	accept := first(req.header["Accept"])
	return strings.HasPrefix(accept, "image/") || strings.HasPrefix(accept, "text/css")
}

// chargeIfPage makes a false claim to be part of a page cost what a page does.
func (h *Handler) chargeIfPage(req *request, response http.Header) {
	if !strings.HasPrefix(first(response["Content-Type"]), "text/html") {
		return
	}
	now := time.Now()
	charges := h.clientCharges(nil, req, new(decision))
	h.app.state.buckets.withBuckets(charges, now, func() {
		for _, c := range charges {
			if c.onCredit {
				c.bucket.spend(now)
			}
		}
	})
}
