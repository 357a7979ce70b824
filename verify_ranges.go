package caddyrobots

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net/netip"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/certmagic"
	"go.uber.org/zap"

	"github.com/caddyrobots/caddy-robots/internal/catalog"
	"github.com/caddyrobots/caddy-robots/internal/ranges"
)

const (
	// A list says no only while it is fresh, so it is renewed a little earlier.
	listFreshFor   = time.Hour
	listRenewAfter = 45 * time.Minute

	firstListRetry, lastListRetry = 15 * time.Second, time.Hour
	listStorageTimeout            = 10 * time.Second
)

// rangeLists holds the lists of all configs by URL.
type rangeLists struct {
	mu    sync.Mutex
	lists map[string]*rangeList
}

type rangeList struct {
	url string
	// label is the URL without its password.
	label string
	// good is the last good download, or nil.
	good     atomic.Pointer[ranges.List]
	busy     atomic.Bool
	failures atomic.Int32
	retryAt  atomic.Pointer[time.Time]
}

func (l *rangeLists) find(address string) *rangeList {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lists == nil {
		l.lists = make(map[string]*rangeList)
	}
	if l.lists[address] == nil {
		l.lists[address] = &rangeList{url: address, label: address}
		if u, err := url.Parse(address); err == nil {
			l.lists[address].label = u.Redacted()
		}
	}
	return l.lists[address]
}

func (l *rangeLists) downloadTimes() map[string]time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	times := make(map[string]time.Time)
	for _, list := range l.lists {
		if good := list.good.Load(); good != nil {
			times[list.label] = good.Downloaded
		}
	}
	return times
}

// rangeVerifier checks addresses against what operators publish.
type rangeVerifier struct {
	app *App
	// storage is nil for commands, which keep nothing.
	storage certmagic.Storage
	// lists are indexed as the catalogue is. A bot whose lists are turned off has none.
	lists [][]*rangeList
}

func newRangeVerifier(app *App, storage certmagic.Storage) *rangeVerifier {
	v := &rangeVerifier{app: app, storage: storage, lists: make([][]*rangeList, len(app.catalog.Bots()))}
	for _, bot := range app.catalog.Bots() {
		for _, address := range bot.RangeURLs {
			configured := slices.ContainsFunc(app.Bots, func(b Bot) bool { return slices.Contains(b.VerifyRanges, address) })
			if configured || app.BuiltinRanges == nil || *app.BuiltinRanges {
				v.lists[bot.Index] = append(v.lists[bot.Index], app.state.rangeLists.find(address))
			}
		}
	}
	return v
}

// check answers from the last good lists, and starts a download if one is due.
func (v *rangeVerifier) check(bot *catalog.Bot, addr netip.Addr, now time.Time) evidence {
	for _, prefix := range bot.Ranges {
		if prefix.Contains(addr) {
			return evidenceFor
		}
	}
	lists, result := v.lists[bot.Index], evidenceAgainst
	if !bot.RangesComplete || len(lists) < len(bot.RangeURLs) {
		result = noEvidence
	}
	for _, list := range lists {
		// failures is read first: a download that ends in between then counts as pending.
		failed, good := list.failures.Load() > 0, list.good.Load()
		var age time.Duration
		if good != nil {
			age = now.Sub(good.Downloaded).Abs()
		}
		if good == nil || age > listRenewAfter {
			v.renewSoon(list, now)
		}
		switch {
		case good != nil && good.Contains(addr):
			return evidenceFor
		case good != nil && age <= listFreshFor:
		case !failed:
			result = evidencePending
		case result != evidencePending:
			result = evidenceFailed
		}
	}
	return result
}

func (v *rangeVerifier) renewSoon(list *rangeList, now time.Time) {
	if retryAt := list.retryAt.Load(); retryAt != nil && now.Before(*retryAt) || !list.busy.CompareAndSwap(false, true) {
		return
	}
	if !v.app.tasks.start(func(ctx context.Context) { defer list.busy.Store(false); v.renew(ctx, list) }) {
		list.busy.Store(false)
	}
}

func (v *rangeVerifier) renew(ctx context.Context, list *rangeList) {
	logger := v.app.logger.With(zap.String("url", list.label))
	key := "robots/ranges/" + digest([]byte(list.url)) + ".json"
	if list.good.Load() == nil && v.storage != nil {
		if stored, err := v.load(ctx, key); err == nil {
			list.good.Store(stored)
		} else if !errors.Is(err, fs.ErrNotExist) {
			logger.Warn("cannot read the stored address list", zap.Error(err))
		}
	}
	previous := list.good.Load()
	if previous != nil && time.Since(previous.Downloaded).Abs() <= listRenewAfter {
		return
	}

	fresh, err := ranges.Download(ctx, list.url, ownUserAgent, previous)
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		pause := min(firstListRetry<<min(list.failures.Load(), 10), lastListRetry)
		list.retryAt.Store(new(time.Now().Add(pause)))
		list.failures.Add(1)
		logger.Warn("cannot download an address list; the last good one stays", zap.Error(err), zap.Duration("retry_in", pause))
		return
	}
	list.good.Store(fresh)
	list.failures.Store(0)
	if v.storage != nil {
		if err := v.save(ctx, key, fresh); err != nil {
			logger.Warn("cannot store an address list", zap.Error(err))
		}
	}
}

func (v *rangeVerifier) load(ctx context.Context, key string) (*ranges.List, error) {
	ctx, cancel := context.WithTimeout(ctx, listStorageTimeout)
	defer cancel()
	data, err := v.storage.Load(ctx, key)
	if err != nil {
		return nil, err
	}
	return ranges.Restore(data)
}

func (v *rangeVerifier) save(ctx context.Context, key string, list *ranges.List) error {
	ctx, cancel := context.WithTimeout(ctx, listStorageTimeout)
	defer cancel()
	data, err := json.Marshal(list)
	if err != nil {
		return err
	}
	return v.storage.Store(ctx, key, data)
}
