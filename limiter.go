package caddyrobots

import (
	"hash/maphash"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

const (
	defaultBurst = 3
	// resourceFactor widens a crawler's bucket for styles, scripts and images.
	resourceFactor = 20
	// evictionSample is how many buckets are compared to find one to drop.
	evictionSample = 8

	// everySite and otherHosts are scopes that no Host can spell.
	everySite  = "/budget"
	otherHosts = "/overflow"
)

// bucketStore keeps token buckets.
type bucketStore interface {
	// take spends a token for every charge, or refuses and spends none.
	take(charges []charge, now time.Time) grant
}

// pace is a bucket's refill rate and size.
type pace struct {
	perSecond float64
	burst     int
}

// bucketKind divides the store, so that a flood of one kind cannot crowd out another.
type bucketKind uint8

const (
	verifiedBucket bucketKind = iota
	listedBucket
	unlistedBucket
	clientBucket
)

var bucketKinds = [...]struct {
	name             string
	shards, perShard int
	// keepsDebts is set if only a full bucket may be dropped. When there is
	// none, a bot's further hosts share one bucket.
	keepsDebts bool
}{
	verifiedBucket: {"verified", 8, 2048, true},
	listedBucket:   {"listed", 8, 4096, true},
	unlistedBucket: {"unlisted", 8, 2048, false},
	clientBucket:   {"client", 256, 384, false},
}

type bucketKey struct {
	// scope is a host or everySite for a bot, and a site's limit for a client.
	scope string
	// name is a bot's, or a client's listener.
	name string
	addr [16]byte
	// window separates the rates of different times of day.
	window   int
	kind     bucketKind
	resource bool
}

// patience says what happens to a request whose token is not there yet.
type patience struct {
	// maxWait is how long it may be held for the token.
	maxWait time.Duration
	// forgiving lets it through after maxWait even without one.
	forgiving bool
}

func (p patience) refuses(wait time.Duration) bool {
	return wait > p.maxWait && !p.forgiving
}

// charge asks for one token.
type charge struct {
	key bucketKey
	pace
	patience
	rule string
	// shared is set if other servers draw on the same bucket.
	shared bool
	// onCredit only asks that the bucket is not in debt, and spends nothing.
	onCredit bool

	// The store fills these in.
	bucket *bucket
	shard  *bucketShard
	wait   time.Duration
}

func (c *charge) refusal() action {
	if c.key.kind == clientBucket {
		return actionLimit
	}
	return actionThrottle
}

// grant is a store's answer.
type grant struct {
	refused bool
	// wait is the time to hold the request or, if it is refused, until it would pass.
	wait time.Duration
	// by is the index of the charge that set wait.
	by int
}

// judge sums up charges whose waits are known.
func judge(charges []charge) grant {
	var hold, refusal grant
	for i := range charges {
		switch c := &charges[i]; {
		case c.refuses(c.wait):
			if c.wait > refusal.wait {
				refusal = grant{true, c.wait, i}
			}
		case min(c.wait, c.maxWait) > hold.wait:
			hold = grant{false, min(c.wait, c.maxWait), i}
		}
	}
	if refusal.refused {
		return refusal
	}
	return hold
}

// bucket is guarded by its shard's mutex.
type bucket struct {
	limiter rate.Limiter
	pace    pace
	// spentAt keeps the limiter's time from going back, which it would credit twice.
	spentAt time.Time
	// spare is a number of tokens that it holds at least, which saves asking the limiter.
	spare float64
	// dueAt is when a shared store expects the next token.
	dueAt time.Time
	// crowded marks a bucket that was made during a flood.
	crowded bool
}

func (b *bucket) clock(now time.Time) time.Time {
	if now.Before(b.spentAt) {
		return b.spentAt
	}
	return now
}

// setPace applies a new pace from the last token on, so that it counts at once.
func (b *bucket) setPace(p pace) {
	b.limiter.SetLimitAt(b.spentAt, rate.Limit(p.perSecond))
	b.limiter.SetBurstAt(b.spentAt, p.burst)
	b.pace, b.spare, b.dueAt = p, 0, time.Time{}
}

// timeUntil returns how long it takes until the bucket holds so many tokens.
func (b *bucket) timeUntil(tokens float64, now time.Time) (wait time.Duration) {
	if b.spare <= tokens {
		b.spare = b.limiter.TokensAt(b.clock(now))
	}
	if missing := tokens - b.spare; missing > 0 {
		wait = time.Duration(math.Min(missing/b.pace.perSecond*float64(time.Second), math.MaxInt64/2))
	}
	if b.dueAt.After(now) {
		wait = max(wait, b.dueAt.Sub(now))
	}
	return wait
}

func (b *bucket) spend(now time.Time) {
	b.spentAt, b.spare = b.clock(now), b.spare-1
	b.limiter.ReserveN(b.spentAt, 1)
}

type bucketShard struct {
	mu      sync.Mutex
	buckets map[uint64]*bucket
	// order is the shard's place in the order of locking.
	order int
	_     [40]byte // a cache line to each shard
}

// memoryStore holds at most the buckets that bucketKinds allows, plus one for
// each listed bot's overflow. Keys are seeded hashes, so a client can neither
// make them large nor aim at another's.
type memoryStore struct {
	seed      maphash.Seed
	shards    [len(bucketKinds)][]bucketShard
	evictions [len(bucketKinds)]atomic.Uint64
}

func newMemoryStore() *memoryStore {
	s := &memoryStore{seed: maphash.MakeSeed()}
	for kind, sizes := range bucketKinds {
		s.shards[kind] = make([]bucketShard, sizes.shards)
		for i := range s.shards[kind] {
			s.shards[kind][i] = bucketShard{buckets: make(map[uint64]*bucket), order: kind<<16 | i}
		}
	}
	return s
}

func (s *memoryStore) take(charges []charge, now time.Time) (g grant) {
	s.withBuckets(charges, now, func() { g = settle(charges, now) })
	return g
}

// settle judges charges whose buckets are locked and, unless it refuses, spends their tokens.
func settle(charges []charge, now time.Time) grant {
	g := judge(charges)
	for i := range charges {
		if c := &charges[i]; !g.refused && c.wait <= c.maxWait && !c.onCredit {
			c.bucket.spend(now)
		}
	}
	return g
}

// withBuckets finds each charge's bucket and wait, and calls use while all are locked.
func (s *memoryStore) withBuckets(charges []charge, now time.Time, use func()) {
	ids, locked := make([]uint64, 0, 4), make([]*bucketShard, 0, 4)
	for i := range charges {
		c := &charges[i]
		id := maphash.Comparable(s.seed, c.key)
		place := id
		if bucketKinds[c.key.kind].keepsDebts {
			place = maphash.String(s.seed, c.key.name) // with the bot's overflow
		}
		shards := s.shards[c.key.kind]
		c.shard = &shards[place&uint64(len(shards)-1)]
		if ids = append(ids, id); !slices.Contains(locked, c.shard) {
			locked = append(locked, c.shard)
		}
	}
	if len(locked) > 1 {
		slices.SortFunc(locked, func(a, b *bucketShard) int { return a.order - b.order })
	}
	for _, shard := range locked {
		shard.mu.Lock()
	}
	for i := range charges {
		c := &charges[i]
		if c.bucket = c.shard.buckets[ids[i]]; c.bucket == nil {
			c.bucket = s.addLocked(c, ids[i], now)
		}
		if c.bucket.pace != c.pace {
			c.bucket.setPace(c.pace)
		}
		needed := 1.0
		if c.onCredit {
			needed = 0
		}
		c.wait = c.bucket.timeUntil(needed, now)
	}
	use()
	for _, shard := range locked {
		shard.mu.Unlock()
	}
}

// addLocked makes a full bucket. In a full shard it first drops the fullest of
// a few, which spares the clients that are being limited.
func (s *memoryStore) addLocked(c *charge, id uint64, now time.Time) *bucket {
	kind, buckets, crowded := &bucketKinds[c.key.kind], c.shard.buckets, false
	if len(buckets) >= kind.perShard {
		victim, fullness := fullest(buckets, now)
		if crowded = fullness < 1; crowded && kind.keepsDebts {
			overflow := bucketKey{scope: otherHosts, name: c.key.name, resource: c.key.resource}
			if c.key.scope != everySite {
				id = maphash.Comparable(s.seed, overflow)
			}
			if b := buckets[id]; b != nil {
				return b
			}
		} else {
			delete(buckets, victim)
			s.evictions[c.key.kind].Add(1)
		}
	}
	b := &bucket{limiter: *rate.NewLimiter(rate.Limit(c.perSecond), c.burst), pace: c.pace, spentAt: now, crowded: crowded}
	buckets[id] = b
	return b
}

func fullest(buckets map[uint64]*bucket, now time.Time) (id uint64, fullness float64) {
	fullness, seen := math.Inf(-1), 0
	for candidate, b := range buckets {
		share := b.limiter.TokensAt(b.clock(now)) / float64(b.pace.burst)
		if b.dueAt.After(now) {
			share = 0
		}
		if share > fullness {
			id, fullness = candidate, share
		}
		if seen++; seen == evictionSample || fullness >= 1 {
			break
		}
	}
	return id, fullness
}

func (s *memoryStore) count(kind bucketKind) (n int) {
	for i := range s.shards[kind] {
		shard := &s.shards[kind][i]
		shard.mu.Lock()
		n += len(shard.buckets)
		shard.mu.Unlock()
	}
	return n
}
