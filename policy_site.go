package caddyrobots

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"
	"golang.org/x/time/rate"
)

const (
	siteRefreshInterval = time.Minute
	siteRetryInterval   = 5 * time.Second
	// siteIdleTime is when the file of a host that nobody asks for is forgotten.
	siteIdleTime = 7 * 24 * time.Hour

	// Hosts that the config does not name are the client's choice. Their files
	// are bounded in sum, each counting as at least siteFileOverhead.
	unnamedHostsSize = 8 << 20
	siteFileOverhead = 2 << 10
	// Their first fetches and their refreshes each have this pace.
	unnamedFetchRate, unnamedFetchBurst = 2, 32
)

// siteFiles keeps the robots.txt of each host over reloads.
type siteFiles struct {
	firstFetches, refreshes, logs *rate.Limiter

	mu    sync.RWMutex
	files map[siteKey]*siteFile
}

func newSiteFiles() *siteFiles {
	return &siteFiles{
		firstFetches: rate.NewLimiter(unnamedFetchRate, unnamedFetchBurst),
		refreshes:    rate.NewLimiter(unnamedFetchRate, unnamedFetchBurst),
		logs:         rate.NewLimiter(rate.Every(time.Minute), 10),
		files:        make(map[siteKey]*siteFile),
	}
}

type siteKey struct {
	listener, host string
}

type siteFile struct {
	named bool
	// tried is closed when the first fetch has ended.
	tried chan struct{}
	// size and usedAt are read without mu, for eviction.
	size, usedAt atomic.Int64

	mu sync.Mutex
	// answer is the last good one, or nil.
	answer            *siteAnswer
	policy            *policy
	refreshAt         time.Time
	fetching, failing bool
	// fetchedUnder ends with the config that last fetched the file.
	fetchedUnder context.Context
}

// siteReader gives one handler the policy of each host.
type siteReader struct {
	app      *App
	compiler *compiler
	// server is nil for a command, which fetches nothing.
	server *caddyhttp.Server
	// hosts are the site's names in the config.
	hosts []string
}

// policyFor returns nil while the host's file is not known.
func (s *siteReader) policyFor(r *http.Request, host string, mayWait bool, now time.Time) *policy {
	file := s.app.state.siteFiles.find(siteKey{first(s.server.Listen), host}, s.hosts, now)
	if file == nil {
		return nil
	}
	file.usedAt.Store(now.Unix())
	if file.claimFetch(s, now) {
		fetch := newSiteFetch(r, host, s.server)
		if !s.app.tasks.start(func(ctx context.Context) { s.refresh(ctx, file, fetch) }) {
			s.finish(file, nil, context.Canceled, host)
		}
	}
	if mayWait {
		select {
		case <-file.tried:
		default:
			sleep(file.tried, r.Context().Done(), siteFetchTimeout)
		}
	}
	file.mu.Lock()
	defer file.mu.Unlock()
	if file.answer != nil && !s.compiler.made(file.policy, now) {
		file.policy = s.compiler.compile(file.answer.body, now)
		file.policy.elsewhere = file.answer.elsewhere && !s.compiler.generates
		file.size.Store(int64(len(file.answer.body) + len(file.policy.body)))
	}
	return file.policy
}

// claimFetch reports whether the caller is to fetch the file.
func (f *siteFile) claimFetch(s *siteReader, now time.Time) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	// A reload is how operators ask for a fresh look.
	reloaded := f.fetchedUnder != nil && f.fetchedUnder.Err() != nil && s.app.tasks.ctx.Err() == nil
	if f.fetching || now.Before(f.refreshAt) && !reloaded ||
		f.fetchedUnder != nil && !f.named && !s.app.state.siteFiles.refreshes.AllowN(now, 1) {
		return false
	}
	f.fetching, f.fetchedUnder = true, s.app.tasks.ctx
	return true
}

func (s *siteReader) refresh(ctx context.Context, file *siteFile, fetch *siteFetch) {
	answer, err := fetch.run(ctx)
	if ctx.Err() != nil {
		err = context.Canceled
	}
	s.finish(file, answer, err, fetch.host)
}

func (s *siteReader) finish(file *siteFile, answer *siteAnswer, err error, host string) {
	logger := s.app.logger.With(zap.String("host", host))
	file.mu.Lock()
	defer file.mu.Unlock()
	// Invented hosts must not fill the log.
	mayLog := func() bool { return file.named || s.app.state.siteFiles.logs.Allow() }
	switch {
	case errors.Is(err, context.Canceled):
	case err != nil:
		if !file.failing && mayLog() {
			logger.Warn("cannot read the site's robots.txt; the last policy stays in force", zap.Error(err))
		}
		file.failing, file.refreshAt = true, time.Now().Add(siteRetryInterval)
	default:
		if file.answer == nil || file.answer.elsewhere != answer.elsewhere || !bytes.Equal(file.answer.body, answer.body) {
			file.answer, file.policy = answer, nil
			file.size.Store(int64(len(answer.body)))
			if answer.elsewhere && mayLog() {
				logger.Warn("the site redirects its robots.txt to another host, so its rules are not enforced here; use the file option")
			} else if !answer.elsewhere && mayLog() {
				logProblems(logger, answer.body)
			}
		}
		file.failing, file.refreshAt = false, time.Now().Add(siteRefreshInterval)
	}
	file.fetching = false
	select {
	case <-file.tried:
	default:
		close(file.tried)
	}
}

// find returns nil for a new host while hosts are being invented too fast.
func (s *siteFiles) find(key siteKey, namedHosts []string, now time.Time) *siteFile {
	s.mu.RLock()
	file := s.files[key]
	s.mu.RUnlock()
	if file != nil {
		return file
	}
	named := slices.Contains(namedHosts, key.host)
	s.mu.Lock()
	defer s.mu.Unlock()
	if file = s.files[key]; file == nil && (named || s.firstFetches.AllowN(now, 1)) {
		s.evictLocked(now)
		file = &siteFile{named: named, tried: make(chan struct{})}
		file.usedAt.Store(now.Unix())
		key.host = strings.Clone(key.host)
		s.files[key] = file
	}
	return file
}

// evictLocked drops idle files, then the unnamed ones that were used longest ago.
func (s *siteFiles) evictLocked(now time.Time) {
	type candidate struct {
		key          siteKey
		size, usedAt int64
	}
	var unnamed []candidate
	var total int64
	for key, file := range s.files {
		c := candidate{key, file.size.Load() + siteFileOverhead, file.usedAt.Load()}
		if now.Sub(time.Unix(c.usedAt, 0)) > siteIdleTime {
			delete(s.files, key)
		} else if !file.named {
			unnamed, total = append(unnamed, c), total+c.size
		}
	}
	slices.SortFunc(unnamed, func(a, b candidate) int { return int(a.usedAt - b.usedAt) })
	for ; total > unnamedHostsSize; unnamed = unnamed[1:] {
		delete(s.files, unnamed[0].key)
		total -= unnamed[0].size
	}
}
