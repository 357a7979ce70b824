//go:build unix

package caddyrobots

import (
	"net"
	"net/http"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

const redisPassword = "hunter2-secret"

// testRedis is a real redis-server on loopback.
type testRedis struct {
	tb      testing.TB
	address string
	process *exec.Cmd
	client  *redis.Client
}

func startRedis(tb testing.TB) *testRedis {
	tb.Helper()
	if _, err := exec.LookPath("redis-server"); err != nil {
		tb.Skip("redis-server is not installed, so shared buckets are not tested")
	}
	r := &testRedis{tb: tb, address: freeAddress(tb)}
	options, err := (&Redis{URL: r.url()}).options()
	if err != nil {
		tb.Fatal(err)
	}
	r.client = redis.NewClient(options)
	r.start()
	tb.Cleanup(func() { r.client.Close(); r.kill() })
	return r
}

func (r *testRedis) start() {
	_, port, _ := net.SplitHostPort(r.address)
	r.process = exec.Command("redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", "--requirepass", redisPassword, "--dir", r.tb.TempDir())
	if err := r.process.Start(); err != nil {
		r.tb.Fatal(err)
	}
	eventually(r.tb, "redis-server", func() bool {
		conn, err := net.Dial("tcp", r.address)
		return err == nil && conn.Close() == nil
	})
}

func (r *testRedis) kill() {
	_ = r.process.Process.Kill()
	_ = r.process.Wait()
}

func (r *testRedis) signal(signal syscall.Signal) {
	if err := r.process.Process.Signal(signal); err != nil {
		r.tb.Error(err)
	}
}

func (r *testRedis) url() string {
	return "redis://:" + redisPassword + "@" + r.address
}

// decisions counts the scripts that Redis has run.
func (r *testRedis) decisions() int {
	n, _ := strconv.Atoi(first(regexp.MustCompile(`cmdstat_time:calls=(\d+)`).FindStringSubmatch(r.client.Info(r.tb.Context(), "commandstats").Val() + "cmdstat_time:calls=0")[1:]))
	return n
}

// server is another server's store. It is patient, so that a busy test machine is no outage.
func (r *testRedis) server(options ...string) *Handler {
	h := provisionHandler(r.tb, "redis "+r.url(), append(options, "disallow /x")...)
	store, err := newRedisStore(h.app.Redis, h.app.state, h.app.tasks, h.app.logger)
	if err != nil {
		r.tb.Fatal(err)
	}
	r.tb.Cleanup(func() { store.client.Close() })
	store.patience, h.app.shared = time.Minute, store
	return h
}

// spread deals requests to servers in turn, as a balancer does.
type spread struct {
	mu     sync.Mutex
	stores []bucketStore
}

func (s *spread) take(charges []charge, now time.Time) grant {
	s.mu.Lock()
	s.stores = append(s.stores[1:], s.stores[0])
	store := s.stores[0]
	s.mu.Unlock()
	return store.take(charges, now)
}

func TestRedisStore(t *testing.T) {
	r := startRedis(t)
	testStore(t, r.server().app.shared)
	r.client.FlushAll(t.Context())
	testStore(t, &spread{stores: []bucketStore{r.server().app.shared, r.server().app.shared, r.server().app.shared}})

	for _, key := range r.client.Keys(t.Context(), "*").Val() {
		if !strings.HasPrefix(key, "caddy-robots:v1:") || r.client.TTL(t.Context(), key).Val() <= 0 {
			t.Errorf("%s has no prefix and version, or does not expire", key)
		}
	}
}

func TestRedisVersion1Opens(t *testing.T) {
	r := startRedis(t)
	now := r.client.Time(t.Context()).Val().UnixMicro()
	r.client.Set(t.Context(), "caddy-robots:v1:listed:a.example:MJ12bot:page:0", "0.5 "+strconv.FormatInt(now, 10), time.Hour)
	if d := decideAt(r.server("crawl_delay 1h"), ask{ua: mj12bot, host: "a.example"}, identityUnknown, time.Now()); d.wait.Round(time.Minute) != 30*time.Minute {
		t.Errorf("half a token gave %s and a wait of %v", d.action, d.wait)
	}
}

func TestWhatTouchesRedis(t *testing.T) {
	r := startRedis(t)
	options := []string{"crawl_delay 1h", "limit_posts 1/1h", "limit_pages 1000/1h"}
	one, other := r.server(options...), r.server(options...)
	decideAt(one, ask{}, identityUnknown, time.Now())
	if r.decisions() != 0 {
		t.Error("a person's page view went to Redis")
	}
	for _, a := range []ask{{method: "POST"}, {ua: mj12bot}} {
		for decideAt(one, a, identityUnknown, time.Now()).action == actionAllow {
			continue
		}
		before := r.decisions()
		var clients sync.WaitGroup
		for range 64 {
			clients.Go(func() {
				for _, h := range []*Handler{one, other, one, other} {
					if d := decideAt(h, a, identityUnknown, time.Now()); !d.action.refuses() {
						t.Errorf("%+v: %s", a, d.action)
					}
				}
			})
		}
		if clients.Wait(); r.decisions() != before+1 {
			t.Errorf("%+v: a refused flood sent %d commands, want 1", a, r.decisions()-before)
		}
	}
}

func TestServersOnDifferentPortsShareALimit(t *testing.T) {
	r := startRedis(t)
	config := robots("limit_posts 1/1h")
	config.global = "redis " + r.url()
	for _, status := range []int{http.StatusOK, http.StatusTooManyRequests} {
		t.Run(strconv.Itoa(status), func(t *testing.T) {
			c := startCaddy(t, config)
			eventually(t, "the connection", func() bool { return c.app().redis.probe(t.Context(), time.Minute) == nil && !c.app().redis.down.Load() })
			c.app().redis.patience = time.Minute
			c.expect(ask{method: "POST"}, status)
		})
	}
}

func TestRedisOutages(t *testing.T) {
	r := startRedis(t)
	t.Setenv("ROBOTS_TEST_REDIS", r.url())
	config := robots("crawl_delay 1h")
	config.global = "redis {env.ROBOTS_TEST_REDIS} {\nprefix fleet\n}"
	r.kill()
	c := startCaddy(t, config)
	hosts := 0
	awaitSharing := func() (a ask) {
		eventually(t, "sharing", func() bool {
			down := &c.app().redis.down
			if down.Load() {
				return false
			}
			hosts++
			a = ask{ua: mj12bot, host: strconv.Itoa(hosts) + ".example"}
			return c.do(a).status == http.StatusOK && !down.Load() && len(r.client.Keys(t.Context(), "fleet:v1:listed:"+a.host+"*").Val()) == 1
		})
		return a
	}
	c.expect(ask{ua: mj12bot}, 200, 200, 200, 429)
	r.start()
	for _, outage := range []struct{ begin, end func() }{
		{func() { r.signal(syscall.SIGSTOP) }, func() { r.signal(syscall.SIGCONT) }},
		{r.kill, r.start},
	} {
		bot := awaitSharing()
		warnings := c.logged("Redis is unavailable")
		outage.begin()
		c.expect(bot, 200, 200, 429, 429)
		if c.logged("Redis is unavailable") != warnings+1 || !strings.Contains(gatherMetrics(t), "caddy_robots_redis_up 0") {
			t.Error("the outage is not in the log once, or not in the metrics")
		}
		outage.end()
		awaitSharing()
		c.expect(bot, 429)
	}
	if c.logged(redisPassword) > 0 {
		t.Error("the password is in the log")
	}
}
