package robotstxt

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

func newRandom() *rand.Rand { return rand.New(rand.NewPCG(9309, 1)) }

func allows(file *File, agent, target string) bool {
	groups := file.ByAgent()
	for _, name := range []string{strings.ToLower(agent), Wildcard} {
		if group := groups[name]; group != nil {
			allowed, _ := NewMatcher(group.Rules).Allows(target)
			return allowed
		}
	}
	return true
}

// naiveMatch tracks every position that the pattern can have reached.
func naiveMatch(pattern, target string) bool {
	pattern, anchored := strings.CutSuffix(pattern, "$")
	reached := []int{0}
	for _, c := range []byte(strings.ReplaceAll(pattern, "$", "%24")) {
		var next []int
		for end := reached[0]; end <= len(target); end++ {
			if c == '*' || end > 0 && target[end-1] == c && slices.Contains(reached, end-1) {
				next = append(next, end)
			}
		}
		if reached = next; next == nil {
			return false
		}
	}
	return !anchored || slices.Contains(reached, len(target))
}

func naiveAllows(rules []Rule, target string) bool {
	if target == Path {
		return true
	}
	target = normalizeTarget(target)
	allowed, longest := true, 0
	for _, rule := range rules {
		patterns := []string{rule.Pattern}
		if directory := rule.Pattern[:strings.LastIndex(rule.Pattern, "/")+1]; rule.Allow && strings.HasPrefix(rule.Pattern, directory+"index.htm") {
			patterns = append(patterns, directory+"$")
		}
		for _, pattern := range patterns {
			if (len(pattern) > longest || len(pattern) == longest && rule.Allow) && naiveMatch(pattern, target) {
				allowed, longest = rule.Allow, len(pattern)
			}
		}
	}
	return allowed
}

func TestMatcherAgreesWithNaive(t *testing.T) {
	random := newRandom()
	text := func(alphabet string) string {
		word := []byte("/")
		for range random.IntN(7) {
			word = append(word, alphabet[random.IntN(len(alphabet))])
		}
		return string(word)
	}
	for range 2000 {
		rules := make([]Rule, random.IntN(12))
		for i := range rules {
			rules[i] = Rule{Allow: random.IntN(2) == 0, Pattern: text("aab/**$")}
		}
		matcher := NewMatcher(rules)
		for range 20 {
			target := text("aab/$")
			if got, _ := matcher.Allows(target); got != naiveAllows(rules, target) {
				t.Fatalf("%v: %s is allowed: %v", rules, target, got)
			}
		}
	}
}

func TestSpellingsOfOneURL(t *testing.T) {
	for pattern, targets := range map[string][]string{
		"/private": {"/%70rivate", "/x/../private", "/x/%2e%2E/private/a?b=../c", "/./private"},
		"/ツ":       {"/%e3%83%84", "/ツ"},
		"/a%2Ab":   {"/a*b", "/a%2ab"},
		"/a$b":     {"/a$b", "/a%24b"},
		"/a b":     {"/a%20b"},
		"/100%":    {"/100%25"},
	} {
		file := Parse([]byte("User-agent: *\nDisallow: " + pattern))
		for _, target := range targets {
			if allows(file, "a", target) {
				t.Errorf("%s does not cover %s", pattern, target)
			}
		}
	}
	if !allows(Parse([]byte("User-agent: *\nDisallow: /a/b")), "a", "/a%2Fb") {
		t.Error("%2F was read as a slash")
	}
}

func TestFileAsPeopleSaveIt(t *testing.T) {
	const clean = "User-agent: a\nDisallow: /x\nCrawl-delay: 2\n"
	for name, text := range map[string]string{
		"BOM":     bom + clean,
		"CRLF":    strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":      strings.ReplaceAll(clean, "\n", "\r"),
		"case":    "USER-AGENT: A\ndisallow: /x\ncrawl-Delay: 2",
		"spaces":  "\n  User-agent :\ta \n\n\u00a0Disallow:\u00a0/x\u00a0\nCrawl-delay:2 # s\n",
		"version": "User-agent: a/2.1\nDisallow: /x\nCrawl-delay: 2.0\n",
	} {
		file := Parse([]byte(text))
		group := file.ByAgent()["a"]
		if len(file.Problems) > 0 || group == nil || group.Rules[0].Pattern != "/x" || group.Delay.Duration != 2*time.Second {
			t.Errorf("%s: %+v, %v", name, group, file.Problems)
		}
	}
}

func TestBadLinesAreSkipped(t *testing.T) {
	file := Parse([]byte("Disallow: /early\nUser-agent: *\nCrawler-delay: 5\nCrawl-delay: soon\nsome words here\nDisallow: x\nDisallow: /x\n"))
	var lines []int
	for _, problem := range file.Problems {
		lines = append(lines, problem.Line)
	}
	if !slices.Equal(lines, []int{1, 3, 4, 5, 6}) || allows(file, "a", "/x") || !allows(file, "a", "/early") {
		t.Errorf("problems: %v", file.Problems)
	}
	if problems := Parse([]byte("\xff\xfeU\x00")).Problems; len(problems) != 1 || !strings.Contains(problems[0].Message, "UTF-16") {
		t.Errorf("UTF-16: %v", problems)
	}
}

func TestDelayOnlyGroupSharesRulesButNotDelays(t *testing.T) {
	groups := Parse([]byte("User-agent: a\nCrawl-delay: 10\n\nUser-agent: b\nDisallow: /\n")).ByAgent()
	if !BansAll(groups["a"].Rules) || groups["a"].JoinsLine != 4 || groups["b"].Delay != nil {
		t.Errorf("a: %+v, b: %+v", groups["a"], groups["b"])
	}
}

func TestOnlyTheFirst500KiBCount(t *testing.T) {
	head := "User-agent: *\nDisallow: /early\n"
	padding := strings.Repeat("\n", MaxRead-len(head)-len("Disallow: /c"))
	file := Parse([]byte(head + padding + "Disallow: /cut\nDisallow: /late\n"))
	if allows(file, "a", "/early") || !allows(file, "a", "/cut") || !allows(file, "a", "/late") || len(file.Problems) != 1 {
		t.Errorf("rules %v, problems %v", file.Groups[0].Rules, file.Problems)
	}
}

func TestRates(t *testing.T) {
	for text, want := range map[string]string{
		"1/5": "1/5s", "10/m": "10/1m", "20/1H": "20/1h", "5/1d": "5/24h", "1/500ms": "2/1s", "1/1.5": "2/3s", "1 / 90s": "1/90s",
		"1/10s 0100 - 0800": "1/10s 0100-0800", "1/1 22:00-6:00": "1/1s 2200-0600", "1/1 1800-2400": "1/1s 1800-2359",
		"0/1s": "", "1/0": "", "10": "", "<rate> <time>": "", "1/1s 2500-0100": "", "1/-1s": "", "1/9999d": "",
	} {
		rate, err := ParseRate(text)
		if (err != nil) != (want == "") || err == nil && rate.String() != want {
			t.Errorf("ParseRate(%q) = %#v, %v; want %q", text, rate, err, want)
		}
	}
}

func TestWindows(t *testing.T) {
	night := Window{22 * 60, 6 * 60}
	for clock, want := range map[string]time.Duration{
		"22:00:00": 0, "00:00:00": 0, "06:00:59": 0, "06:01:00": 15*time.Hour + 59*time.Minute, "21:59:30": 30 * time.Second,
	} {
		at, _ := time.Parse(time.DateTime, "2027-01-02 "+clock)
		if got := night.OpensIn(at.In(time.FixedZone("", 3600))); got != want {
			t.Errorf("at %s the window opens in %v, want %v", clock, got, want)
		}
	}
	if night.Overlaps(Window{6 * 60, 22 * 60}) || !night.Overlaps(Window{60, 120}) {
		t.Error("windows that only touch must not overlap, and nested ones must")
	}
	if got := (Window{30, 90}).ToUTC(time.Hour).String(); got != "2330-0030" {
		t.Errorf("in UTC: %s", got)
	}
}

func TestPatterns(t *testing.T) {
	for text, want := range map[string]string{
		"*": "[/]", "*.gif$": "[/*.gif$]", "/a b#c": "[/a%20b%23c]", "/a?[b]": "[/a?[b]]",
		"glob:/p[0-2].html": "[/p0.html /p1.html /p2.html]",
		`glob:/a\?\*\$*$`:   "[/a?%2A%24*$]",
		"glob:/[+я]":        "[/+ /%D1%8F]",
		"glob:/[!0-z]":      "[/- /. /~]",
		"glob:/[^--z]":      "[/~]",
	} {
		if got, err := Patterns(text); err != nil || fmt.Sprint(got) != want {
			t.Errorf("Patterns(%q) = %v, %v; want %s", text, got, err, want)
		}
	}
	if got, _ := Patterns("glob:/[0-9][0-9][0-9]"); len(got) != MaxGlobRules {
		t.Errorf("three digits gave %d rules", len(got))
	}
	for _, text := range []string{"", "admin", "/a\nb", "glob:/??", "glob:/[a", "glob:/[z-a]", `glob:/\`} {
		if got, err := Patterns(text); err == nil {
			t.Errorf("Patterns(%q) = %v, want an error", text, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("User-agent: *\nAllow: /a*b$\nDisallow: /%61\nRequest-rate: 1/5 0100-0200\nCrawl-delay: .5\n", "/a/../ab?c")
	f.Fuzz(func(t *testing.T, text, target string) {
		if len(text) > 2000 || len(target) > 200 {
			return
		}
		for _, group := range Parse([]byte(text)).ByAgent() {
			if got, _ := NewMatcher(group.Rules).Allows(target); got != naiveAllows(group.Rules, target) {
				t.Errorf("%v: %q is allowed: %v", group.Rules, target, got)
			}
			for _, rate := range group.Rates {
				if rate.PerSecond() <= 0 || rate.String() == "" {
					t.Errorf("rate %#v", rate)
				}
			}
		}
	})
}

func FuzzPatterns(f *testing.F) {
	f.Add(`glob:/a[!b-z]\?*$`)
	f.Add("/%%34%31 #")
	f.Fuzz(func(t *testing.T, text string) {
		patterns, _ := Patterns(text)
		for _, pattern := range patterns {
			if file := Parse([]byte("User-agent: *\nDisallow: " + pattern)); file.Problems != nil || file.Groups[0].Rules[0].Pattern != pattern {
				t.Fatalf("%q is published as %q but read as %v", text, pattern, file.Groups[0].Rules)
			}
		}
	})
}
