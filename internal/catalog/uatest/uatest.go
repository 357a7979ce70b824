// Package uatest generates User-Agents for tests and benchmarks.
package uatest

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

const (
	blink  = " AppleWebKit/537.36 (KHTML, like Gecko) "
	webKit = " AppleWebKit/605.1.15 (KHTML, like Gecko) "
	iPhone = "Mozilla/5.0 (iPhone; CPU iPhone OS {os}_{n}_{n} like Mac OS X)" + webKit
)

var templates = []string{
	"Mozilla/5.0 (Windows NT 10.0; Win64; x64)" + blink + "Chrome/{build} Safari/537.36",
	"Mozilla/5.0 (Windows NT 10.0; Win64; x64)" + blink + "Chrome/{major}.0.0.0 Safari/537.36 Edg/{build}",
	"Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7)" + blink + "Chrome/{build} Safari/537.36",
	"Mozilla/5.0 (X11; Linux x86_64)" + blink + "Chrome/{major}.0.0.0 Safari/537.36 OPR/{build}",
	"Mozilla/5.0 (Windows NT 10.0; Win64; x64; rv:{major}.0) Gecko/20100101 Firefox/{major}.{n}",
	"Mozilla/5.0 (Android {os}; Mobile; rv:{major}.0) Gecko/{major}.0 Firefox/{major}.0",
	"Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7)" + webKit + "Version/{os}.{n}.{n} Safari/605.1.15",
	"Mozilla/5.0 (Linux; Android {os}; {phone})" + blink + "Chrome/{build} Mobile Safari/537.36",
	"Mozilla/5.0 (Linux; Android {os}; {phone})" + blink + "SamsungBrowser/2{n}.0 Chrome/{major}.0.0.0 Mobile Safari/537.36",
	"Mozilla/5.0 (Linux; Android {os}; {phone} Build/UP1A.231005.007; wv)" + blink + "Version/4.0 Chrome/{build} Mobile Safari/537.36",
	iPhone + "Version/{os}.{n} Mobile/15E148 Safari/604.1",
	iPhone + "CriOS/{build} Mobile/15E148 Safari/604.1",
}

var phones = []string{"K", "SM-S918B", "SM-A546E", "Pixel 8", "moto g54 5G", "Redmi Note 12", "CPH2451", "CUBOT_P20"}

// Browsers returns n distinct User-Agents of today's browsers, the same on every call.
func Browsers(n int) []string {
	random := rand.New(rand.NewPCG(1, 2))
	agents := make([]string, 0, n)
	seen := make(map[string]bool, n)
	for len(agents) < n {
		major := 110 + random.IntN(40)
		agent := strings.NewReplacer(
			"{major}", fmt.Sprint(major),
			"{build}", fmt.Sprintf("%d.0.%d.%d", major, 5400+random.IntN(2400), random.IntN(250)),
			"{os}", fmt.Sprint(10+random.IntN(9)),
			"{n}", fmt.Sprint(random.IntN(8)),
			"{phone}", phones[random.IntN(len(phones))],
		).Replace(templates[random.IntN(len(templates))])
		if !seen[agent] {
			seen[agent] = true
			agents = append(agents, agent)
		}
	}
	return agents
}
