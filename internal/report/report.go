// Package report turns a stream of logged requests into an account of a site's
// bots: what they cost, which rules they break, what a policy would have done,
// and a policy that suits them. Memory is bounded whatever the log holds.
//
// All text in a Report is printable: what a client sent is escaped and clipped.
package report

import (
	"net/netip"
	"time"

	"github.com/caddyrobots/caddy-robots/internal/accesslog"
	"github.com/caddyrobots/caddy-robots/internal/catalog"
)

// Report is the result, in the form that --json prints.
type Report struct {
	From  time.Time           `json:"from"`
	To    time.Time           `json:"to"`
	Files []accesslog.Summary `json:"files"`
	// Timed reports that the log holds durations; without them all Seconds are 0.
	Timed bool `json:"timed"`

	Total      Load           `json:"total"`
	People     Load           `json:"people"`
	AllBots    Load           `json:"all_bots"`
	Categories []CategoryLoad `json:"categories"`
	Bots       []Bot          `json:"bots"`

	Impostors  []Hit    `json:"impostors"`
	Paths      []Waste  `json:"paths"`
	Parameters []Waste  `json:"parameters"`
	Hammering  []Hammer `json:"hammering"`

	// Recorded is what the handler decided at the time, if the log says.
	Recorded *Outcome `json:"recorded,omitempty"`
	// Replay is what the given config decides on the same requests.
	Replay *Replay `json:"replay,omitempty"`

	Timeline Timeline `json:"timeline"`
	// Notes say what this log cannot tell, and what was assumed.
	Notes []string `json:"notes"`
	// Suggestion is a robots block for a Caddyfile.
	Suggestion string `json:"suggestion"`
}

// Load is what some requests cost.
type Load struct {
	Requests int64   `json:"requests"`
	Bytes    int64   `json:"bytes"`
	Seconds  float64 `json:"seconds"`
}

func (l *Load) add(other Load) {
	l.Requests += other.Requests
	l.Bytes += other.Bytes
	l.Seconds += other.Seconds
}

// CategoryLoad is the cost of one category of bots.
type CategoryLoad struct {
	Category catalog.Category `json:"category"`
	Load
}

// Bot is the traffic that claimed one name, impostors included.
type Bot struct {
	Name     string           `json:"name"`
	Category catalog.Category `json:"category"`
	Listed   bool             `json:"listed"`
	Load
	// Approximate marks counts that are lower bounds, here and in other rows.
	Approximate   bool  `json:"approximate,omitempty"`
	PeakPerMinute int64 `json:"peak_per_minute"`
	RobotsTxt     int64 `json:"robots_txt_requests"`
	// Identities counts only recorded or checked ones.
	Identities map[string]int64 `json:"identities,omitempty"`
	// Actions are the replay's if there is one, and otherwise the recorded ones.
	Actions map[string]int64 `json:"actions,omitempty"`

	entry        *catalog.Bot
	trapRequests int64
}

// Waste is the crawling of one path or one query parameter.
type Waste struct {
	Name string `json:"name"`
	Load
	Approximate bool `json:"approximate,omitempty"`
}

// Hammer is a browser-like client that asks for one page or form again and again.
type Hammer struct {
	Client string `json:"client"`
	// Path is empty for a client that races through many pages.
	Path           string `json:"path"`
	Posts          bool   `json:"posts"`
	Requests       int64  `json:"requests"`
	Approximate    bool   `json:"approximate,omitempty"`
	PeakPerMinute  int64  `json:"peak_per_minute"`
	LoadsResources bool   `json:"loads_resources"`
	UserAgent      string `json:"user_agent"`

	address netip.Addr
}

// Outcome sums up a run of decisions.
type Outcome struct {
	// Actions counts bots' requests and refused people's.
	Actions map[string]int64 `json:"actions"`
	// Observed is how many refusals were only recorded.
	Observed int64 `json:"observed"`
	Refused  Load  `json:"refused"`
	Rules    []Hit `json:"rules"`

	PeopleRefused int64 `json:"people_refused"`
	People        []Hit `json:"people"`
	// Impostors do not count as search engines.
	SearchRefused int64 `json:"search_refused"`
	SearchHeld    int64 `json:"search_held"`
	Search        []Hit `json:"search"`
}

// Hit counts the requests that have its non-empty fields in common, except for
// Example, which is the first one's URI.
type Hit struct {
	Bot         string `json:"bot,omitempty"`
	Client      string `json:"client,omitempty"`
	Action      string `json:"action,omitempty"`
	Rule        string `json:"rule,omitempty"`
	Requests    int64  `json:"requests"`
	Approximate bool   `json:"approximate,omitempty"`
	Example     string `json:"example"`
	// Hammering marks a client that Report.Hammering lists, and that loads no resources.
	Hammering bool `json:"hammering,omitempty"`
}

// Replay is the outcome of trying a config on the log.
type Replay struct {
	Outcome
	// Uncovered requests were for a host without a robots handler.
	Uncovered int64 `json:"uncovered"`
	// Compared requests have both a recorded and a replayed decision, and Changes
	// lists those that differ.
	Compared int64    `json:"compared"`
	Changed  int64    `json:"changed"`
	Changes  []Change `json:"changes"`
}

// Change counts the requests whose replayed action is not the recorded one.
type Change struct {
	Recorded string `json:"recorded"`
	Replayed string `json:"replayed"`
	Requests int64  `json:"requests"`
}

// Timeline counts requests by time on the clock of Zone. Its maps are keyed by
// category, and by "people".
type Timeline struct {
	Zone        string               `json:"zone"`
	StepSeconds int64                `json:"step_seconds"`
	Steps       []Step               `json:"steps"`
	Hours       [24]map[string]int64 `json:"hours"`
}

// Step is one stretch of the timeline.
type Step struct {
	Start    time.Time        `json:"start"`
	Requests map[string]int64 `json:"requests"`
}
