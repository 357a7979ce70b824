package report

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/caddyrobots/caddy-robots/internal/accesslog"
	"github.com/caddyrobots/caddy-robots/internal/addrs"
	"github.com/caddyrobots/caddy-robots/internal/catalog"
	"github.com/caddyrobots/caddy-robots/internal/pathmatch"
)

// Options say how to read the traffic.
type Options struct {
	Catalog *catalog.Catalog
	// Zone is the clock of the timeline.
	Zone *time.Location
	// Decide, if set, replays each request against a policy.
	Decide Decider
	// Verify, if set, checks the addresses of bots.
	Verify Verifier
	// Notes are added to the report's own.
	Notes []string
}

// Decider returns a policy's decision on a request, given the client's identity
// where that is known. It returns false if no policy covers the request's host.
// It is called once per request, in time order.
type Decider func(e *accesslog.Entry, identity string) (Decision, bool)

// Decision is what the handler does with a request, in the access log's words.
// Action is empty for a person who is let through.
type Decision struct {
	Agent        catalog.Agent
	Action, Rule string
}

const (
	verified = "verified"
	impostor = "impostor"
	unknown  = "unknown"
	claimed  = "claimed"
)

var identities = [...]string{verified, impostor, unknown, claimed}

// Analyzer gathers a Report from requests in time order.
type Analyzer struct {
	options Options

	from, to time.Time
	groups   [groupCount]Load
	timed    int64
	late     int64
	rewinds  int64
	previous time.Time
	// unchecked requests claim a verifiable bot, with no evidence either way.
	unchecked int64
	// hidden requests come from a proxy's address or from none.
	hidden int64

	listed    map[listedBot]*botTally
	unlisted  *sketch[botTally]
	impostors hits
	checks    *checks
	crawling  *crawling
	clients   *clients
	timeline  *timeline
	recorded  *outcome
	replay    *replay

	key []byte // scratch
}

type listedBot struct {
	entry    *catalog.Bot
	category catalog.Category
}

type botTally struct {
	agent              catalog.Agent
	load               Load
	pace               pace
	robotsTxt, traps   int64
	identities         [len(identities)]int64
	recorded, replayed actionCounts
}

// pace finds the busiest minute of the clock.
type pace struct{ minute, count, peak int64 }

func (p *pace) add(r *request) {
	if r.Late {
		return
	}
	if r.minute != p.minute {
		p.minute, p.count = r.minute, 0
	}
	p.count++
	p.peak = max(p.peak, p.count)
}

// request is an entry with what the tallies share.
type request struct {
	*accesslog.Entry
	agent       catalog.Agent
	identity    string
	path, query string
	resource    bool
	load        Load
	minute      int64
	// client is the address that a limit counts: for IPv6, the /64.
	client netip.Addr
	// exposed reports that the address is the client's own.
	exposed bool
}

// New returns an empty Analyzer.
func New(options Options) *Analyzer {
	return &Analyzer{
		options:   options,
		listed:    map[listedBot]*botTally{},
		unlisted:  newSketch[botTally](1024),
		impostors: newHits(),
		checks:    &checks{verify: options.Verify, known: map[claim]string{}},
		crawling:  newCrawling(),
		clients:   newClients(),
		timeline:  newTimeline(options.Zone),
		recorded:  newOutcome(),
		replay:    &replay{outcome: newOutcome()},
	}
}

// Add takes the next requests.
func (a *Analyzer) Add(batch []*accesslog.Entry) {
	if a.options.Verify != nil {
		a.checks.run(batch, a.identify)
	}
	var r request
	for _, e := range batch {
		r = request{
			Entry:   e,
			agent:   a.identify(e),
			load:    Load{Requests: 1, Bytes: e.Bytes, Seconds: e.Duration.Seconds()},
			minute:  e.Time.Unix() / 60,
			client:  addrs.Client(e.Client),
			exposed: exposed(e),
		}
		r.path, r.query = splitTarget(e.URI)
		r.resource = pathmatch.IsResource(r.path)
		a.add(&r)
	}
}

func exposed(e *accesslog.Entry) bool { return !e.Forwarded && addrs.IsPublic(e.Client) }

// splitTarget returns the path and query of a request target, which may be a whole URL.
func splitTarget(target string) (path, query string) {
	path, query, _ = strings.Cut(target, "?")
	if !strings.HasPrefix(path, "/") {
		if _, rest, absolute := strings.Cut(path, "://"); absolute {
			_, rest, _ = strings.Cut(rest, "/")
			path = "/" + rest
		}
	}
	return path, query
}

// identify prefers the handler's record, which knew the bots of its own config.
func (a *Analyzer) identify(e *accesslog.Entry) catalog.Agent {
	if rec := e.Recorded; rec != nil && rec.Bot != "" && slices.Contains(categories, catalog.Category(rec.Category)) {
		return catalog.Agent{Bot: a.options.Catalog.Lookup(rec.Bot), Name: rec.Bot, Category: catalog.Category(rec.Category)}
	}
	agent := a.options.Catalog.Identify(e.UserAgent)
	if e.Authorized {
		return agent.LoggedIn()
	}
	return agent
}

func (a *Analyzer) add(r *request) {
	a.noteTime(r)
	if !r.exposed {
		a.hidden++
	}
	if r.Recorded != nil {
		r.identity = r.Recorded.Identity
	}
	if checked := a.checks.result(r); checked != "" && (checked != unknown || r.identity == "") {
		r.identity = checked
	}
	// Without evidence the replay takes a bot at its word: the question is what
	// the policy does to the real one.
	believed := r.identity
	if believed == "" && r.agent.Bot != nil && r.agent.Bot.Verifiable() {
		a.unchecked++
		if r.exposed {
			believed = verified
		}
	}

	recorded, replayed := noAction, noAction
	if r.Recorded != nil {
		recorded = actionOf(r.Recorded.Action)
		a.recorded.add(r, recorded, r.Recorded.Rule)
		if r.Recorded.Observed && recorded.refuses() {
			a.recorded.sums.Observed++
		}
	}
	if a.options.Decide != nil {
		if decision, covered := a.options.Decide(r.Entry, believed); covered {
			if !decision.Agent.IsPerson() {
				r.agent = decision.Agent
			}
			replayed = actionOf(decision.Action)
			a.replay.add(r, replayed, decision.Rule)
			a.replay.transitions[recorded][replayed]++
		} else {
			a.replay.uncovered++
		}
	}

	group := groupOf(r.agent)
	a.groups[group].add(r.load)
	a.timeline.add(r.Time, group)
	a.clients.add(r)
	if !r.agent.IsPerson() {
		a.addBot(r, recorded, replayed)
	}
}

func (a *Analyzer) noteTime(r *request) {
	if a.from.IsZero() || r.Time.Before(a.from) {
		a.from = r.Time
	}
	if r.Time.After(a.to) {
		a.to = r.Time
	}
	if r.Timed {
		a.timed++
	}
	if r.Late {
		a.late++
		return
	}
	if r.Time.Before(a.previous) {
		a.rewinds++
	}
	a.previous = r.Time
}

func (a *Analyzer) addBot(r *request, recorded, replayed action) {
	bot := a.tallyOf(r.agent)
	bot.load.add(r.load)
	bot.recorded[recorded]++
	bot.replayed[replayed]++
	if i := slices.Index(identities[:], r.identity); i >= 0 {
		bot.identities[i]++
	}
	if r.identity == impostor {
		a.impostors.add(r, r.agent.Name, r.Client, noAction, "")
	}
	if r.path == "/robots.txt" {
		bot.robotsTxt++
		return
	}
	if !r.resource && r.identity != impostor {
		bot.pace.add(r)
	}
	if r.agent.Category.Crawls() && a.crawling.add(r) {
		bot.traps++
	}
}

func (a *Analyzer) tallyOf(agent catalog.Agent) *botTally {
	if agent.Bot != nil {
		key := listedBot{agent.Bot, agent.Category}
		if a.listed[key] == nil {
			a.listed[key] = &botTally{agent: catalog.Agent{Bot: agent.Bot, Name: agent.Bot.Token, Category: agent.Category}}
		}
		return a.listed[key]
	}
	a.key = appendClipped(append(append(a.key[:0], agent.Category...), ' '), agent.Name)
	entry := a.unlisted.add(a.key)
	if entry.count == 1 {
		entry.value.agent = catalog.Agent{Name: entry.key[len(agent.Category)+1:], Category: agent.Category}
	}
	return &entry.value
}

// Report sums up the requests added so far, which came from files.
func (a *Analyzer) Report(files []accesslog.Summary) *Report {
	r := &Report{
		From:       a.from.In(a.options.Zone),
		To:         a.to.In(a.options.Zone),
		Timed:      a.timed > 0,
		People:     a.groups[peopleGroup],
		Categories: []CategoryLoad{},
		Bots:       a.bots(),
		Paths:      wasteRows(a.crawling.paths),
		Parameters: wasteRows(a.crawling.parameters),
		Hammering:  a.clients.hammering(1 + int64(a.to.Sub(a.from)/(24*time.Hour))),
		Impostors:  a.impostors.rows(nil),
		Timeline:   a.timeline.result(),
	}
	for _, file := range files {
		file.Name, file.Cause, file.Damage = printable(file.Name), printable(file.Cause), printable(file.Damage)
		r.Files = append(r.Files, file)
	}
	for i, category := range categories {
		if load := a.groups[i]; load.Requests > 0 {
			r.Categories = append(r.Categories, CategoryLoad{category, load})
			r.AllBots.add(load)
		}
	}
	slices.SortStableFunc(r.Categories, func(a, b CategoryLoad) int { return cmp.Compare(b.Requests, a.Requests) })
	r.Total = r.People
	r.Total.add(r.AllBots)

	if a.recorded.any() {
		recorded := a.recorded.result(r.Hammering)
		r.Recorded = &recorded
	}
	if a.options.Decide != nil {
		r.Replay = a.replay.result(r.Hammering, r.Recorded != nil)
	}
	r.Notes = a.notes(r)
	r.Suggestion = a.suggest(r)
	return r
}

func (a *Analyzer) bots() []Bot {
	bots := []Bot{}
	add := func(t *botTally, approximate bool) {
		bot := Bot{
			Name: printable(t.agent.Name), Category: t.agent.Category, Listed: t.agent.Bot != nil,
			Load: t.load, Approximate: approximate, PeakPerMinute: t.pace.peak, RobotsTxt: t.robotsTxt,
			Identities: nonZero(identities[:], t.identities[:]), Actions: t.recorded.named(),
			entry: t.agent.Bot, trapRequests: t.traps,
		}
		if a.options.Decide != nil {
			bot.Actions = t.replayed.named()
		}
		bots = append(bots, bot)
	}
	for _, tally := range a.listed {
		add(tally, false)
	}
	for _, entry := range a.unlisted.notable() {
		add(&entry.value, entry.missed > 0)
	}
	slices.SortFunc(bots, func(a, b Bot) int {
		return cmp.Or(cmp.Compare(b.Requests, a.Requests), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Category, b.Category))
	})
	return bots
}

// nonZero names the counts that are not zero.
func nonZero(names []string, counts []int64) map[string]int64 {
	named := map[string]int64{}
	for i, name := range names {
		if counts[i] > 0 {
			named[name] = counts[i]
		}
	}
	return named
}
