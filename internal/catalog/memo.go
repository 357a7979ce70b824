package catalog

import (
	"hash/maphash"
	"sync/atomic"
)

const (
	memoSets = 1 << 13
	memoWays = 4

	verdictBits = 20
	verdictMask = 1<<verdictBits - 1
)

// memo remembers recent verdicts in 256 KiB, without locks. A slot is one word:
// 44 bits of the User-Agent's hash above the verdict, so a reader never sees
// half an entry. The seed is secret, so a client cannot aim at another's slot,
// and a new string meets a stored hash by chance once in 2^42 look-ups.
// A full set forgets the entry that the new hash points at.
type memo struct {
	seed maphash.Seed
	sets [memoSets][memoWays]atomic.Uint64
}

func newMemo() *memo { return &memo{seed: maphash.MakeSeed()} }

func (m *memo) hash(userAgent string) uint64 { return maphash.String(m.seed, userAgent) }

func (m *memo) load(hash uint64) (verdict, bool) {
	set := &m.sets[hash%memoSets]
	for i := range set {
		if slot := set[i].Load(); (slot^hash)&^verdictMask == 0 {
			return verdict(slot & verdictMask), true
		}
	}
	return person, false
}

func (m *memo) store(hash uint64, v verdict) {
	if v > verdictMask {
		return
	}
	set := &m.sets[hash%memoSets]
	way := hash / memoSets % memoWays
	for i := range uint64(memoWays) {
		if set[i].Load() == 0 {
			way = i
			break
		}
	}
	set[way].Store(hash&^verdictMask | uint64(v))
}
