package report

import (
	"slices"
	"time"

	"github.com/caddyrobots/caddy-robots/internal/catalog"
)

// Requests fall into groups: a category, by its place in categories, or people.
const (
	peopleGroup = 14
	groupCount  = peopleGroup + 1
	people      = "people"
)

var (
	categories = catalog.Categories()
	groupNames = func() (names [groupCount]string) {
		names[peopleGroup] = people
		for i, category := range categories {
			names[i] = string(category)
		}
		return names
	}()
)

func groupOf(agent catalog.Agent) int {
	if agent.IsPerson() {
		return peopleGroup
	}
	return slices.Index(categories, agent.Category)
}

const (
	maxSteps = 120
	minute   = 60
	hour     = 60 * minute
	day      = 24 * hour
)

// timeline counts requests in steps that widen as the log grows longer. Its
// times are seconds on the zone's wall clock, so that a step of a day is a date.
type timeline struct {
	zone        *time.Location
	step        int64
	first, last int64
	steps       map[int64]*[groupCount]int64
	hours       [24][groupCount]int64
}

func newTimeline(zone *time.Location) *timeline {
	return &timeline{zone: zone, step: minute, steps: map[int64]*[groupCount]int64{}}
}

func (t *timeline) add(at time.Time, group int) {
	_, offset := at.In(t.zone).Zone()
	clock := at.Unix() + int64(offset)
	if len(t.steps) == 0 {
		t.first, t.last = clock, clock
	}
	t.first, t.last = min(t.first, clock), max(t.last, clock)
	for t.last/t.step-t.first/t.step >= maxSteps {
		t.widen()
	}
	t.at(clock)[group]++
	t.hours[clock%day/hour][group]++
}

func (t *timeline) at(clock int64) *[groupCount]int64 {
	counts := t.steps[clock/t.step]
	if counts == nil {
		counts = new([groupCount]int64)
		t.steps[clock/t.step] = counts
	}
	return counts
}

// widen moves to the next step, which is a multiple of the present one.
func (t *timeline) widen() {
	narrow, width := t.steps, t.step
	t.steps, t.step = map[int64]*[groupCount]int64{}, 2*width
	for _, step := range []int64{5 * minute, 15 * minute, 30 * minute, hour, 3 * hour, 6 * hour, 12 * hour, day, 7 * day} {
		if step > width {
			t.step = step
			break
		}
	}
	for index, counts := range narrow {
		wide := t.at(index * width)
		for group, count := range counts {
			wide[group] += count
		}
	}
}

func (t *timeline) result() Timeline {
	result := Timeline{StepSeconds: t.step}
	for index := t.first / t.step; index <= t.last/t.step; index++ {
		clock := time.Unix(index*t.step, 0).UTC()
		start := time.Date(clock.Year(), clock.Month(), clock.Day(), clock.Hour(), clock.Minute(), 0, 0, t.zone)
		result.Steps = append(result.Steps, Step{start, nonZero(groupNames[:], t.at(index * t.step)[:])})
		result.Zone, _ = start.Zone()
	}
	for h := range t.hours {
		result.Hours[h] = nonZero(groupNames[:], t.hours[h][:])
	}
	return result
}
