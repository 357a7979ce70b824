// Package accesslog reads Caddy's JSON access logs and the combined logs of
// Apache and nginx, and merges any number of them into one stream in time
// order. Memory does not grow with the length of a log.
package accesslog

import (
	"errors"
	"net/netip"
	"time"
)

// Entry is one logged request. Its text is the client's own, unescaped: it is
// not safe to print as it is.
type Entry struct {
	// Time is when the request began, as far as the log tells.
	Time time.Time
	// Duration is how long the server took, if Timed.
	Duration time.Duration

	// Host may have a port, and is empty if the log does not name it.
	Host      string
	Method    string
	URI       string
	UserAgent string
	// FetchDest and Accept are the headers by which a browser says that it wants
	// a part of a page. They are empty if the answer was a page after all.
	FetchDest, Accept string
	// Client is invalid if the log holds a host name or nothing in its place.
	Client netip.Addr

	Status int
	Bytes  int64

	// Recorded is nil unless the robots handler wrote its fields.
	Recorded *Recorded

	Timed bool
	// Authorized reports that the request carried credentials.
	Authorized bool
	// Forwarded reports a forwarding header that was not believed, so Client
	// may be a proxy.
	Forwarded bool
	// Late reports that the entry comes after a newer one: it was further out
	// of place than the reorder window reaches.
	Late bool
}

// Recorded holds the robots_* fields of a Caddy log entry.
type Recorded struct {
	Bot, Category, Identity, Action, Rule string
	// Observed reports that the action was recorded and not applied.
	Observed bool
}

// textSize is about how much text the entry keeps alive.
func (e *Entry) textSize() int {
	size := len(e.Host) + len(e.Method) + len(e.URI) + len(e.UserAgent) + len(e.FetchDest) + len(e.Accept)
	if r := e.Recorded; r != nil {
		size += len(r.Bot) + len(r.Category) + len(r.Identity) + len(r.Action) + len(r.Rule)
	}
	return size
}

// Summary says what became of one file's lines.
type Summary struct {
	Name     string `json:"name"`
	Requests int64  `json:"requests"`
	// Skipped lines are well formed but tell of no HTTP request: Caddy's other
	// messages, and connections that sent nothing or noise.
	Skipped    int64 `json:"skipped"`
	Unreadable int64 `json:"unreadable"`
	// FirstUnreadable is a line number, and Cause what was wrong there.
	FirstUnreadable int64  `json:"first_unreadable_line,omitempty"`
	Cause           string `json:"first_unreadable_cause,omitempty"`
	// Damage is the error that ended reading early, as in a cut-off archive.
	Damage string `json:"damage,omitempty"`
	// DurationUnit is the unit inferred for durations that are whole numbers.
	DurationUnit string `json:"inferred_duration_unit,omitempty"`
	// WholeSeconds reports timestamps without fractions.
	WholeSeconds bool `json:"whole_seconds,omitempty"`
	// Zoneless reports timestamps without a zone, which are read as UTC.
	Zoneless bool `json:"zoneless,omitempty"`
}

var (
	errNoRequest   = errors.New("not a request")
	errFormat      = errors.New("not a known log format")
	errCutShort    = errors.New("the line is cut short")
	errNoUserAgent = errors.New("no User-Agent field, as in the common log format")
	errNoTime      = errors.New("no timestamp")
	errTooLong     = errors.New("the line is longer than 1 MiB")
)

// parseAddress reads an address with or without a port, in the form that the
// handler compares.
func parseAddress(text string) netip.Addr {
	address, err := netip.ParseAddr(text)
	if err != nil {
		withPort, _ := netip.ParseAddrPort(text)
		address = withPort.Addr()
	}
	return address.Unmap().WithZone("")
}
