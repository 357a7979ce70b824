package report

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/caddyrobots/caddy-robots/internal/catalog"
)

var (
	//go:embed page.html
	pageSource string
	//go:embed page.css
	pageStyle string
)

// otherBots stands in the charts for the categories without a colour of their own.
const otherBots = "other"

// chartGroups are stacked in this order, from the bottom.
var chartGroups = []string{
	people, string(catalog.Search), string(catalog.AISearch), string(catalog.AITraining),
	string(catalog.SEO), string(catalog.Crawler), otherBots,
}

func chartGroup(group string) string {
	if group == "" || slices.Contains(chartGroups, group) {
		return group
	}
	return otherBots
}

type page struct {
	*Report
	Style    template.CSS
	Overview string
	Figures  []figure
	// Verdicts repeat, at the top, whom the policy hits.
	Verdicts []finding
	Legend   []string
	Charts   []chart
	Sections []section
	Block    []blockLine
}

// figure is one of the headline numbers.
type figure struct {
	Label, Value, Part, Whole string
	Share                     float64
}

type chart struct {
	Title, Unit string
	// Top and Middle label the vertical axis.
	Top, Middle string
	Bars        []bar
	Ticks       []tick
}

type bar struct {
	Title    string
	Segments []segment
}

type segment struct {
	Group  string
	Height float64
}

type tick struct {
	Label string
	Left  float64
}

type blockLine struct {
	Text    string
	Comment bool
}

// WriteHTML writes the report as one page, which has no script and loads nothing.
func (r *Report) WriteHTML(w io.Writer) error {
	// Parsed here, so that a server that never reports pays nothing for it.
	layout, err := template.New("page").Funcs(template.FuncMap{
		"group":     chartGroup,
		"barLength": barLength,
		"short":     func(cell string) string { return shorten(cell, 2*cellWidth) },
		"css":       func(value float64) string { return fmt.Sprintf("%.2f%%", value) },
	}).Parse(pageSource)
	if err != nil {
		return err
	}
	p := page{
		Report: r, Style: template.CSS(pageStyle), Overview: r.overview(), Figures: r.figures(),
		Charts: []chart{r.timeChart(), r.hourChart()}, Sections: r.sections(),
	}
	if r.Replay != nil || r.Recorded != nil {
		p.Verdicts = slices.DeleteFunc(slices.Clone(p.Sections[len(p.Sections)-1].Findings), func(f finding) bool { return f.Tone == "" })
	}
	for _, group := range chartGroups {
		if group == people || slices.ContainsFunc(r.Categories, func(c CategoryLoad) bool { return chartGroup(string(c.Category)) == group }) {
			p.Legend = append(p.Legend, group)
		}
	}
	for line := range strings.Lines(r.Suggestion) {
		p.Block = append(p.Block, blockLine{line, strings.HasPrefix(strings.TrimSpace(line), "#")})
	}
	return layout.Execute(w, p)
}

// barLength scales a row's share to the largest in its table.
func barLength(t table, r row) float64 {
	var largest float64
	for _, other := range t.Rows {
		largest = max(largest, other.Share)
	}
	return share(r.Share, largest)
}

func (r *Report) figures() []figure {
	bots, all := r.AllBots, r.Total
	figures := []figure{
		{"of requests", percent(bots.Requests, all.Requests), humanize.Comma(bots.Requests), humanize.Comma(all.Requests), share(bots.Requests, all.Requests)},
		{"of bytes", percent(bots.Bytes, all.Bytes), size(bots.Bytes), size(all.Bytes), share(bots.Bytes, all.Bytes)},
	}
	if r.Timed {
		figures = append(figures, figure{"of server time", percent(bots.Seconds, all.Seconds), seconds(bots.Seconds), seconds(all.Seconds), share(bots.Seconds, all.Seconds)})
	}
	return figures
}

func (r *Report) timeChart() chart {
	t := r.Timeline
	tickLayout, barLayout := "2 Jan", "Mon 2 Jan 15:04"
	switch span := t.StepSeconds * int64(len(t.Steps)); {
	case t.StepSeconds > day:
		tickLayout, barLayout = "Jan 2006", "2 Jan 2006"
	case t.StepSeconds == day:
		barLayout = "Mon 2 Jan"
	case span <= day+hour:
		tickLayout = "15:04"
	case span < 4*day:
		tickLayout = "Mon 15:04"
	}
	labels, counts := make([]string, len(t.Steps)), make([]map[string]int64, len(t.Steps))
	for i, step := range t.Steps {
		labels[i], counts[i] = step.Start.Format(barLayout), step.Requests
	}
	c := newChart("Traffic over time", "requests per "+strings.TrimPrefix(stepName(t.StepSeconds), "1 "), labels, counts)

	// Ticks fall on round times: the first spacing that leaves room for a phone's labels.
	const mostTicks = 5
	every := int64(len(t.Steps)+mostTicks-1) / mostTicks
	for _, spacing := range []int64{minute, 5 * minute, 15 * minute, 30 * minute, hour, 3 * hour, 6 * hour, 12 * hour, day, 2 * day, 3 * day, 7 * day} {
		if spacing >= every*t.StepSeconds {
			every = spacing / t.StepSeconds
			break
		}
	}
	for i, step := range t.Steps {
		_, offset := step.Start.Zone()
		if left := share(int64(i), int64(len(t.Steps))); (step.Start.Unix()+int64(offset))/t.StepSeconds%every == 0 && left < 90 {
			c.Ticks = append(c.Ticks, tick{step.Start.Format(tickLayout), left})
		}
	}
	return c
}

func (r *Report) hourChart() chart {
	labels := make([]string, len(r.Timeline.Hours))
	for h := range labels {
		labels[h] = fmt.Sprintf("%02d:00", h)
	}
	c := newChart("Hour of day", "all days together, "+r.Timeline.Zone, labels, r.Timeline.Hours[:])
	for h := 0; h < len(labels); h += 6 {
		c.Ticks = append(c.Ticks, tick{labels[h], share(int64(h), int64(len(labels)))})
	}
	return c
}

func newChart(title, unit string, labels []string, counts []map[string]int64) chart {
	var tallest int64
	stacks := make([]map[string]int64, len(counts))
	for i, byGroup := range counts {
		var total int64
		stacks[i] = map[string]int64{}
		for group, n := range byGroup {
			stacks[i][chartGroup(group)] += n
			total += n
		}
		tallest = max(tallest, total)
	}
	top := roundUp(tallest)
	c := chart{Title: title, Unit: unit, Top: humanize.Comma(top), Middle: humanize.Comma(top / 2)}
	for i, stack := range stacks {
		b := bar{Title: labels[i]}
		for _, group := range chartGroups {
			if n := stack[group]; n > 0 {
				b.Title += "\n" + group + ": " + humanize.Comma(n)
				b.Segments = append(b.Segments, segment{group, share(n, top)})
			}
		}
		c.Bars = append(c.Bars, b)
	}
	return c
}

// roundUp returns a round, even number that is at least n.
func roundUp(n int64) int64 {
	for scale := int64(1); ; scale *= 10 {
		for _, lead := range []int64{2, 4, 6, 8, 10, 12, 16, 20, 24, 30, 40, 50} {
			if lead*scale >= n {
				return lead * scale
			}
		}
	}
}
