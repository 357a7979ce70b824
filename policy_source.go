package caddyrobots

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddyrobots/caddy-robots/internal/robotstxt"
)

const (
	// maxFileSize is eight times what crawlers read.
	maxFileSize = 4 << 20
	// fileCheckInterval is how often a policy file is read again while bots come.
	fileCheckInterval = time.Second
	// fileSettleTime keeps a file that is being written from being published.
	fileSettleTime = 300 * time.Millisecond
)

// policySource gives a handler its current policy. A nil source has none.
type policySource struct {
	*localPolicy
	// site is set if each host's own robots.txt is part of the policy.
	site *siteReader
}

// localPolicy follows the config, its file and daylight saving. Sites with the same config share one.
type localPolicy struct {
	compiler *compiler
	path     string
	logger   *zap.Logger

	policy atomic.Pointer[policy]
	// checkedAt is when the file was last read.
	checkedAt atomic.Pointer[time.Time]

	mu       sync.Mutex
	imported []byte
	missing  bool
}

func (a *App) newPolicySource(config *Policy, fromSite bool, server *caddyhttp.Server, hosts []string) (*policySource, error) {
	if fromSite && config.File != "" {
		return nil, errFileAndSite
	}
	if !fromSite && config.File == "" && !config.publishesLines() {
		return nil, nil
	}
	key, err := json.Marshal(config)
	if err != nil {
		return nil, err
	}
	local := a.policies[string(key)]
	if local == nil {
		if local, err = newLocalPolicy(config, a); err != nil {
			return nil, err
		}
		a.policies[string(key)] = local
	}
	source := &policySource{localPolicy: local}
	if fromSite {
		source.site = &siteReader{app: a, compiler: local.compiler, server: server, hosts: hosts}
	}
	return source, nil
}

var errFileAndSite = errors.New("file and from_site are two sources for one policy: keep one")

func newLocalPolicy(config *Policy, app *App) (local *localPolicy, err error) {
	local = &localPolicy{logger: app.logger}
	if local.compiler, err = newCompiler(config, app.catalog); err != nil {
		return nil, err
	}
	if config.File != "" {
		if local.path, err = expandPlaceholders(config.File); err != nil {
			return nil, fmt.Errorf("file: %w", err)
		}
		if local.imported, _, err = readPolicyFile(local.path); err != nil {
			return nil, fmt.Errorf("file: %w", err)
		}
		logProblems(app.logger.With(zap.String("file", local.path)), local.imported)
	}
	now := time.Now()
	compiled := local.compiler.compile(local.imported, now)
	if config.File == "" && len(compiled.body) > local.compiler.readable() {
		return nil, errors.New("robots.txt would be over 500 KiB, which is all that crawlers read: use * in place of long lists and globs")
	}
	local.policy.Store(compiled)
	local.checkedAt.Store(&now)
	return local, nil
}

// current returns the policy for a request. Only if mayWait is set does it wait for a site's first answer.
func (s *policySource) current(req *request, mayWait bool, now time.Time) *policy {
	if s.site == nil || s.site.server == nil {
		return s.at(now)
	}
	if p := s.site.policyFor(req.live, req.hostName(), mayWait, now); p != nil {
		return p
	}
	provisional := *s.at(now)
	provisional.provisional = true
	return &provisional
}

// namedInBrowser finds a name from the config in a User-Agent that looks like a
// person's. Names from files do not count: they are copied from long, careless lists.
func (s *policySource) namedInBrowser(userAgent string) string {
	if s == nil {
		return ""
	}
	return s.compiler.unlistedNames.FindInBrowser(userAgent)
}

func (l *localPolicy) at(now time.Time) *policy {
	if p := l.policy.Load(); l.compiler.made(p, now) && !l.checkIsDue(now) {
		return p
	}
	// While one request looks, the others go on with the last policy.
	if l.mu.TryLock() {
		defer l.mu.Unlock()
		if changed := l.checkIsDue(now) && l.rereadLocked(now); changed || !l.compiler.made(l.policy.Load(), now) {
			l.policy.Store(l.compiler.compile(l.imported, now))
		}
	}
	return l.policy.Load()
}

func (l *localPolicy) checkIsDue(now time.Time) bool {
	return l.path != "" && now.Sub(*l.checkedAt.Load()).Abs() >= fileCheckInterval
}

// rereadLocked compares contents, since a deployment may keep a file's size and time.
func (l *localPolicy) rereadLocked(now time.Time) (changed bool) {
	l.checkedAt.Store(&now)
	data, modified, err := readPolicyFile(l.path)
	if err != nil && !l.missing {
		l.logger.Warn("cannot read the policy file; the last policy stays in force", zap.Error(err))
	}
	if l.missing = err != nil; l.missing || bytes.Equal(data, l.imported) || now.Sub(modified).Abs() < fileSettleTime {
		return false
	}
	l.imported = data
	logger := l.logger.With(zap.String("file", l.path))
	logger.Info("the policy file changed")
	logProblems(logger, data)
	return true
}

func readPolicyFile(path string) (data []byte, modified time.Time, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, modified, err
	}
	defer file.Close()
	if data, err = io.ReadAll(io.LimitReader(file, maxFileSize+1)); err != nil {
		return nil, modified, err
	}
	if len(data) > maxFileSize {
		return nil, modified, fmt.Errorf("%s is over 4 MiB, and crawlers read only 500 KiB: shorten it", path)
	}
	info, err := file.Stat()
	if err != nil {
		return nil, modified, err
	}
	return data, info.ModTime(), nil
}

func logProblems(logger *zap.Logger, data []byte) {
	file := robotstxt.Parse(data)
	for _, problem := range append(file.Problems, file.JoinedGroups()...) {
		logger.Warn("robots.txt: "+problem.Message, zap.Int("line", problem.Line))
	}
}
