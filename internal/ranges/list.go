package ranges

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"time"

	"github.com/gaissmai/bart"
)

const (
	maxDownload     = 8 << 20
	downloadTimeout = 30 * time.Second
	maxRedirects    = 5
	storedVersion   = 1
)

// List is one good download. It is immutable, and its JSON is the stored form.
type List struct {
	Version int `json:"version"`
	// Downloaded is by our clock: the dates inside the files cannot be trusted.
	Downloaded   time.Time      `json:"downloaded"`
	ETag         string         `json:"etag,omitempty"`
	LastModified string         `json:"last_modified,omitempty"`
	Prefixes     []netip.Prefix `json:"prefixes"`

	table *bart.Lite
}

// Contains reports whether the list covers addr, which must be unmapped.
func (l *List) Contains(addr netip.Addr) bool {
	return l.table.Contains(addr)
}

func (l *List) index() *List {
	l.table = new(bart.Lite)
	for _, prefix := range l.Prefixes {
		l.table.Insert(prefix)
	}
	return l
}

// Restore reads a stored list.
func Restore(data []byte) (*List, error) {
	list := new(List)
	if err := json.Unmarshal(data, list); err != nil {
		return nil, err
	}
	if list.Version != storedVersion || len(list.Prefixes) == 0 {
		return nil, fmt.Errorf("not a list of version %d", storedVersion)
	}
	for _, prefix := range list.Prefixes {
		if err := CheckWidth(prefix); err != nil {
			return nil, err
		}
	}
	return list.index(), nil
}

var client = &http.Client{
	// Downloads are rare, so no connection is kept.
	Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true},
	Timeout:   downloadTimeout,
	CheckRedirect: func(r *http.Request, via []*http.Request) error {
		if len(via) > maxRedirects {
			return errors.New("too many redirects")
		}
		if via[0].URL.Scheme == "https" && r.URL.Scheme != "https" {
			return errors.New("redirected from HTTPS to HTTP")
		}
		return nil
	},
}

// Download fetches a list. With a previous one, it asks only for a change.
func Download(ctx context.Context, url, userAgent string, previous *List) (*List, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("User-Agent", userAgent)
	if previous != nil && previous.ETag != "" {
		request.Header.Set("If-None-Match", previous.ETag)
	}
	if previous != nil && previous.LastModified != "" {
		request.Header.Set("If-Modified-Since", previous.LastModified)
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotModified && previous != nil {
		renewed := *previous
		renewed.Downloaded = time.Now()
		return &renewed, nil
	}
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the server answered %d", response.StatusCode)
	}
	data, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, maxDownload))
	if err != nil {
		return nil, fmt.Errorf("reading at most 8 MiB: %w", err)
	}
	list := &List{Version: storedVersion, Downloaded: time.Now(), ETag: response.Header.Get("ETag"), LastModified: response.Header.Get("Last-Modified")}
	if list.Prefixes, err = Parse(data); err != nil {
		return nil, err
	}
	return list.index(), nil
}
