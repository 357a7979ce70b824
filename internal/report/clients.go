package report

import (
	"cmp"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/caddyrobots/caddy-robots/internal/catalog"
)

// kind is what a client limit counts.
type kind int

const (
	pages kind = iota
	forms      // posts to a sign-in, sign-up or comment form
	kinds
)

// thresholds, in requests of one kind.
var thresholds = [kinds]struct {
	// A client hammers one path with this many in a minute or, if it never
	// loads a page's resources, for each day of the log.
	hammerPeak, hammerPerDay int64
	// A client that loads no resources is no person above this many a minute.
	inhuman int64
	// No limit is suggested below this many a minute.
	lowestLimit int64
}{
	pages: {hammerPeak: 30, hammerPerDay: 50, inhuman: 120, lowestLimit: 120},
	forms: {hammerPeak: 10, hammerPerDay: 20, inhuman: 15, lowestLimit: 10},
}

const (
	maxClientsPerMinute = 100_000
	maxBusyClients      = 20_000
	browserBits         = 1 << 23
)

// clients finds those that hammer, and how fast the others ever go.
type clients struct {
	repeats *sketch[repeat]
	// browsers has a bit for each client that loaded a page's resources. A
	// collision can only make a robot pass for a person.
	browsers     []uint64
	sawResources bool

	minute     int64
	thisMinute map[netip.Addr][kinds]int32
	// busy holds every client that ever passed half of a lowest limit.
	busy map[netip.Addr]*busyClient
	// overflowed reports that one of the two maps had to leave a client out.
	overflowed bool

	key []byte // scratch
}

// repeat is one client's requests for one path.
type repeat struct {
	client          netip.Addr
	path, userAgent string
	posts           bool
	pace            pace
}

type busyClient struct {
	peak [kinds]int64
	// visitor is unset for a crawler, which is a matter for crawl rules: neither
	// to be spared nor a reason for a limit.
	visitor bool
	// spared is set for what no suggested limit may touch, whatever its pace.
	spared    bool
	userAgent string
}

func newClients() *clients {
	return &clients{repeats: newSketch[repeat](4096), browsers: make([]uint64, browserBits/64), busy: map[netip.Addr]*busyClient{}}
}

func (c *clients) browserBit(client netip.Addr) (word *uint64, bit uint64) {
	address := client.As16()
	position := xxhash.Sum64(address[:]) % browserBits
	return &c.browsers[position/64], 1 << (position % 64)
}

func (c *clients) loadsResources(client netip.Addr) bool {
	word, bit := c.browserBit(client)
	return *word&bit != 0
}

func (c *clients) add(r *request) {
	if !r.client.IsValid() {
		return
	}
	person := r.agent.IsPerson()
	if r.resource && person {
		word, bit := c.browserBit(r.client)
		*word |= bit
		c.sawResources = true
	}
	posts := r.Method != http.MethodGet && r.Method != http.MethodHead && r.Method != http.MethodOptions
	if r.resource && !posts {
		return
	}
	if person {
		c.addRepeat(r, posts)
	}
	c.addToMinute(r, posts && isForm(r.path))
}

func (c *clients) addRepeat(r *request, posts bool) {
	address := r.client.As16()
	if c.key = append(append(c.key[:0], address[:]...), 'G'); posts {
		c.key[len(address)] = 'P'
	}
	c.key = appendClipped(c.key, r.path)
	entry := c.repeats.add(c.key)
	switch entry.count {
	case 1:
		entry.value = repeat{client: r.client, path: entry.key[len(address)+1:], posts: posts}
	case 2: // most are never seen again, and need no copy
		entry.value.userAgent = clipped(r.UserAgent)
	}
	entry.value.pace.add(r)
}

func (c *clients) addToMinute(r *request, form bool) {
	if c.thisMinute == nil || r.minute != c.minute && !r.Late {
		c.minute, c.thisMinute = r.minute, make(map[netip.Addr][kinds]int32, len(c.thisMinute))
	}
	counts, held := c.thisMinute[r.client]
	if !held && len(c.thisMinute) >= maxClientsPerMinute {
		c.overflowed = true
		return
	}
	if counts[pages]++; form {
		counts[forms]++
	}
	c.thisMinute[r.client] = counts

	if 2*int64(counts[pages]) <= thresholds[pages].lowestLimit && 2*int64(counts[forms]) <= thresholds[forms].lowestLimit {
		return
	}
	busy := c.busy[r.client]
	if busy == nil {
		if len(c.busy) >= maxBusyClients {
			c.overflowed = true
			return
		}
		busy = &busyClient{userAgent: clipped(r.UserAgent)}
		c.busy[r.client] = busy
	}
	for k, count := range counts {
		busy.peak[k] = max(busy.peak[k], int64(count))
	}
	category := r.agent.Category
	if category.Crawls() && (r.identity == impostor || category != catalog.Search && category != catalog.AISearch) {
		return
	}
	guessing := category == catalog.Tool && form
	busy.visitor = true
	busy.spared = busy.spared || r.Authorized || !r.exposed || !r.agent.IsPerson() && !guessing
}

// isForm knows the forms that no person sends many times a minute. It holds
// for every path below one that it holds for, as limit_posts does.
func isForm(path string) bool {
	path = strings.ToLower(path)
	return slices.ContainsFunc(
		[]string{"login", "logon", "signin", "sign_in", "sign-in", "signup", "sign_up", "register", "password", "xmlrpc", "comment", "contact"},
		func(word string) bool { return strings.Contains(path, word) })
}

// inhuman reports whether the client's pace is beyond doubt a program's. Where
// no one loads resources, as behind a CDN, an office looks like a scraper.
func (c *clients) inhuman(client netip.Addr, k kind) bool {
	busy := c.busy[client]
	return busy != nil && busy.visitor && !busy.spared && busy.peak[k] > thresholds[k].inhuman &&
		!c.loadsResources(client) && (c.sawResources || k == forms)
}

// limit returns a number of requests a minute that an inhuman client passed
// and that cannot have refused any other, or 0. A bucket of n a minute never
// refuses a client that keeps to n/2 in each minute of the clock.
func (c *clients) limit(k kind) (perMinute, worst int64) {
	perMinute = thresholds[k].lowestLimit
	for client, busy := range c.busy {
		if c.inhuman(client, k) {
			worst = max(worst, busy.peak[k])
		} else if busy.visitor && !c.inhuman(client, pages) && !c.inhuman(client, forms) || c.loadsResources(client) {
			perMinute = max(perMinute, 2*busy.peak[k])
		}
	}
	perMinute = (perMinute + 9) / 10 * 10
	if c.overflowed || worst <= perMinute {
		return 0, 0
	}
	return perMinute, worst
}

func (c *clients) hammering(days int64) []Hammer {
	rows := []Hammer{}
	listed := map[netip.Addr]bool{}
	for _, entry := range c.repeats.ranked() {
		v, limits := entry.value, thresholds[pages]
		if v.posts {
			limits = thresholds[forms]
		}
		browser := c.loadsResources(v.client)
		if v.pace.peak >= limits.hammerPeak || !browser && entry.count >= days*limits.hammerPerDay {
			listed[v.client] = true
			rows = append(rows, Hammer{
				Path: printable(v.path), Posts: v.posts, Requests: entry.count, Approximate: entry.missed > 0,
				PeakPerMinute: v.pace.peak, LoadsResources: browser, UserAgent: printable(v.userAgent), address: v.client,
			})
		}
	}
	for client, busy := range c.busy {
		if !listed[client] && c.inhuman(client, pages) {
			rows = append(rows, Hammer{
				Requests: busy.peak[pages], Approximate: true,
				PeakPerMinute: busy.peak[pages], UserAgent: printable(busy.userAgent), address: client,
			})
		}
	}
	slices.SortStableFunc(rows, func(a, b Hammer) int {
		return cmp.Or(cmp.Compare(b.Requests, a.Requests), a.address.Compare(b.address))
	})
	rows = firstOf(rows, maxRows)
	for i := range rows {
		rows[i].Client = clientName(rows[i].address)
	}
	return rows
}
