package report

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/caddyrobots/caddy-robots/internal/catalog"
)

// action is an index into actionNames.
type action int

var actionNames = [...]string{
	"none", "allow", "exempt", "serve", "other", "hold",
	"disallow", "impostor", "throttle", "closed", "limit", "deny", "protect", "too_early",
}

const (
	noAction    action = 0
	otherAction action = 4 // one that this version does not know
	holdAction  action = 5 // all after it are refusals
)

func actionOf(name string) action {
	if name == "" {
		return noAction
	}
	if i := slices.Index(actionNames[:], name); i >= 0 {
		return action(i)
	}
	return otherAction
}

func (a action) refuses() bool { return a > holdAction }

type actionCounts [len(actionNames)]int64

func (c *actionCounts) named() map[string]int64 { return nonZero(actionNames[1:], c[1:]) }

// outcome gathers an Outcome.
type outcome struct {
	sums                  Outcome
	actions               actionCounts
	rules, people, search hits
}

func newOutcome() *outcome { return &outcome{rules: newHits(), people: newHits(), search: newHits()} }

func (o *outcome) any() bool { return o.actions != actionCounts{} }

func (o *outcome) add(r *request, act action, rule string) {
	o.actions[act]++
	if act != holdAction && !act.refuses() {
		return
	}
	o.rules.add(r, "", netip.Addr{}, act, rule)
	if act.refuses() {
		o.sums.Refused.add(r.load)
	}
	switch {
	case r.agent.IsPerson():
		o.sums.PeopleRefused++
		o.people.add(r, "", r.client, act, rule)
	case r.agent.Category == catalog.Search && r.identity != impostor:
		if act == holdAction {
			o.sums.SearchHeld++
		} else {
			o.sums.SearchRefused++
		}
		o.search.add(r, r.agent.Name, netip.Addr{}, act, rule)
	}
}

func (o *outcome) result(hammering []Hammer) Outcome {
	result := o.sums
	result.Actions = o.actions.named()
	result.Rules, result.People, result.Search = o.rules.rows(nil), o.people.rows(hammering), o.search.rows(nil)
	return result
}

// replay gathers a Replay.
type replay struct {
	*outcome
	uncovered int64
	// transitions counts requests by recorded, then by replayed action.
	transitions [len(actionNames)]actionCounts
}

func (p *replay) result(hammering []Hammer, compare bool) *Replay {
	result := &Replay{Outcome: p.outcome.result(hammering), Uncovered: p.uncovered, Changes: []Change{}}
	if !compare {
		return result
	}
	for recorded, counts := range p.transitions {
		for replayed, n := range counts {
			result.Compared += n
			if n > 0 && recorded != replayed {
				result.Changed += n
				result.Changes = append(result.Changes, Change{actionNames[recorded], actionNames[replayed], n})
			}
		}
	}
	slices.SortStableFunc(result.Changes, func(a, b Change) int { return cmp.Compare(b.Requests, a.Requests) })
	return result
}

// maxRows is the length of the Report's top lists.
const maxRows = 25

// hits counts requests by who sent them and what met them.
type hits struct {
	*sketch[hit]
	key []byte // scratch
}

type hit struct {
	bot, rule, example string
	client             netip.Addr
	action             action
}

func newHits() hits { return hits{sketch: newSketch[hit](512)} }

func (h *hits) add(r *request, bot string, client netip.Addr, act action, rule string) {
	address := client.As16()
	h.key = append(append(h.key[:0], address[:]...), byte(act))
	h.key = appendClipped(append(appendClipped(h.key, bot), 0), rule)
	if entry := h.sketch.add(h.key); entry.count == 1 {
		entry.value = hit{clipped(bot), clipped(rule), clipped(r.URI), client, act}
	}
}

func (h *hits) rows(hammering []Hammer) []Hit {
	rows := []Hit{}
	for _, entry := range firstOf(h.ranked(), maxRows) {
		v := entry.value
		row := Hit{
			Bot: printable(v.bot), Rule: printable(v.rule), Example: printable(v.example),
			Requests: entry.count, Approximate: entry.missed > 0,
			Hammering: slices.ContainsFunc(hammering, func(h Hammer) bool { return h.address == v.client && !h.LoadsResources }),
		}
		if v.action != noAction {
			row.Action = actionNames[v.action]
		}
		if v.bot == "" {
			row.Client = clientName(v.client)
		} else if v.client.IsValid() {
			row.Client = v.client.String()
		}
		rows = append(rows, row)
	}
	return rows
}

// clientName writes the address that a limit counts.
func clientName(client netip.Addr) string {
	switch {
	case !client.IsValid():
		return ""
	case client.Is6() && !client.IsUnspecified():
		return netip.PrefixFrom(client, 64).String()
	}
	return client.String()
}
