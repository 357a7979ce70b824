package caddyrobots

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/caddyrobots/caddy-robots/internal/accesslog"
	"github.com/caddyrobots/caddy-robots/internal/catalog"
	"github.com/caddyrobots/caddy-robots/internal/report"
)

type reportFlags struct {
	*commonFlags
	html, host string
	siteFile   *string
	verify     bool
}

func reportCommand(common *commonFlags) *cobra.Command {
	flags := &reportFlags{commonFlags: common}
	cmd := &cobra.Command{
		Use:   "report [--html out.html] <log…>",
		Short: "Shows who crawled, what it cost, and what a policy would have done",
		Long: `Reads Caddy's JSON access logs and the combined logs of Apache and nginx: plain,
gzip or zstd, in any order, or from standard input. It ends with a robots block
that suits the traffic.

With --config, every request is replayed against that config at its logged time.
Unlike the other commands, report uses no Caddyfile unless --config names it.`,
		Example: `  caddy robots report /var/log/caddy/access*.log*
  caddy robots report --html bots.html --verify /var/log/nginx/access.log*
  caddy robots report --config Caddyfile --host example.com access.log`,
		RunE: flags.run,
	}
	cmd.Flags().StringVar(&flags.html, "html", "", `Also write the report to this file as one page ("-": instead of the text)`)
	cmd.Flags().StringVar(&flags.host, "host", "", "The config's site for requests whose log names no host")
	cmd.Flags().BoolVar(&flags.verify, "verify", false, "Check bots' addresses against DNS and their operators' lists")
	flags.siteFile = addSiteFileFlag(cmd)
	return cmd
}

func (f *reportFlags) run(cmd *cobra.Command, names []string) error {
	if len(names) == 0 {
		if isTerminal(cmd.InOrStdin()) {
			return errors.New("name one or more access logs, or pipe one in")
		}
		names = []string{"-"}
	}
	if err := f.check(); err != nil {
		return err
	}
	logs, err := accesslog.Open(names, cmd.InOrStdin())
	if err != nil {
		return err
	}
	result, err := f.analyze(cmd, logs)
	if err != nil {
		return err
	}

	out := cmd.OutOrStdout()
	if f.html == "-" {
		return result.WriteHTML(out)
	}
	if f.json {
		err = writeJSON(out, result)
	} else {
		err = result.WriteText(out)
	}
	if err != nil || f.html == "" {
		return err
	}
	var page bytes.Buffer
	if err := result.WriteHTML(&page); err != nil {
		return err
	}
	return os.WriteFile(f.html, page.Bytes(), 0o666)
}

// check finds mistakes in the flags before a long read.
func (f *reportFlags) check() error {
	switch {
	case f.config == "" && (f.host != "" || *f.siteFile != ""):
		return errors.New("--host and --site-file are for a replay: add --config")
	case f.html == "-" && f.json:
		return errors.New("--html - and --json both write to standard output: give --html a file name")
	case f.html == "" || f.html == "-":
		return nil
	}
	// "--html *.log" makes the first log the page's name.
	isPage := slices.Contains([]string{".html", ".htm"}, strings.ToLower(filepath.Ext(f.html)))
	if info, err := os.Stat(f.html); err == nil && info.Size() > 0 && !isPage {
		return fmt.Errorf("--html would overwrite %s: give it the name of the page to write, such as report.html", f.html)
	}
	if _, err := os.Stat(filepath.Dir(f.html)); err != nil {
		return fmt.Errorf("--html: %w", err)
	}
	return nil
}

func (f *reportFlags) analyze(cmd *cobra.Command, logs *accesslog.Logs) (*report.Report, error) {
	var o *offline
	var err error
	if f.config == "" {
		o, err = loadOffline(nil, nil)
	} else {
		o, err = f.load(*f.siteFile)
	}
	if err != nil {
		return nil, err
	}
	defer o.close()

	options := report.Options{Catalog: o.app.catalog, Zone: time.Local}
	if f.verify {
		options.Verify = func(bot *catalog.Bot, addr netip.Addr) string { return string(o.verify(cmd.Context(), bot, addr)) }
	}
	replay := new(replayer)
	if f.config != "" {
		if replay, err = newReplayer(o, f.host); err != nil {
			return nil, err
		}
		options.Decide = replay.decide
		if *f.siteFile == "" && slices.ContainsFunc(slices.Collect(maps.Values(o.app.policies)), o.readsSite) {
			options.Notes = []string{"The replay leaves out the site's own robots.txt, which from_site would add. Give a copy with --site-file."}
		}
	}

	analyzer := report.New(options)
	progress := progressBar{out: cmd.ErrOrStderr(), shown: isTerminal(cmd.ErrOrStderr()), drawnAt: time.Now()}
	files, err := logs.Read(func(batch []*accesslog.Entry) error {
		analyzer.Add(batch)
		read, total := logs.Progress()
		progress.draw(read, total, time.Now())
		return cmp.Or(replay.err, cmd.Context().Err())
	})
	progress.erase()
	if err != nil {
		return nil, err
	}
	result := analyzer.Report(files)
	if result.Replay != nil && result.Replay.Uncovered == result.Total.Requests {
		return nil, fmt.Errorf("no request in the log is for a site with a robots block: the log has %.80q, the config %s", replay.lastHost, replay.siteNames())
	}
	return result, nil
}

// replayer passes logged requests through a config's handlers.
type replayer struct {
	*offline
	// defaultHost stands in where the log names none.
	defaultHost string
	// byHost remembers recent hosts; they are the client's choice, so it is bounded.
	byHost   map[string]*offlineSite
	lastHost string
	now      time.Time
	header   http.Header
	err      error
}

func newReplayer(o *offline, host string) (*replayer, error) {
	r := &replayer{offline: o, defaultHost: host, byHost: map[string]*offlineSite{}, header: http.Header{}}
	if r.siteNames() == "" {
		return nil, errNoRobotsBlock
	}
	if host != "" && r.siteFor(host) == nil {
		return nil, fmt.Errorf("--host %q is not a site with a robots block: the config has %s", host, r.siteNames())
	}
	if only := o.site(""); host == "" && only != nil {
		r.defaultHost = first(only.hosts)
	}
	return r, nil
}

// siteFor returns nil unless the host's site has a robots handler.
func (r *replayer) siteFor(host string) *offlineSite {
	const mostHosts, longestHost = 1024, 261
	site, known := r.byHost[host]
	if known {
		return site
	}
	if site = r.site(host); site != nil && site.handlers == nil {
		site = nil
	}
	if len(r.byHost) == mostHosts {
		clear(r.byHost)
	}
	if len(host) <= longestHost {
		r.byHost[host] = site
	}
	return site
}

func (r *replayer) decide(e *accesslog.Entry, known string) (report.Decision, bool) {
	if !e.Late {
		if e.Time.Before(r.now) {
			// Buckets never go back in time, and would refuse all that follows.
			r.app.state.buckets = newMemoryStore()
		}
		r.now = e.Time
	}
	r.lastHost = cmp.Or(e.Host, r.defaultHost)
	site := r.siteFor(r.lastHost)
	if site == nil {
		if r.lastHost == "" && r.err == nil {
			r.err = fmt.Errorf("the log names no host, and the config has several sites: choose with --host among %s", r.siteNames())
		}
		return report.Decision{}, false
	}
	u, err := url.ParseRequestURI(e.URI)
	if err != nil {
		return report.Decision{}, true // Caddy answers 400 before any handler runs
	}
	v := visit{
		method: e.Method, host: r.lastHost, userAgent: e.UserAgent, url: u, target: e.URI,
		addr: e.Client, forwarded: e.Forwarded, header: r.headerOf(e), identity: identityUnknown,
	}
	if known := identity(known); known == identityVerified || known == identityImpostor {
		v.identity = known
	}
	d := site.decide(&v, e.Time)
	if !d.isRecorded() {
		return report.Decision{}, true
	}
	return report.Decision{Agent: d.agent, Action: d.action.String(), Rule: d.rule}, true
}

// headerOf returns the logged headers that bear on a decision. It is valid until the next call.
func (r *replayer) headerOf(e *accesslog.Entry) http.Header {
	clear(r.header)
	if e.Authorized {
		r.header["Authorization"] = []string{"REDACTED"}
	}
	if e.FetchDest != "" {
		r.header["Sec-Fetch-Dest"] = []string{e.FetchDest}
	}
	if e.Accept != "" {
		r.header["Accept"] = []string{e.Accept}
	}
	return r.header
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// progressBar keeps one line of a terminal up to date.
type progressBar struct {
	out     io.Writer
	shown   bool
	drawnAt time.Time
	width   int
}

// draw takes a total of 0 for a pipe, whose size is not known.
func (p *progressBar) draw(read, total int64, now time.Time) {
	const cells, interval = 30, 100 * time.Millisecond
	if !p.shown || now.Sub(p.drawnAt) < interval {
		return
	}
	line := humanize.Bytes(uint64(read)) + " read"
	if total > 0 {
		read = min(read, total) // a live log grows as it is read
		done := int(cells * read / total)
		line = fmt.Sprintf("[%s%s] %3d%% of %s", strings.Repeat("#", done), strings.Repeat("-", cells-done), 100*read/total, humanize.Bytes(uint64(total)))
	}
	p.drawnAt, p.width = now, max(p.width, len(line))
	fmt.Fprintf(p.out, "\r%-*s", p.width, line)
}

func (p *progressBar) erase() {
	if p.width > 0 {
		fmt.Fprintf(p.out, "\r%*s\r", p.width, "")
	}
}
