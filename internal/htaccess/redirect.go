package htaccess

import (
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
)

// readRedirect reads Redirect and RedirectMatch, which hide files when their status is an error.
func (r *reader) readRedirect(in scope, d *directive) error {
	words := d.words()
	if len(words) == 0 || len(words) > 3 || len(words) == 1 && d.name == "redirectmatch" {
		return fmt.Errorf("%s takes a status, a path and a URL", d.written)
	}
	status, _ := strconv.Atoi(words[0])
	if strings.EqualFold(words[0], "gone") {
		status = http.StatusGone
	}
	refuses := status >= http.StatusBadRequest
	if refuses && (len(words) > 2 || http.StatusText(status) == "") {
		return fmt.Errorf("%s with an error status takes a known status, a path and no URL", d.written)
	}
	var expr string
	switch {
	case len(words) == 1:
	case len(words) == 2 && !refuses:
		expr = words[0]
	default:
		expr = words[1]
	}
	if d.name == "redirect" && expr != "" {
		if expr = "^" + regexp.QuoteMeta(expr); !strings.HasSuffix(expr, "/") {
			expr += "(/|$)"
		}
	}
	re, err := parseRegex(d.position, expr, false)
	switch {
	case err != nil:
		return err
	case refuses:
		in.layer.refusals = append(in.layer.refusals, rule{at: d.position, outcome: outcome{status: status}, when: requestPath.test(re)})
	default:
		r.site.skip(d)
	}
	return nil
}
