package report

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/caddyrobots/caddy-robots/internal/accesslog"
)

// notes says what the reader must know to trust the figures.
func (a *Analyzer) notes(r *Report) []string {
	notes := append(fileNotes(r.Files), a.options.Notes...)
	note := func(applies bool, format string, args ...any) {
		if applies {
			notes = append(notes, fmt.Sprintf(format, args...))
		}
	}
	anyFile := func(test func(accesslog.Summary) bool) bool { return slices.ContainsFunc(r.Files, test) }
	replayed := r.Replay != nil

	note(a.timed == 0, "This log holds no durations, so server time is not known.")
	note(a.timed > 0 && a.timed < r.Total.Requests, "Server time covers only the %s with a duration.", count(a.timed, "request"))
	for _, unit := range []string{"milliseconds", "nanoseconds"} {
		note(anyFile(func(f accesslog.Summary) bool { return f.DurationUnit == unit }),
			"Durations without a unit were read as %s, judging by their size.", unit)
	}
	note(anyFile(func(f accesslog.Summary) bool { return f.Zoneless }), "Times without a zone were read as UTC.")
	note(replayed && anyFile(func(f accesslog.Summary) bool { return f.WholeSeconds }),
		"The log's times are whole seconds, so the replay of rates is approximate.")
	note(a.rewinds > 0, "The input goes back in time (%s), so rates are unreliable and no client limit is suggested. "+
		"Name the files instead of joining them: they are then merged in order.", count(a.rewinds, "time"))
	note(a.rewinds == 0 && a.late > 0, "%s stood too far from their place in time, and were taken where they stood.", count(a.late, "request"))

	note(a.unchecked > 0 && !replayed, "Nothing in the log confirms the bot's name in %s. Add --verify to check their addresses.",
		count(a.unchecked, "request"))
	note(a.unchecked > 0 && replayed, "Nothing in the log confirms the bot's name in %s. The replay takes those from public "+
		"addresses for genuine. Add --verify to check them.", count(a.unchecked, "request"))
	note(a.options.Verify != nil, "Addresses were checked against today's DNS and address lists, which an old log may predate.")
	note(a.checks.full(), "Only the first %s were checked; the rest count as unknown.", count(maxChecks, "claim"))
	note(2*a.hidden > r.Total.Requests, "%s of requests come from a private address, a proxy or no address. "+
		"These clients cannot be told apart or verified. Behind a proxy, set trusted_proxies so that the log holds the visitor's address.",
		percent(a.hidden, r.Total.Requests))
	if replayed {
		note(r.Replay.Uncovered > 0, "No robots handler in the config covers %s.", count(r.Replay.Uncovered, "request"))
	}
	note(r.showsLowerBounds(), "A count marked ≥ is a lower bound, since only the busiest paths, clients and unlisted names are kept in memory.")
	return notes
}

func (r *Report) showsLowerBounds() bool {
	for _, s := range r.sections() {
		for _, t := range s.Tables {
			for _, row := range t.Rows {
				if slices.ContainsFunc(row.Cells, func(cell string) bool { return strings.HasPrefix(cell, atLeast) }) {
					return true
				}
			}
		}
	}
	return false
}

// maxFileNotes keeps a year of damaged logs from burying the other notes.
const maxFileNotes = 10

func fileNotes(files []accesslog.Summary) []string {
	notes := []string{}
	var skipped int64
	for _, file := range files {
		name := filepath.Base(file.Name) // the page may be shared
		skipped += file.Skipped
		if file.Unreadable > 0 {
			notes = append(notes, fmt.Sprintf("%s: %s could not be read. The first is line %d: %s.",
				name, count(file.Unreadable, "line"), file.FirstUnreadable, file.Cause))
		}
		if file.Damage != "" {
			notes = append(notes, fmt.Sprintf("%s is damaged, and was read only up to the damage: %s.", name, file.Damage))
		}
		if file.Requests == 0 {
			notes = append(notes, name+" holds no request.")
		}
	}
	if more := len(notes) - maxFileNotes; more > 0 {
		notes = append(notes[:maxFileNotes], fmt.Sprintf("%s about files: see --json.", count(int64(more), "more note")))
	}
	if skipped > 0 {
		notes = append(notes, fmt.Sprintf("Skipped %s with no HTTP request: other log messages, or connections that sent none.", count(skipped, "line")))
	}
	return notes
}
