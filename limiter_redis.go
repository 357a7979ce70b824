package caddyrobots

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"hash/maphash"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
	"go.uber.org/zap"
)

const (
	// redisPatience keeps a request's whole cost under 50 ms.
	redisPatience = 45 * time.Millisecond
	// A probe may take longer, since it has to connect.
	redisProbeTimeout  = 2 * time.Second
	redisProbeInterval = 500 * time.Millisecond

	defaultRedisPrefix = "caddy-robots"
	// redisFormat is the version of the keys and of their values.
	redisFormat = "v1"
)

//go:embed limiter_redis.lua
var takeSource string

var takeScript = redis.NewScript(takeSource)

// Redis shares crawler buckets, the budget and `limit_posts` between servers.
type Redis struct {
	// The address of Redis or Valkey: redis://[user:password@]host:port[/db],
	// rediss:// for TLS, or unix://. It may hold {env.*} placeholders.
	URL string `json:"url"`

	// What the keys start with. Default: caddy-robots.
	Prefix string `json:"prefix,omitempty"`
}

// options never quotes the URL in an error, since it may hold a password.
func (r *Redis) options() (*redis.Options, error) {
	address, err := expandPlaceholders(r.URL)
	if err != nil {
		return nil, errors.New("a placeholder in the URL is empty or unknown")
	}
	options, err := redis.ParseURL(address)
	if err != nil {
		return nil, errors.New("the URL is not valid: write redis://[user:password@]host:port[/db] or rediss://..., and escape special characters in the password")
	}
	options.ContextTimeoutEnabled = true
	options.MaxRetries, options.DialerRetries = -1, 1 // a retry could spend a token twice
	options.Protocol, options.DisableIdentity = 2, true
	options.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	return options, nil
}

// redisStore decides in Redis and mirrors each token in the local store, which
// refuses known floods by itself and takes over while Redis is away.
type redisStore struct {
	local    *memoryStore
	client   *redis.Client
	prefix   string
	patience time.Duration
	tasks    *tasks
	logger   *zap.Logger
	outages  prometheus.Counter

	// gates let one request of a client ask at a time, so that the rest learn from its answer.
	gates [256]chan struct{}
	down  atomic.Bool
}

var quietRedisLog sync.Once

// debugLog takes the client library's line for every failed dial.
type debugLog struct{}

func (debugLog) Printf(_ context.Context, format string, args ...any) {
	caddy.Log().Named("robots.redis").Sugar().Debugf(format, args...)
}

// newRedisStore does not connect.
func newRedisStore(config *Redis, state *state, tasks *tasks, logger *zap.Logger) (*redisStore, error) {
	options, err := config.options()
	if err != nil {
		return nil, err
	}
	quietRedisLog.Do(func() { redis.SetLogger(debugLog{}) })
	s := &redisStore{
		local: state.buckets, outages: state.metrics.redisOutages, client: redis.NewClient(options), tasks: tasks, logger: logger, patience: redisPatience,
		prefix: cmp.Or(config.Prefix, defaultRedisPrefix) + ":" + redisFormat,
	}
	for i := range s.gates {
		s.gates[i] = make(chan struct{}, 1)
	}
	return s, nil
}

// connect spares the first request the handshake.
func (s *redisStore) connect() {
	s.tasks.start(func(ctx context.Context) {
		if err := s.probe(ctx, redisProbeTimeout); err != nil {
			s.fail(err)
		}
	})
}

func (s *redisStore) take(charges []charge, now time.Time) grant {
	if s.down.Load() {
		return s.local.take(charges, now)
	}
	if g, _ := s.askLocally(charges, now); g.refused {
		return g
	}

	ctx, cancel := context.WithTimeout(context.Background(), s.patience)
	defer cancel()
	who := charges[slices.IndexFunc(charges, isShared)].key
	gate := s.gates[maphash.Comparable(s.local.seed, bucketKey{name: who.name, addr: who.addr})%uint64(len(s.gates))]
	select {
	case gate <- struct{}{}:
		defer func() { <-gate }()
	case <-ctx.Done():
		return s.takeUnasked(charges, now)
	}

	g, shared := s.askLocally(charges, now)
	if g.refused {
		return g
	}
	if len(shared) == 0 || s.down.Load() {
		return s.local.take(charges, now)
	}
	deadline, _ := ctx.Deadline()
	hadTime := time.Until(deadline) > s.patience/2
	answers, err := s.ask(ctx, shared)
	if err != nil && !hadTime {
		return s.takeUnasked(charges, now) // the queue is at fault, not Redis
	} else if err != nil {
		s.fail(err)
		return s.local.take(charges, now)
	}
	answeredAt := time.Now()
	s.local.withBuckets(charges, now, func() {
		for i, c := range shared {
			c.wait, c.bucket.dueAt = answers[i].wait, answeredAt.Add(answers[i].nextWait)
			if answers[i].nextWait == 0 {
				c.bucket.dueAt = time.Time{}
			}
		}
		g = settle(charges, now)
	})
	return g
}

// takeUnasked decides a request that ran out of time behind its client's others.
// A bucket that was empty at Redis's last word is taken to be empty still.
func (s *redisStore) takeUnasked(charges []charge, now time.Time) (g grant) {
	s.local.withBuckets(charges, now, func() {
		for i := range charges {
			if c := &charges[i]; !c.bucket.dueAt.IsZero() {
				c.wait = max(c.wait, time.Duration(float64(time.Second)/c.perSecond))
			}
		}
		g = settle(charges, now)
	})
	return g
}

func isShared(c charge) bool { return c.shared }

// askLocally spends nothing. It returns the charges that Redis must decide,
// without those of a flood of new keys, which would grow Redis without bound.
func (s *redisStore) askLocally(charges []charge, now time.Time) (g grant, shared []*charge) {
	s.local.withBuckets(charges, now, func() {
		if g = judge(charges); g.refused {
			return
		}
		for i := range charges {
			if c := &charges[i]; c.shared && !c.bucket.crowded {
				shared = append(shared, c)
			}
		}
	})
	return g, shared
}

// redisAnswer gives the time until this request's token, and until the one after.
type redisAnswer struct {
	wait, nextWait time.Duration
}

func (s *redisStore) ask(ctx context.Context, charges []*charge) ([]redisAnswer, error) {
	keys, args := make([]string, 0, len(charges)), make([]any, 0, 4*len(charges))
	for _, c := range charges {
		keys = append(keys, s.keyText(c.key))
		args = append(args, c.perSecond, c.burst, c.maxWait.Microseconds(), c.forgiving)
	}
	micros, err := takeScript.Run(ctx, s.client, keys, args...).Int64Slice()
	if err != nil {
		return nil, err
	}
	if len(micros) != 2*len(charges) {
		return nil, fmt.Errorf("got %d numbers for %d buckets", len(micros), len(charges))
	}
	answers := make([]redisAnswer, len(charges))
	for i := range answers {
		answers[i] = redisAnswer{time.Duration(micros[2*i]) * time.Microsecond, time.Duration(micros[2*i+1]) * time.Microsecond}
	}
	return answers, nil
}

func (s *redisStore) keyText(key bucketKey) string {
	who, use := key.name, "page"
	if key.kind == clientBucket {
		who = netip.AddrFrom16(key.addr).Unmap().String()
	}
	if key.resource {
		use = "resource"
	}
	return fmt.Sprintf("%s:%s:%s:%s:%s:%x", s.prefix, bucketKinds[key.kind].name, key.scope, who, use, key.window)
}

// probe runs the real script, since a replica or a full Redis answers PING too.
func (s *redisStore) probe(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	_, err := s.ask(ctx, []*charge{{key: bucketKey{scope: "/probe"}, pace: pace{perSecond: 1000, burst: 1000}}})
	return err
}

// fail hands over to the local buckets until Redis answers in time again.
func (s *redisStore) fail(cause error) {
	if s.tasks.ctx.Err() != nil || !s.down.CompareAndSwap(false, true) {
		return
	}
	s.outages.Inc()
	s.logger.Warn("Redis is unavailable; this server limits by itself until it is back", zap.Error(cause))
	s.tasks.start(func(ctx context.Context) {
		for sleep(ctx.Done(), nil, redisProbeInterval) {
			if s.probe(ctx, redisProbeTimeout) == nil && s.probe(ctx, s.patience) == nil {
				s.down.Store(false)
				s.logger.Info("Redis is back; buckets are shared again")
				return
			}
		}
	})
}

var (
	_ bucketStore = (*memoryStore)(nil)
	_ bucketStore = (*redisStore)(nil)
)
