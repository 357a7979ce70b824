package caddyrobots

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

func hourly(name string, burst int, p patience) charge {
	return charge{key: bucketKey{kind: listedBucket, name: name}, pace: pace{1.0 / 3600, burst}, patience: p, shared: true}
}

// testStore is the suite that every store passes. Rates are so slow that the time it takes does not count.
func testStore(t *testing.T, store bucketStore) {
	expect := func(refused bool, wait time.Duration, by int, charges ...charge) {
		t.Helper()
		if got := store.take(charges, time.Now()); got.refused != refused || got.wait.Round(time.Minute) != wait || got.by != by {
			t.Errorf("got %+v, want %v, %v, %d", got, refused, wait, by)
		}
	}
	small, large := hourly("small", 1, patience{}), hourly("large", 3, patience{})
	expect(false, 0, 0, large, small)
	for range 5 {
		expect(true, time.Hour, 1, large, small)
	}
	expect(false, 0, 0, large)
	expect(false, 0, 0, large)
	expect(true, time.Hour, 0, large)

	// A new pace counts at once and adds no tokens.
	large.pace = pace{1.0 / 7200, 10}
	expect(true, 2*time.Hour, 0, large)

	patient := hourly("patient", 1, patience{maxWait: 90 * time.Minute})
	expect(false, 0, 0, patient)
	expect(false, time.Hour, 0, patient)
	expect(true, 2*time.Hour, 0, patient)

	forgiven, firm := hourly("forgiven", 1, patience{time.Minute, true}), hourly("firm", 2, patience{})
	expect(false, 0, 0, forgiven)
	expect(false, time.Minute, 0, forgiven, firm)
	expect(false, time.Minute, 0, forgiven, firm)
	expect(true, time.Hour, 1, forgiven, firm)
	forgiven.patience = patience{}
	expect(true, time.Hour, 0, forgiven) // forgiveness left no debt

	var admitted atomic.Int32
	var clients sync.WaitGroup
	for range 64 {
		clients.Go(func() {
			if !store.take([]charge{hourly("raced", 5, patience{}), hourly("roomy", 100, patience{})}, time.Now()).refused {
				admitted.Add(1)
			}
		})
	}
	if clients.Wait(); admitted.Load() != 5 {
		t.Errorf("%d of 64 were admitted, want 5", admitted.Load())
	}
}

func TestMemoryStore(t *testing.T) { testStore(t, newMemoryStore()) }

// randomPace returns options, and the gap, count and burst that they ask for.
func randomPace(random *rand.Rand) (options []string, period time.Duration, requests, burst int) {
	period, burst = time.Duration(1+random.IntN(60))*time.Second, defaultBurst
	if random.IntN(3) == 0 {
		burst = 2 + random.IntN(9)
		options = append(options, "burst "+strconv.Itoa(burst))
	}
	if random.IntN(2) == 0 {
		return append(options, "crawl_delay "+period.String()), period, 1, burst
	}
	requests = 1 + random.IntN(20)
	return append(options, fmt.Sprintf("request_rate %d/%v", requests, period)), period, requests, max(burst, requests)
}

func TestAnObedientCrawlerIsNeverRefused(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 40 {
		options, period, requests, _ := randomPace(random)
		h, gap := provisionHandler(t, "", options...), period/time.Duration(requests)
		for i := range 500 {
			// Anywhere in its slot, as Bing reads a delay and as a network delivers.
			at := noon.Add(time.Duration(i)*gap + time.Duration(random.Int64N(int64(gap))))
			for _, a := range []ask{{ua: bingbot}, {ua: mj12bot}, {ua: mj12bot, target: "/a.css"}} {
				if d := decideAt(h, a, identityVerified, at); d.action != actionAllow {
					t.Fatalf("%q: request %d of %+v ended in %s", options, i, a, d.action)
				}
			}
		}
	}
}

func TestAGreedyCrawlerGetsItsRateAndNoMore(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for range 10 {
		options, period, requests, burst := randomPace(random)
		h, step := provisionHandler(t, "", options...), period/time.Duration(50*requests)
		var clock, admitted atomic.Int64
		var clients sync.WaitGroup
		for i := range 64 {
			clients.Go(func() {
				for range 100 {
					at := noon.Add(time.Duration(clock.Add(int64(step))))
					runtime.Gosched() // so that times arrive out of order
					if decideAt(h, ask{ua: mj12bot, ip: fmt.Sprintf("198.51.100.%d", i)}, identityUnknown, at).action == actionAllow {
						admitted.Add(1)
					}
				}
			})
		}
		clients.Wait()
		due := float64(burst) + float64(requests)*float64(clock.Load())/float64(period)
		if got := float64(admitted.Load()); got > due || got < due/2 {
			t.Errorf("%q: %v were admitted, %v were due", options, got, due)
		}
	}
}

func TestRetryAfterIsTrue(t *testing.T) {
	for _, tc := range []struct {
		options []string
		want    int
	}{
		{[]string{"crawl_delay 0.2"}, 1},
		{[]string{"crawl_delay 9.1"}, 10},
		{[]string{"crawl_delay 49"}, 49},
		{[]string{"crawl_delay 1", "request_rate 1/1m"}, 60},
		{[]string{"visit_time 13:00-14:00"}, 3600},
		{[]string{"visit_time 13:00-14:00", "timezone Europe/Prague", "crawl_delay 2h"}, 24 * 3600},
	} {
		h, bot := provisionHandler(t, "", append(tc.options, "burst 1")...), ask{ua: mj12bot}
		decideAt(h, bot, identityUnknown, noon)
		d := decideAt(h, bot, identityUnknown, noon)
		if retry := decideAt(h, bot, identityUnknown, noon.Add(time.Duration(d.retryAfter())*time.Second)); d.retryAfter() != tc.want || retry.action != actionAllow {
			t.Errorf("%q: Retry-After is %d, want %d; the retry ended in %s", tc.options, d.retryAfter(), tc.want, retry.action)
		}
	}
}

func TestRatesFollowTheTimeOfDay(t *testing.T) {
	h := provisionHandler(t, "", "request_rate 1/1h", "request_rate 50/1h 22:00-06:00", "burst 1")
	for _, tc := range []struct {
		after time.Duration
		want  int
	}{{0, 1}, {10*time.Hour - time.Second, 1}, {10 * time.Hour, 50}, {13 * time.Hour, 50}, {19 * time.Hour, 1}} {
		admitted := 0
		for decideAt(h, ask{ua: mj12bot}, identityUnknown, noon.Add(tc.after)).action == actionAllow && admitted < 100 {
			admitted++
		}
		if admitted != tc.want {
			t.Errorf("%v after noon %d were admitted, want %d", tc.after, admitted, tc.want)
		}
	}
}

func TestAClockThatStepsBackRefillsNothing(t *testing.T) {
	h, admitted := provisionHandler(t, "", "crawl_delay 1m"), 0
	for i := range 100 {
		if decideAt(h, ask{ua: mj12bot}, identityUnknown, noon.Add(-time.Duration(i%2)*time.Hour)).action == actionAllow {
			admitted++
		}
	}
	if admitted != defaultBurst {
		t.Errorf("%d were admitted", admitted)
	}
}

func TestSearchEnginesAreSlowedNotLost(t *testing.T) {
	for name, tc := range map[string]struct {
		global, rules, ua string
		want              string
	}{
		"an inherited delay":     {"", "crawl_delay 10", googlebot, "allow 0s, hold 2s, hold 2s, hold 2s"},
		"inherited into a group": {"", "crawl_delay 10\nagent Googlebot {\ndisallow /x\n}", googlebot, "allow 0s, hold 2s, hold 2s, hold 2s"},
		"the * group":            {"", "agent * {\ncrawl_delay 10\n}", googlebot, "allow 0s, hold 2s, hold 2s, hold 2s"},
		"its own delay":          {"", "agent Googlebot {\ncrawl_delay 1\n}", googlebot, "allow 0s, hold 1s, hold 2s, throttle 3s"},
		"its family's delay":     {"", "agent Yandex {\ncrawl_delay 10\n}", yandexbot, "allow 0s, throttle 10s, throttle 10s, throttle 10s"},
		"its category's delay":   {"", "agent category:search {\ncrawl_delay 10\n}", googlebot, "allow 0s, throttle 10s, throttle 10s, throttle 10s"},
		"a longer max_wait":      {"", "max_wait 15s\nagent Googlebot {\ncrawl_delay 10\n}", googlebot, "allow 0s, hold 10s, throttle 20s, throttle 20s"},
		"a lifted delay":         {"", "crawl_delay 10\nagent Googlebot {\ncrawl_delay 0\n}", googlebot, "allow 0s, allow 0s, allow 0s, allow 0s"},
		"an inherited time":      {"", "visit_time 13:00-14:00", googlebot, "hold 2s, hold 2s, hold 2s, hold 2s"},
		"its own time":           {"", "agent Googlebot {\nvisit_time 13:00-14:00\n}", googlebot, "closed 1h0m0s, closed 1h0m0s, closed 1h0m0s, closed 1h0m0s"},
		"the budget":             {"budget 2/1h", "disallow /x", googlebot, "allow 0s, allow 0s, hold 2s, hold 2s"},
		"a page limit":           {"", "limit_pages 1/1h", googlebot, "allow 0s, allow 0s, allow 0s, allow 0s"},
		"no search engine":       {"", "crawl_delay 10", gptbot, "allow 0s, throttle 10s, throttle 10s, throttle 10s"},
	} {
		h, got := provisionHandler(t, tc.global, tc.rules, "burst 1"), ""
		// False and unproven claims must leave the real crawler's tokens alone.
		for range 50 {
			decideAt(h, ask{ua: tc.ua}, identityImpostor, noon)
			decideAt(h, ask{ua: tc.ua}, identityUnknown, noon)
		}
		for range 4 {
			d := decideAt(h, ask{ua: tc.ua}, identityVerified, noon)
			got += fmt.Sprintf(", %s %v", d.action, d.wait)
		}
		if got[2:] != tc.want {
			t.Errorf("%s: %s, want %s", name, got[2:], tc.want)
		}
	}
}

func TestHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		app := &App{state: newState()}
		app.release, app.releaseHeld = context.WithCancel(t.Context())
		held := func(ctx context.Context) (bool, time.Duration) {
			start := time.Now()
			return app.hold(ctx, time.Minute), time.Since(start)
		}
		if stayed, took := held(t.Context()); !stayed || took != time.Minute {
			t.Errorf("a hold: %v, %v", stayed, took)
		}
		leaving, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if stayed, took := held(leaving); stayed || took != time.Second {
			t.Errorf("a client that leaves: %v, %v", stayed, took)
		}
		for range maxHeld {
			go app.hold(t.Context(), time.Hour)
		}
		synctest.Wait()
		if stayed, took := held(t.Context()); !stayed || took != 0 {
			t.Errorf("past the cap: %v, %v", stayed, took)
		}
		app.releaseHeld()
		if synctest.Wait(); app.state.held.Load() != 0 {
			t.Errorf("%d are still held", app.state.held.Load())
		}
	})
}

func TestAReloadEndsHolds(t *testing.T) {
	c := newTestCaddy(t)
	c.dns.serve(t, crawlerZone, nil)
	config := robots("crawl_delay 1h", "burst 1", "max_wait 1h")
	c.reload(config)
	bot := ask{ua: googlebot, ip: googleV4}
	c.settled(ask{ua: googlebot, ip: googleV4, target: "/robots.txt"})
	c.expect(bot, 200)
	done := make(chan int)
	go func() { done <- c.do(bot).status }()
	eventually(t, "the hold", func() bool { return c.app().state.held.Load() == 1 })
	c.reload(config)
	if status := <-done; status != http.StatusOK {
		t.Errorf("the held request got %d", status)
	}
}

func TestHoursOfRefusalsAreReportedRarely(t *testing.T) {
	core, logs := observer.New(zap.WarnLevel)
	app, d := &App{state: newState(), logger: zap.New(core)}, &decision{}
	for hours, want := range map[int]int{2: 0, 4: 1, 14: 1, 16: 2} {
		d.agent.Name = strconv.Itoa(hours)
		for minute := 0; minute < hours*60; minute += 10 {
			app.noteSearchRefusal(d, "a.example", noon.Add(time.Duration(minute)*time.Minute))
		}
		if got := len(logs.TakeAll()); got != want {
			t.Errorf("%d warnings in %d hours, want %d", got, hours, want)
		}
	}
	for day := range 3 {
		app.noteSearchRefusal(d, "a.example", noon.AddDate(0, 1, day))
	}
	if logs.Len() != 0 {
		t.Error("one refusal a day was reported")
	}
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// flood sends n requests each from new addresses, with new names, and to new hosts.
func flood(h *Handler, n int) {
	for i := range n {
		text := strconv.Itoa(i)
		decideAt(h, ask{method: "POST", ip: netip.AddrFrom4([4]byte{11, byte(i >> 16), byte(i >> 8), byte(i)}).String()}, identityUnknown, noon)
		decideAt(h, ask{ua: "Mozilla/5.0 (compatible; Flood" + text + "Bot/1.0; +https://flood.example)"}, identityUnknown, noon)
		decideAt(h, ask{ua: gptbot, host: text + ".example"}, []identity{identityUnknown, identityVerified}[i%2], noon)
	}
}

func TestAFloodEvictsNoDebt(t *testing.T) {
	h := provisionHandler(t, "", "crawl_delay 1h", "limit_posts 3/1h")
	debtors := []ask{{ua: gptbot, host: "a.example"}, {ua: mj12bot}, {ua: unlisted}, {method: "POST"}}
	for range 3 {
		for _, a := range debtors {
			decideAt(h, a, identityUnknown, noon)
		}
	}
	flood(h, 120_000)
	for _, a := range debtors {
		if d := decideAt(h, a, identityUnknown, noon); !d.action.refuses() {
			t.Errorf("%+v got a fresh bucket", a)
		}
	}
	for kind, sizes := range bucketKinds {
		if n := h.app.state.buckets.count(bucketKind(kind)); n > sizes.shards*sizes.perShard+2 {
			t.Errorf("%d %s buckets", n, sizes.name)
		}
	}
	if d := decideAt(h, ask{method: "POST", ip: "192.0.2.1"}, identityUnknown, noon); d.action != actionAllow {
		t.Errorf("a new visitor's POST ended in %s", d.action)
	}
}
