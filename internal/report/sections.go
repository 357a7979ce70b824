package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// section is one question and its answer, as both the terminal and the page show it.
type section struct {
	Title    string
	Findings []finding
	Tables   []table
}

type finding struct {
	Text string
	// Tone is "good", "fair" or "bad" for an answer that decides whether to go ahead.
	Tone string
}

type table struct {
	Columns []column
	Rows    []row
}

type column struct {
	Name    string
	Numeric bool
	// Minor columns give way on a narrow screen.
	Minor bool
}

type row struct {
	Cells []string
	// Group colours the row's bar, and Share is its length in percent of the requests.
	Group string
	Share float64
}

const (
	shownBots = 15
	shownRows = 10
)

// newTable takes column names, where a leading ">" marks a column of numbers.
func newTable(names ...string) table {
	var t table
	for _, name := range names {
		name, numeric := strings.CutPrefix(name, ">")
		t.Columns = append(t.Columns, column{name, numeric, slices.Contains([]string{"%", "Category", "Peak/min", "Action", "First request"}, name)})
	}
	return t
}

func (t *table) add(cells ...string) { t.Rows = append(t.Rows, row{Cells: cells}) }

func (s *section) say(format string, args ...any) {
	s.Findings = append(s.Findings, finding{Text: fmt.Sprintf(format, args...)})
}

func (s *section) judge(tone, format string, args ...any) {
	s.Findings = append(s.Findings, finding{fmt.Sprintf(format, args...), tone})
}

// show adds the table, without its empty columns, unless it has no rows.
func (s *section) show(t table) {
	if len(t.Rows) == 0 {
		return
	}
	for i := range slices.Backward(t.Columns) {
		if !slices.ContainsFunc(t.Rows, func(r row) bool { return r.Cells[i] != "" }) {
			t.Columns = slices.Delete(t.Columns, i, i+1)
			for j := range t.Rows {
				t.Rows[j].Cells = slices.Delete(t.Rows[j].Cells, i, i+1)
			}
		}
	}
	t.Columns[0].Minor = false
	s.Tables = append(s.Tables, t)
}

func (r *Report) sections() []section {
	sections := []section{r.categorySection()}
	if r.AllBots.Requests > 0 {
		sections = append(sections, r.botSection(), r.conductSection(), r.wasteSection())
	}
	sections = append(sections, r.hammerSection())
	if r.Replay != nil {
		sections = append(sections, r.replaySection())
	} else if r.Recorded != nil {
		sections = append(sections, r.recordedSection())
	}
	return sections
}

func (r *Report) overview() string {
	return fmt.Sprintf("%s from %s, %s", count(r.Total.Requests, "request"), count(int64(len(r.Files)), "log"), period(r.From, r.To))
}

// shares writes a load as a part of the whole log's.
func (r *Report) shares(l Load) string {
	requests, bytes := percent(l.Requests, r.Total.Requests), percent(l.Bytes, r.Total.Bytes)
	if !r.Timed {
		return fmt.Sprintf("%s of requests and %s of bytes", requests, bytes)
	}
	return fmt.Sprintf("%s of requests, %s of bytes and %s of server time", requests, bytes, percent(l.Seconds, r.Total.Seconds))
}

var loadColumns = []string{">Requests", ">%", ">Bytes", ">%", ">Server time", ">%"}

func (r *Report) loadCells(l Load, approximate bool) []string {
	cells := []string{
		number(l.Requests, approximate), percent(l.Requests, r.Total.Requests),
		size(l.Bytes), percent(l.Bytes, r.Total.Bytes), "", "",
	}
	if r.Timed {
		cells[4], cells[5] = seconds(l.Seconds), percent(l.Seconds, r.Total.Seconds)
	}
	return cells
}

func (r *Report) loadRow(group string, l Load, approximate bool, names ...string) row {
	return row{append(names, r.loadCells(l, approximate)...), group, share(l.Requests, r.Total.Requests)}
}

func (r *Report) categorySection() section {
	s := section{Title: "Traffic by category"}
	s.say("Bots account for %s.", r.shares(r.AllBots))
	s.say("Any client that looks like a browser counts as a person.")
	t := newTable(append([]string{"Category"}, loadColumns...)...)
	t.Rows = append(t.Rows, r.loadRow(people, r.People, false, people))
	for _, c := range r.Categories {
		t.Rows = append(t.Rows, r.loadRow(string(c.Category), c.Load, false, string(c.Category)))
	}
	s.show(t)
	return s
}

func (r *Report) botSection() section {
	s := section{Title: "Top bots"}
	if len(r.Bots) == 0 {
		s.say("No name stands out among the many that were used.")
	} else if len(r.Bots) > shownBots {
		s.say("The %d busiest; --json lists the others.", shownBots)
	}
	t := newTable(slices.Concat([]string{"Bot", "Category"}, loadColumns, []string{">Peak/min"})...)
	for _, bot := range firstOf(r.Bots, shownBots) {
		line := r.loadRow(string(bot.Category), bot.Load, bot.Approximate, bot.Name, string(bot.Category))
		line.Cells = append(line.Cells, number(bot.PeakPerMinute, false))
		t.Rows = append(t.Rows, line)
	}
	s.show(t)
	return s
}

func (b Bot) tooFast() int64 { return b.Actions["throttle"] + b.Actions["hold"] }

func (b Bot) offences() int64 {
	return b.Actions["disallow"] + b.tooFast() + b.Actions["closed"] + b.Identities[impostor]
}

func (r *Report) conductSection() section {
	s := section{Title: "Who breaks the rules"}
	offenders := slices.DeleteFunc(slices.Clone(r.Bots), func(b Bot) bool { return b.offences() == 0 })
	slices.SortStableFunc(offenders, func(a, b Bot) int { return cmp.Compare(b.offences(), a.offences()) })
	judged := slices.ContainsFunc(r.Bots, func(b Bot) bool { return len(b.Actions) > 0 })
	checked := slices.ContainsFunc(r.Bots, func(b Bot) bool { return b.Identities[verified]+b.Identities[impostor] > 0 })
	switch {
	case r.Replay != nil && !judged:
		s.say("The given config has no crawl rules for these requests.")
	case r.Replay != nil:
		s.say("Judged by the given config. A crawler cannot have obeyed a rule that was not yet published.")
	case judged:
		s.say("As the robots handler recorded it.")
	default:
		s.say("This log records no decisions on bots, so it cannot tell who breaks robots.txt or outruns the delay. Add --config to judge it by a policy.")
	}
	switch {
	case !checked:
		s.say("No bot's address was confirmed or disproved, so impostors cannot be told from the bots they name.")
	case len(r.Impostors) == 0:
		s.say("No impostor was found.")
	}
	if judged && len(offenders) == 0 {
		s.judge("good", "No bot broke a rule.")
	}

	t := newTable("Bot", ">Requests", ">Disallowed", ">Too fast", ">Out of hours", ">Impostor", ">Read robots.txt")
	cell := func(known bool, n int64, approximate bool) string {
		if !known {
			return ""
		}
		return number(n, approximate)
	}
	closed := slices.ContainsFunc(offenders, func(b Bot) bool { return b.Actions["closed"] > 0 })
	for _, b := range firstOf(offenders, shownBots) {
		t.add(b.Name, number(b.Requests, b.Approximate),
			cell(judged, b.Actions["disallow"], b.Approximate), cell(judged, b.tooFast(), b.Approximate),
			cell(closed, b.Actions["closed"], b.Approximate), cell(checked, b.Identities[impostor], b.Approximate),
			number(b.RobotsTxt, b.Approximate))
	}
	s.show(t)

	t = newTable("Impostor", "Claims to be", ">Requests", "First request")
	for _, hit := range firstOf(r.Impostors, shownRows) {
		t.add(hit.Client, hit.Bot, number(hit.Requests, hit.Approximate), hit.Example)
	}
	s.show(t)
	return s
}

func (r *Report) wasteSection() section {
	s := section{Title: "Where the crawling goes"}
	if len(r.Paths) == 0 {
		s.say("No path stands out in what crawlers asked for.")
	} else {
		s.say("Crawlers' requests, as shares of all traffic. A * is a number, date or hash and all below it.")
	}
	for i, rows := range [][]Waste{r.Paths, r.Parameters} {
		t := newTable(append([]string{[]string{"Path", "Query parameter"}[i]}, loadColumns...)...)
		for _, waste := range firstOf(rows, shownRows) {
			t.Rows = append(t.Rows, r.loadRow("", waste.Load, waste.Approximate, waste.Name))
		}
		s.show(t)
	}
	return s
}

func (r *Report) hammerSection() section {
	s := section{Title: "Browser-like clients that hammer"}
	if len(r.Hammering) == 0 {
		s.say("None asked for one page or form unusually often.")
		return s
	}
	s.say("A real browser also loads resources: styles, scripts and images.")
	t := newTable("Client", "Page or form", ">Requests", ">Peak/min", ">Resources")
	for _, h := range firstOf(r.Hammering, shownRows) {
		target, loads := cmp.Or(h.Path, "(many pages)"), "no"
		if h.Posts {
			target = "POST " + target
		}
		if h.LoadsResources {
			loads = "yes"
		}
		t.add(h.Client, target, number(h.Requests, h.Approximate), number(h.PeakPerMinute, false), loads)
	}
	s.show(t)
	return s
}

func (r *Report) recordedSection() section {
	s, o := section{Title: "What the policy did"}, r.Recorded
	verb := "was"
	if o.Observed > 0 {
		s.Title, verb = "What the policy would have done", "would have been"
		s.say("It marked %s for refusal: %s. Observe mode let %s of them through.",
			count(o.Refused.Requests, "request"), r.shares(o.Refused), number(o.Observed, false))
	} else {
		s.say("It refused %s, %s of all.", count(o.Refused.Requests, "request"), percent(o.Refused.Requests, r.Total.Requests))
	}
	s.showOutcome(o, verb)
	return s
}

func (r *Report) replaySection() section {
	s, p := section{Title: "What this config would have done"}, r.Replay
	s.say("It would have refused %s, and so saved %s.", count(p.Refused.Requests, "request"), r.shares(p.Refused))
	if p.Compared > 0 && p.Changed == 0 {
		s.say("Its decisions equal the recorded ones for all %s.", count(p.Compared, "request"))
	} else if p.Compared > 0 {
		s.say("Its decisions differ from the recorded ones for %s of %s.", number(p.Changed, false), count(p.Compared, "request"))
	}
	s.showOutcome(&p.Outcome, "would have been")
	t := newTable("Recorded", "Replayed", ">Requests")
	for _, change := range firstOf(p.Changes, shownRows) {
		t.add(change.Recorded, change.Replayed, number(change.Requests, false))
	}
	s.show(t)
	return s
}

func (s *section) showOutcome(o *Outcome, verb string) {
	var hammering int64
	for _, hit := range o.People {
		if hit.Hammering {
			hammering += hit.Requests
		}
	}
	// subject writes "3 requests from people would have been".
	subject := func(n int64, whose string) string {
		if n != 1 && verb == "was" {
			return count(n, "request") + " from " + whose + " were"
		}
		return count(n, "request") + " from " + whose + " " + verb
	}
	switch {
	case o.PeopleRefused == 0:
		s.judge("good", "No person %s refused.", verb)
	case o.PeopleRefused == hammering:
		s.judge("fair", "%s refused, all sent by clients that hammer.", subject(o.PeopleRefused, "apparent people"))
	case hammering > 0:
		s.judge("bad", "%s refused. Clients that hammer sent %s of them.", subject(o.PeopleRefused, "people"), number(hammering, false))
	default:
		s.judge("bad", "%s refused.", subject(o.PeopleRefused, "people"))
	}
	if o.SearchRefused == 0 {
		s.judge("good", "No search engine %s refused.", verb)
	} else {
		s.judge("bad", "%s refused. Pages that stay refused leave the index.", subject(o.SearchRefused, "search engines"))
	}
	if o.SearchHeld > 0 {
		s.say("%s delayed, and then served.", subject(o.SearchHeld, "search engines"))
	}

	for _, list := range []struct {
		who  string
		hits []Hit
	}{{"", o.Rules}, {"Person", o.People}, {"Search engine", o.Search}} {
		t := newTable(list.who, "Action", "Rule", ">Requests", "First request")
		for _, hit := range firstOf(list.hits, shownRows) {
			who := hit.Bot + hit.Client
			if hit.Hammering {
				who += " (hammers)"
			}
			t.add(who, hit.Action, hit.Rule, number(hit.Requests, hit.Approximate), hit.Example)
		}
		s.show(t)
	}
}
