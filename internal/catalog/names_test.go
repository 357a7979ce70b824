package catalog

import "testing"

var policyNames = NewNames([]string{
	"Frob", "Frob Deluxe", "Offline Explorer", "SemrushBot-BA", "FooBot", "Code", "Trae", "Spider", "LCC", "Mozilla", "Chrome",
	"Lynx", "libwww-FM", "SogouMobileBrowser", "Thunderbird",
})

func TestFind(t *testing.T) {
	for ua, want := range map[string]string{
		"frob/1.0":                               "Frob",
		"Frob-1.0":                               "Frob",
		"Acme Frob/1.0":                          "Frob",
		"Acme/2.0 Frob":                          "Frob",
		"Acme FooBot":                            "FooBot",
		"Frob Deluxe/2":                          "Frob Deluxe",
		"Frob Deluxe-ish":                        "Frob",
		"Offline Explorer/2.5":                   "Offline Explorer",
		"Mozilla/5.0 (compatible; SemrushBot-BA": "SemrushBot-BA",
		"Spider":                                 "Spider",
		"Mozilla/5.0 (compatible; Spider/2.0)":   "Spider",

		"Acme/Frob/2.0":  "",
		"Frobnicate/1.0": "",
		"Frob-Image/1.0": "",
		"Acme/1 (+http://acme.example/Frob; frob@acme.example)": "",
		"Acme/1 (like Frob)":                             "",
		"git/2.54.0 vscode/1.123.0 (Visual Studio Code)": "",
		"Sogou web spider/4.0":                           "",
		"Acme/1.0 (spider; v2)":                          "",
		"Mozilla/5.0 Chrome/1.0":                         "",
	} {
		if got := policyNames.Find(ua); got != want {
			t.Errorf("%q: got %q, want %q", ua, got, want)
		}
	}
}

func TestFindInBrowser(t *testing.T) {
	for ua, want := range map[string]string{
		chrome + " Frob/1.0":           "Frob",
		android("K") + " FROB/v2":      "Frob",
		chrome + " Offline Explorer/2": "Offline Explorer",
		chrome + " Frob":               "",
		chrome + " (Frob/1.0)":         "",
		chrome + " like Frob/1.0":      "",

		"Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7) AppleWebKit/605.1.15 Frob/4.2": "",

		webView + " Frob/1.0":            "",
		android("K; wv") + " Frob/1.0":   "",
		chrome + " Frob/1 Electron/37.0": "",
	} {
		if got := policyNames.FindInBrowser(ua); got != want {
			t.Errorf("%q: got %q, want %q", ua, got, want)
		}
	}
	for _, ua := range people {
		if got := policyNames.FindInBrowser(ua); got != "" {
			t.Errorf("%q: found %q in a person", ua, got)
		}
	}
}

func TestUnusableNames(t *testing.T) {
	n := NewNames([]string{"", "*", "Mozilla", "android", "Mobile Safari", "compatible", "Mozilla/5.0", "5.0", "Ünï"})
	if n != nil || n.Find("Mozilla/5.0") != "" || n.FindInBrowser(chrome) != "" {
		t.Errorf("got %+v, want nil that finds nothing", n)
	}
}
