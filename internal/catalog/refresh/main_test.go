package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestRun(t *testing.T) {
	dir := t.TempDir()
	const browser = "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"
	for name, text := range map[string]string{
		"operators.txt": "Acmespider | search",
		"common.txt":    "",
		"ai.json": `{"Code": {"function": "AI Coding Agents"}, "FrobBot/1.0": {"function": "AI Search Crawlers"},
			"Acmespider": {"function": "training"}, "Acmespider 2 AI": {}, "espider": {}, "Bravebot": {}}`,
		"patterns.json": `[
			{"pattern": "[fF]robbot", "tags": ["seo"], "instances": ["frobbot/2"]},
			{"pattern": "Payco\\/", "tags": ["seo"], "description": "Sends payment events", "instances": ["Payco/1.0"]},
			{"pattern": "Ranko", "tags": ["seo"], "description": "Finds backlinks", "instances": ["` + browser + ` Ranko/1"]},
			{"pattern": "PingCo", "tags": ["monitoring"], "instances": ["` + browser + ` PingCo/1"]},
			{"pattern": "finder\\.example", "tags": ["search-engine"], "instances": ["Findo/1 (+http://finder.example)"]},
			{"pattern": "Android", "tags": ["scanner"]}]`,
		"known.json": `[{"categories": ["webhook"], "pattern": {"accepted": ["^Hooky\\/"]}}]`,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	paths := []string{filepath.Join(dir, "ai.json"), filepath.Join(dir, "patterns.json"), filepath.Join(dir, "known.json")}
	if err := run(dir, paths); err != nil {
		t.Fatal(err)
	}
	want := header + `Bravebot | search
Findo | crawler | own-name
FrobBot | ai-search
Hooky | tool | own-name
Payco | tool | own-name
PingCo | monitoring
Ranko | seo | own-name
`
	checkOutput := func() {
		t.Helper()
		if got, err := os.ReadFile(filepath.Join(dir, "longtail.txt")); err != nil || string(got) != want {
			t.Errorf("got %s (%v)", got, err)
		}
	}
	checkOutput()

	if err := run(dir, []string{paths[1], paths[0], paths[2]}); err == nil {
		t.Error("the lists were accepted in the wrong order")
	}
	checkOutput()
}

func TestBadCorrections(t *testing.T) {
	for _, text := range []string{"\nnice: Frob", "seo: Frob\nads: frob"} {
		if _, err := parseCorrections(text); err == nil || !strings.Contains(err.Error(), ":2:") {
			t.Errorf("%q: got %v, want an error in line 2", text, err)
		}
	}
}
