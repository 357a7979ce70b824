package catalog

import (
	"testing"

	"github.com/caddyrobots/caddy-robots/internal/catalog/uatest"
)

func TestBrowsersArePeople(t *testing.T) {
	for _, ua := range uatest.Browsers(3000) {
		if got := Builtin().Identify(ua); !got.IsPerson() {
			t.Fatalf("%q: got %+v", ua, got)
		}
	}
}

func TestEveryMatchFindsItsBot(t *testing.T) {
	for _, bot := range Builtin().Bots() {
		for _, match := range bot.Match {
			if got := Builtin().Identify("Mozilla/5.0 (compatible; " + match + "/1.0; +https://example.com/)"); got.Bot != bot {
				t.Errorf("%q: got %+v, want %s", match, got, bot.Token)
			}
		}
	}
}
