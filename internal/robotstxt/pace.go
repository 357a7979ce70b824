package robotstxt

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	day           = 24 * time.Hour
	minutesPerDay = 24 * 60
	// These limits keep the arithmetic on rates far from overflow.
	maxDuration = 366 * day
	maxRequests = 1_000_000_000
)

// ParseDelay reads seconds ("10", "0.5") or a duration ("10s", "1m30s", "2d").
func ParseDelay(text string) (time.Duration, error) {
	number, scale := strings.ToLower(text), time.Duration(1)
	if days, ok := strings.CutSuffix(number, "d"); ok {
		number, scale = days+"h", 24
	} else if strings.Trim(number, "0123456789.") == "" {
		number += "s"
	}
	delay, err := time.ParseDuration(number)
	if err != nil || delay < 0 || delay > maxDuration/scale {
		return 0, fmt.Errorf("%.40q is not a length of time up to a year: write seconds (10, 0.5) or a duration (10s, 2m)", text)
	}
	return delay * scale, nil
}

// FormatDelay writes a Crawl-delay value.
func FormatDelay(delay time.Duration) string {
	return strconv.FormatFloat(delay.Seconds(), 'f', -1, 64)
}

// Rate is a Request-rate: so many requests in a period, during a window.
type Rate struct {
	Requests int
	Period   time.Duration
	Window   Window
}

// ParseRate reads "10/1m", "10/m" or "1/5" (seconds), and an optional window.
func ParseRate(text string) (Rate, error) {
	count, rest, _ := strings.Cut(text, "/")
	count, words := strings.TrimSpace(count), strings.Fields(rest)
	if count == "" || strings.ContainsFunc(count, func(r rune) bool { return r < '0' || r > '9' }) || len(words) == 0 {
		return Rate{}, fmt.Errorf("%.40q is not a rate: write requests/period, such as 10/1m", text)
	}
	if words[0][0] >= 'A' {
		words[0] = "1" + words[0]
	}
	period, err := ParseDelay(words[0])
	if err != nil {
		return Rate{}, err
	}
	requests, err := strconv.Atoi(count)
	switch {
	case err != nil || requests > maxRequests:
		return Rate{}, fmt.Errorf("%.40q has more than %d requests: remove the limit instead", text, maxRequests)
	case requests == 0 || period < time.Millisecond:
		return Rate{}, fmt.Errorf("%.40q has a zero: a rate needs at least 1 request and a period of 1ms or more, such as 10/1m", text)
	}
	rate := Rate{Requests: requests, Period: period}
	if len(words) > 1 {
		rate.Window, err = ParseWindow(strings.Join(words[1:], " "))
	}
	return rate, err
}

// PerSecond is the average number of requests a second.
func (r Rate) PerSecond() float64 {
	return float64(r.Requests) / r.Period.Seconds()
}

// String writes the rate with a period of whole seconds, which is all that crawlers read.
func (r Rate) String() string {
	requests, period := int64(r.Requests), r.Period.Truncate(time.Millisecond)
	for step := period; period%time.Second != 0; period += step {
		requests += int64(r.Requests)
	}
	unit, name := time.Second, "s"
	if period%time.Hour == 0 {
		unit, name = time.Hour, "h"
	} else if period%time.Minute == 0 {
		unit, name = time.Minute, "m"
	}
	text := fmt.Sprintf("%d/%d%s", requests, period/unit, name)
	if !r.Window.AllDay() {
		text += " " + r.Window.String()
	}
	return text
}

// Window is a daily span, in minutes after midnight UTC. It includes its last
// minute and may cross midnight. One that ends where it starts lasts all day.
type Window struct {
	Start, End int
}

var windowSyntax = regexp.MustCompile(`^(?i)(\d\d?):?([0-5]\d)\s*[-– ]\s*(\d\d?):?([0-5]\d)(?:\s*(?:UTC|GMT))?$`)

// ParseWindow reads "0100-0800" or "01:00-08:00".
func ParseWindow(text string) (Window, error) {
	if parts := windowSyntax.FindStringSubmatch(text); parts != nil {
		minutes := func(hour, minute string) int {
			h, _ := strconv.Atoi(hour) // digits, by the syntax
			m, _ := strconv.Atoi(minute)
			return h*60 + m
		}
		if start, end := minutes(parts[1], parts[2]), minutes(parts[3], parts[4]); max(start, end) <= minutesPerDay {
			return Window{start % minutesPerDay, min(end, minutesPerDay-1)}, nil
		}
	}
	return Window{}, fmt.Errorf("%.40q is not a time of day: write HH:MM-HH:MM, such as 22:00-06:00", text)
}

func (w Window) String() string {
	return fmt.Sprintf("%02d%02d-%02d%02d", w.Start/60, w.Start%60, w.End/60, w.End%60)
}

// AllDay reports whether the window has no bounds.
func (w Window) AllDay() bool {
	return w.Start == w.End
}

// length counts the minutes before the last one.
func (w Window) length() int {
	return wrap(w.End - w.Start)
}

// Contains reports whether t lies in the window.
func (w Window) Contains(t time.Time) bool {
	return w.AllDay() || wrap(int(t.Unix()/60%minutesPerDay)-w.Start) <= w.length()
}

// OpensIn returns how long after t the window is open.
func (w Window) OpensIn(t time.Time) time.Duration {
	if w.Contains(t) {
		return 0
	}
	return (t.Truncate(day).Add(time.Duration(w.Start)*time.Minute).Sub(t) + day) % day
}

// Overlaps reports whether two bounded windows share more than the minute in which one ends.
func (w Window) Overlaps(other Window) bool {
	return wrap(other.Start-w.Start) < w.length() || wrap(w.Start-other.Start) < other.length()
}

// ToUTC converts a window that was written in a zone with this offset.
func (w Window) ToUTC(offset time.Duration) Window {
	if w.AllDay() {
		return w
	}
	shift := int(offset / time.Minute)
	return Window{wrap(w.Start - shift), wrap(w.End - shift)}
}

func wrap(minutes int) int {
	return (minutes%minutesPerDay + minutesPerDay) % minutesPerDay
}
