package catalog

// User-Agents are compared as ASCII bytes: Unicode folding would be slower, and
// would let the Kelvin sign stand for a "k".

const (
	letter    = 1 << iota
	digit     // with letters, makes up a word
	joiner    // joins words into one product token
	delimiter // ends a URL
)

var byteKinds = func() (kinds [256]uint8) {
	for c := 'a'; c <= 'z'; c++ {
		kinds[c], kinds[c-'a'+'A'] = letter, letter
	}
	for kind, members := range map[uint8]string{digit: "0123456789", joiner: "-_.", delimiter: " \t()[]<>;,\"|"} {
		for _, c := range members {
			kinds[c] = kind
		}
	}
	return kinds
}()

func isLetter(c byte) bool    { return byteKinds[c]&letter != 0 }
func isDigit(c byte) bool     { return byteKinds[c]&digit != 0 }
func isAlnum(c byte) bool     { return byteKinds[c]&(letter|digit) != 0 }
func isTokenByte(c byte) bool { return byteKinds[c]&(letter|digit|joiner) != 0 }

func lower(c byte) byte { return c | (byteKinds[c]&letter)<<5 }

// skip returns the first position from i on whose byte is of none of the kinds.
func skip(s string, i int, kinds uint8) int {
	for i < len(s) && byteKinds[s[i]]&kinds != 0 {
		i++
	}
	return i
}

func wordEnd(s string, i int) int  { return skip(s, i, letter|digit) }
func tokenEnd(s string, i int) int { return skip(s, i, letter|digit|joiner) }

// byteAt returns s[i], or zero outside s.
func byteAt(s string, i int) byte {
	if i < 0 || i >= len(s) {
		return 0
	}
	return s[i]
}

// lowerInto writes as much of s as fits, in lower case.
func lowerInto(buffer *[maxName]byte, s string) []byte {
	out := buffer[:min(len(s), len(buffer))]
	for i := range out {
		out[i] = lower(s[i])
	}
	return out
}

// hasPrefixFold reports whether s starts with prefix, which is in lower case.
func hasPrefixFold(s, prefix string) bool {
	if len(s) < len(prefix) {
		return false
	}
	for i := range len(prefix) {
		if lower(s[i]) != prefix[i] {
			return false
		}
	}
	return true
}

func equalFold(s, lowerCase string) bool {
	return len(s) == len(lowerCase) && hasPrefixFold(s, lowerCase)
}
