package caddyrobots

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/spf13/cobra"

	"github.com/caddyrobots/caddy-robots/internal/lint"
	"github.com/caddyrobots/caddy-robots/internal/robotstxt"
	"github.com/caddyrobots/caddy-robots/internal/suggest"
)

func lintCommand(flags *commonFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "lint [robots.txt]",
		Short: "Finds mistakes in a robots.txt or in the config",
		Long: `Checks a robots.txt, or else the config with the files that it names, and exits 1 on any finding.
Given both a file and --config, it also checks the file against the config's guards and headers.`,
		Example: `  caddy robots lint
  caddy robots lint /var/www/robots.txt
  caddy robots lint --config /etc/caddy/Caddyfile --json`,
		Args: cobra.MaximumNArgs(1),
	}
	siteFile := addSiteFileFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		found, err := runLint(flags, first(args), *siteFile)
		if err != nil {
			return err
		}
		slices.SortFunc(found, func(a, b lint.Finding) int {
			return cmp.Or(strings.Compare(a.File, b.File), a.Line-b.Line, strings.Compare(a.Message, b.Message))
		})
		if found = slices.Compact(found); flags.json {
			err = writeJSON(cmd.OutOrStdout(), append([]lint.Finding{}, found...))
		} else {
			writeFindings(cmd.OutOrStdout(), found)
		}
		if len(found) > 0 {
			return fmt.Errorf("mistakes found: %d", len(found))
		}
		return err
	}
	return cmd
}

func writeFindings(out io.Writer, found []lint.Finding) {
	for _, f := range found {
		fmt.Fprintf(out, "%s:%d: %s\n", f.File, f.Line, f.Message)
	}
	if len(found) == 0 {
		fmt.Fprintln(out, "No mistakes found.")
	}
}

func runLint(flags *commonFlags, path, siteFile string) (found []lint.Finding, err error) {
	var o *offline
	if path != "" && flags.config == "" {
		o, err = loadOffline(nil, nil) // a Caddyfile that happens to lie here has no say
	} else {
		o, err = flags.load(siteFile)
	}
	if err != nil {
		return nil, err
	}
	defer o.close()
	l := &linter{offline: o, configPath: flags.config}
	if text, err := os.ReadFile(flags.config); err == nil {
		l.blocks, _ = caddyfile.Parse(flags.config, text) // another format has no lines to give
	}

	if path != "" {
		text, _, err := readPolicyFile(path)
		if err != nil {
			return nil, err
		}
		file, site := robotstxt.Parse(text), cmp.Or(o.site(""), new(offlineSite))
		return slices.Concat(l.written(file, path), l.locate(lint.Effects(file, site.forLint()), site, file, path)), nil
	}
	if o.siteNames() == "" {
		return nil, fmt.Errorf("%w, or name a robots.txt", errNoRobotsBlock)
	}
	for _, site := range o.sites {
		for _, h := range site.handlers {
			if h.source != nil {
				found = append(found, l.policy(site, h.Handler, cmp.Or(h.File, siteFile))...)
			}
		}
	}
	return found, nil
}

type linter struct {
	*offline
	configPath string
	// blocks are the Caddyfile's tokens, which know their lines.
	blocks []caddyfile.ServerBlock
}

func (l *linter) written(file *robotstxt.File, path string) []lint.Finding {
	found := slices.Concat(lint.Grouping(file, l.app.catalog), lint.Intent(file.Groups, l.app.catalog))
	for i := range found {
		found[i].File = path
	}
	return found
}

func (l *linter) policy(site *offlineSite, h *Handler, importedPath string) []lint.Finding {
	imported := robotstxt.Parse(h.source.imported)
	p := h.source.at(time.Now())
	served := robotstxt.Parse(append([]byte(p.compiler.head("https", site.name())), p.body...))

	var groups []*robotstxt.Group
	var traced []lint.Finding
	for _, agent := range append([]Agent{{Rules: h.Rules}}, h.Agents...) {
		own, _ := agent.compile() // it has been provisioned
		own.Agents = agent.Names
		groups = append(groups, &own.Group)
		traced = append(traced, l.misspeltNames(agent.Names)...)
	}
	traced = slices.Concat(traced, lint.Intent(groups, l.app.catalog), lint.Effects(served, site.forLint()))
	return slices.Concat(l.written(imported, importedPath), l.locate(traced, site, imported, importedPath))
}

// misspeltNames looks among the bots that can be verified, which are the well-known ones.
func (l *linter) misspeltNames(names []string) (found []lint.Finding) {
	var known []string
	for _, bot := range l.app.catalog.Bots() {
		if bot.Verifiable() {
			known = append(known, bot.Token)
		}
	}
	for _, name := range names {
		if nearest := suggest.Typo(name, known); nearest != "" && l.app.catalog.Lookup(name) == nil {
			found = append(found, lint.Finding{Subject: name, Message: fmt.Sprintf("no known bot is called %s: write %s, or declare it with the global bot option", name, nearest)})
		}
	}
	return found
}

func (s *offlineSite) forLint() (site lint.Site) {
	for _, h := range s.handlers {
		for _, guard := range h.Protect {
			site.Guarded = append(site.Guarded, guard.area)
		}
		for _, tag := range h.RobotsTags {
			if slices.ContainsFunc(tag.Values, func(v string) bool { return strings.EqualFold(v, "noindex") || strings.EqualFold(v, "none") }) {
				site.NoIndex = append(site.NoIndex, strings.TrimPrefix(tag.Pattern, "glob:"))
			}
		}
	}
	return site
}

// locate traces each finding to the line of the imported file, or else of the Caddyfile, that holds its subject.
func (l *linter) locate(found []lint.Finding, site *offlineSite, imported *robotstxt.File, importedPath string) []lint.Finding {
	lines := make(map[string]int)
	for _, group := range slices.Backward(imported.Groups) {
		for _, rule := range group.Rules {
			lines[rule.Pattern] = rule.Line
		}
	}
	for _, record := range imported.Records {
		lines[record.Value] = record.Line
	}
	for i := range found {
		f := &found[i]
		if f.File, f.Line = importedPath, lines[f.Subject]; f.Line == 0 {
			f.File, f.Line = l.lineInConfig(site, strings.TrimPrefix(f.Subject, "https://"+site.name()))
		}
	}
	return found
}

// lineInConfig gives line 0 for what no Caddyfile line spells out, such as a preset's rule.
func (l *linter) lineInConfig(site *offlineSite, subject string) (file string, line int) {
	file = l.configPath
	for _, block := range l.blocks {
		ownSite := slices.ContainsFunc(block.GetKeysText(), func(key string) bool { return strings.Contains(strings.ToLower(key), first(site.hosts)) })
		tokens := slices.Concat(block.Segments...)
		for i, token := range tokens {
			patterns, _ := robotstxt.Patterns(token.Text)
			if ownSite && (token.Text == subject || slices.Contains(patterns, subject)) && isCrawlOption(tokens[:i], token) {
				return token.File, token.Line
			}
		}
	}
	return file, 0
}

func isCrawlOption(before []caddyfile.Token, token caddyfile.Token) bool {
	start := slices.IndexFunc(before, func(t caddyfile.Token) bool { return t.Line == token.Line && t.File == token.File })
	return start >= 0 && slices.Contains([]string{"allow", "disallow", "agent", "block", "sitemap", "x_robots_tag"}, optionName(before[start]))
}
