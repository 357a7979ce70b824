package catalog

import (
	"fmt"
	"strings"
	"testing"

	"github.com/caddyrobots/caddy-robots/internal/catalog/uatest"
)

func benchmarkOver[T any](b *testing.B, name string, agents []string, call func(string) T) {
	b.Run(name, func(b *testing.B) {
		b.ReportAllocs()
		for i := 0; b.Loop(); i++ {
			call(agents[i%len(agents)])
		}
	})
}

func BenchmarkIdentify(b *testing.B) {
	c, browsers := Builtin(), uatest.Browsers(5000)
	crawlers := []string{listedClaims[0].userAgent, listedClaims[1].userAgent}
	benchmarkOver(b, "browsers", browsers, c.Identify)
	benchmarkOver(b, "crawlers", crawlers, c.Identify)
	benchmarkOver(b, "browsers-uncached", browsers, c.judge)
	benchmarkOver(b, "crawlers-uncached", crawlers, c.judge)
	b.Run("browsers-parallel", func(b *testing.B) {
		b.RunParallel(func(pb *testing.PB) {
			for i := 0; pb.Next(); i++ {
				c.Identify(browsers[i%len(browsers)])
			}
		})
	})
}

func BenchmarkHostile(b *testing.B) {
	for _, unit := range []string{"s", "(", "google ", "a@", "a-", "www.", "like ", "a://b "} {
		for _, size := range []int{16 << 10, 160 << 10} {
			benchmarkOver(b, fmt.Sprintf("%q/%d", unit, size), []string{strings.Repeat(unit, size/len(unit))}, Builtin().judge)
		}
	}
}

func BenchmarkFindInBrowser(b *testing.B) {
	for _, count := range []int{10, 1000} {
		var names []string
		for _, bot := range Builtin().Bots()[:count] {
			names = append(names, bot.Token)
		}
		benchmarkOver(b, fmt.Sprint(count), uatest.Browsers(5000), NewNames(names).FindInBrowser)
	}
}

func BenchmarkLoad(b *testing.B) {
	for b.Loop() {
		if _, err := Load(dataFiles, dataPaths...); err != nil {
			b.Fatal(err)
		}
	}
}
