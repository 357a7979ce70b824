package htaccess

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"
)

// randomCond returns a cond, and its meaning worked out without any folding.
func randomCond(rng *rand.Rand, depth int) (*cond, func(request) bool) {
	pick := func(choices ...string) string { return choices[rng.IntN(len(choices))] }
	if depth > 0 {
		a, holdsA := randomCond(rng, rng.IntN(depth))
		b, holdsB := randomCond(rng, depth-1)
		switch rng.IntN(3) {
		case 0:
			return allOf(a, b), func(q request) bool { return holdsA(q) && holdsB(q) }
		case 1:
			return anyOf(a, b), func(q request) bool { return holdsA(q) || holdsB(q) }
		}
		return not(b), func(q request) bool { return !holdsB(q) }
	}
	var c *cond
	switch rng.IntN(7) {
	case 0, 1:
		c = clientIn(netip.PrefixFrom(netip.AddrFrom4([4]byte{192, 0, 2, byte(rng.IntN(16))}), 28+rng.IntN(5)).Masked())
	case 2:
		methods, _ := parseMethods([]string{pick("GET", "POST"), pick("POST", "PUT")})
		c = methodIn(methods)
	case 3:
		c = inDir(pick("/a", "/a/b", "/ab"))
	case 4:
		c = pathAtom(kindPath, pick("/a/x.php", "/ab/"))
	case 5:
		re, _ := parseWildcard(position{}, pick("x.php", "y.sql", "*.php"), false)
		c = fileName.test(re)
	default:
		re, _ := parseRegex(position{}, pick("^bot", "Bot", `\bt$`), rng.IntN(2) == 0)
		c = userAgent.test(re)
	}
	return c, func(q request) bool { return q.holds(c) }
}

func TestRewritingACondKeepsItsMeaning(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[rng.IntN(len(choices))] }
	for round := range 2000 {
		c, holds := randomCond(rng, 7)
		rewritten := anyOf(split(joinPatterns(simplify(c)), true, maxSplit)...)
		for range 40 {
			q := request{
				ip: fmt.Sprintf("192.0.2.%d", rng.IntN(18)), method: pick("GET", "POST", "PUT", "BREW"),
				path: pick("", "/a", "/a/b", "/ab") + pick("/", "/x.php", "/y.sql", "/z.php/y.sql"), agent: pick("bot", "a Bot", "BOT", "a t", ""),
			}
			if want := holds(q); q.holds(c) != want || q.holds(rewritten) != want {
				t.Fatalf("round %d, %+v: built %v, rewritten %v, want %v", round, q, q.holds(c), q.holds(rewritten), want)
			}
		}
	}
}
