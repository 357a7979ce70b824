package robotstxt

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/caddyrobots/caddy-robots/internal/corpus"
)

const (
	fileAlwaysAllowed = "RFC 9309, section 2.2.2: /robots.txt is always allowed"
	urlIsEscaped      = "RFC 9309, section 2.2.2: a raw non-ASCII URL is escaped before the comparison"
	escapesDecoded    = "RFC 9309, section 2.2.2: escapes of unreserved characters are decoded"
	digitsKept        = "a name keeps its digits, or MJ12bot could not be addressed"
	spacesKept        = "a name may have several words, or Sogou web spider could not be addressed"
)

// exceptions are Google's cases in which we differ on purpose.
var exceptions = map[string]string{
	"stress/327748/1.6":                          fileAlwaysAllowed,
	"stress/369883/1.6":                          fileAlwaysAllowed,
	"stress/860237/1.10":                         fileAlwaysAllowed,
	"correctness/non-ascii-paths/2.2":            urlIsEscaped,
	"correctness/non-ascii-paths/3.2":            urlIsEscaped,
	"ID_Encoding/3":                              urlIsEscaped,
	"ID_Encoding/5":                              urlIsEscaped,
	"correctness/non-ascii-paths/4.1":            escapesDecoded,
	"ID_Encoding/6":                              escapesDecoded,
	"stress/369883/1.7":                          digitsKept,
	"stress/369883/1.8":                          digitsKept,
	"stress/369883/1.9":                          digitsKept,
	"stress/369883/1.10":                         digitsKept,
	"correctness/user-agent-name/1.2":            spacesKept,
	"GoogleOnly_AcceptUserAgentUpToFirstSpace/2": spacesKept,
}

func TestGoogleConformance(t *testing.T) {
	origin := regexp.MustCompile(`^(\w+:)?//[^/?]*`)
	total := 0
	for _, name := range []string{"spec-test.jsonl", "google-unit.jsonl"} {
		data, err := os.ReadFile(corpus.Path(t, "robotstxt", name))
		if err != nil {
			t.Fatal(err)
		}
		for line := range bytes.Lines(data) {
			var tc struct {
				Robots           []byte `json:"robots_b64"`
				Agent, URL, Name string
				Allowed          bool
			}
			if err := json.Unmarshal(line, &tc); err != nil {
				t.Fatal(err)
			}
			total++
			target, _, _ := strings.Cut("/"+strings.TrimPrefix(origin.ReplaceAllString(tc.URL, ""), "/"), "#")
			agrees := allows(Parse(tc.Robots), tc.Agent, target) == tc.Allowed
			if reason, excepted := exceptions[tc.Name]; agrees == excepted {
				t.Errorf("%s (%s on %s): agrees with Google: %v; listed exception: %q", tc.Name, tc.Agent, tc.URL, agrees, reason)
			}
		}
	}
	if total != 545 {
		t.Errorf("ran %d cases, want 545", total)
	}
}

func TestRealFiles(t *testing.T) {
	files, err := filepath.Glob(corpus.Path(t, "robotstxt", "real", "*.txt"))
	if err != nil || len(files) == 0 {
		t.Fatal("no files: ", err)
	}
	random := newRandom()
	for _, name := range files {
		data, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		for _, group := range Parse(data).Groups {
			if len(group.Rules) == 0 {
				continue
			}
			matcher := NewMatcher(group.Rules)
			for range 5 {
				pattern := group.Rules[random.IntN(len(group.Rules))].Pattern
				target := "/" + strings.TrimPrefix(strings.NewReplacer("*", "x/y", "$", "").Replace(pattern), "/")
				if got, rule := matcher.Allows(target); got != naiveAllows(group.Rules, target) {
					t.Errorf("%s, line %d: %s is allowed: %v, by %q", filepath.Base(name), group.Line, target, got, rule)
				}
			}
		}
	}
}
