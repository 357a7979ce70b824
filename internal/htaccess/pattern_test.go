package htaccess

import (
	"regexp"
	"strings"
	"testing"
)

func TestRegexMatchesAsPCRE(t *testing.T) {
	for _, tc := range []struct {
		expr    string
		yes, no []string
	}{
		{`^Web\ Image\-C`, []string{"Web Image-C"}, []string{"a Web Image-C"}},
		{`^.*(a|b).*$`, []string{"xbx"}, []string{"x", ""}},
		{`a(?i)b|c`, []string{"aB", "C"}, []string{"AB"}},
		{`(?i)a(?-i)b`, []string{"Ab"}, []string{"AB"}},
		{`\Qa.b\E+\Z`, []string{"a.bb"}, []string{"axb"}},
		{`^a.b$`, []string{"a\nb"}, []string{"a.b\n"}},
		{`[]a-c\d[:upper:]-]`, []string{"]", "b", "7", "Q", "-"}, []string{"d"}},
		{`[\x80-\xff]`, []string{"é", "\xff"}, []string{"e"}},
		{"{$HOME}`", nil, []string{"{}`"}},
		{`[a-z]{2000,}`, []string{strings.Repeat("a", 2000)}, []string{strings.Repeat("a", 1999)}},
		{`^(?!index\.php$).+\.php$`, []string{"a.php", "index.php.php"}, []string{"index.php"}},
		{`/\.|^\.(?!well-known/)`, []string{"a/.b", ".git"}, []string{".well-known/a", "a.b"}},
		{`^(\.(?!well-known).*|Entries.*)$|~$`, []string{".env", "Entries", "a~"}, []string{".well-known", "a"}},
		{`^(?=.*a)(?=.*b)`, []string{"ba"}, []string{"aa"}},
		{`(?<!\.min)\.js$`, []string{"a.js"}, []string{"a.min.js"}},
		{`Java(?!Script)`, []string{"Java", "JavaScrip", "JavaScript Java/8"}, []string{"JavaScript"}},
		{`^((?!bot).)*$`, []string{"", "bo"}, []string{"a bot"}},
	} {
		t.Run(tc.expr, func(t *testing.T) {
			re, err := parseRegex(position{}, tc.expr, false)
			if err != nil {
				t.Fatal(err)
			}
			for want, texts := range map[*cond][]string{always: tc.yes, never: tc.no} {
				for _, text := range texts {
					if !constant(text)(re).is(want) {
						t.Errorf("on %.30q, want %v", text, want.is(always))
					}
				}
			}
		})
	}
}

func TestRegexFaults(t *testing.T) {
	for _, expr := range []string{`*.php`, `(a`, `a)`, `[a`, `[z-a]`, `[\w-.]`, `^*`, `a**`, `a{3,2}`, `\i`, `a\`} {
		if _, err := parseRegex(position{}, expr, false); err == nil {
			t.Errorf("%s is accepted, but Apache rejects it", expr)
		}
	}
	for _, expr := range []string{`(a)\1`, `a++b`, `(?>a)b`, `a+(?!b)c`, `\xa0`, `[é]`, `(ab){2000}`} {
		if re, err := parseRegex(position{}, expr, false); err != nil || userAgent.test(re).kind != kindUnknown {
			t.Errorf("%s should be valid, and have no translation: %v", expr, err)
		}
	}
}

func TestMayMatchInto(t *testing.T) {
	for expr, want := range map[string]bool{
		`\.php$`: true, `^up/[^/]+$`: true, `/index`: true, `.`: true,
		`^up/`: false, `\.sql$`: false, `^dex`: false, `ind$`: false,
	} {
		re, _ := parseRegex(position{}, expr, false)
		if got := requestPath.test(re).pattern.mayMatchInto("index.php"); got != want {
			t.Errorf("%s: got %v", expr, got)
		}
	}
}

// commonSyntax is where Go and PCRE read an expression alike, so that Go can judge the translation.
var commonSyntax = regexp.MustCompile(`^(?:[a-c .*+?|()^$-]|\[\^?[a-c]+\]|\(\?i\)|\\[bd.])*$`)

func FuzzRegex(f *testing.F) {
	for _, expr := range []string{`^.*(a|b).*$`, `a(?i)b|c`, `^(?!a$).+`, `(?<!a)b$`, `[^a]{2,3}\x41\Qb\E`, `(?i)^(a|)\b`} {
		f.Add(expr, "aB c")
	}
	f.Fuzz(func(t *testing.T, expr, text string) {
		re, err := parseRegex(position{}, expr, false)
		if err != nil || len(expr) > 200 {
			return
		}
		got := constant(text)(re)
		if naive, err := regexp.Compile("(?s)" + expr); err == nil && commonSyntax.MatchString(expr) && got.constant() {
			if want := naive.MatchString(text); got.is(always) != want {
				t.Errorf("%q on %q: want %v", expr, text, want)
			}
		}
	})
}
