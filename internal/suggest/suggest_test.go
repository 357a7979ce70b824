package suggest

import "testing"

func TestHint(t *testing.T) {
	choices := []string{"allow", "disallow", "crawl_delay"}
	for word, want := range map[string]string{
		"alow":          "did you mean allow?",
		"Dissalow":      "did you mean disallow?",
		"Crawler-delay": "did you mean crawl_delay?",
		"frobnicate":    "expected one of allow, disallow, crawl_delay",
	} {
		if got := Hint(word, choices); got != want {
			t.Errorf("Hint(%q) = %q, want %q", word, got, want)
		}
	}
}
