package caddyrobots

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddyrobots/caddy-robots/internal/suggest"
)

type explainFlags struct {
	userAgent, address, method, identity, at string
	headers                                  []string
	repeat                                   int
}

// explanation is the output of explain.
type explanation struct {
	Bot      string   `json:"bot,omitempty"`
	Category string   `json:"category,omitempty"`
	Identity identity `json:"identity,omitempty"`
	Action   string   `json:"action"`
	Rule     string   `json:"rule,omitempty"`
	// Status is 0 if the request goes on to the site.
	Status      int     `json:"status,omitempty"`
	RetryAfter  int     `json:"retry_after,omitempty"`
	HeldSeconds float64 `json:"held_seconds,omitempty"`
	Observed    bool    `json:"observed,omitempty"`
}

func explainCommand(flags *commonFlags) *cobra.Command {
	var own explainFlags
	cmd := &cobra.Command{
		Use:   "explain --ua <User-Agent> --ip <address> <url>",
		Short: "Shows the decision for a request, and the rule that made it",
		Long: `Runs the handler's own decision on one request, with full buckets.
A crawler's claim is checked over the network, unless --identity gives the result.`,
		Example: `  caddy robots explain --ua GPTBot/1.2 --ip 203.0.113.9 https://example.com/search
  caddy robots explain --ua Googlebot/2.1 --identity verified --repeat 5 /
  caddy robots explain --ip 198.51.100.7 --method POST /wp-login.php`,
		Args: cobra.ExactArgs(1),
	}
	cmd.Flags().StringVar(&own.userAgent, "ua", "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0", "The User-Agent")
	cmd.Flags().StringVar(&own.address, "ip", "", "The client's address (default: one that nothing lists or can verify)")
	cmd.Flags().StringVar(&own.method, "method", http.MethodGet, "The method")
	cmd.Flags().StringArrayVarP(&own.headers, "header", "H", nil, `A further header, as "Name: value"`)
	cmd.Flags().StringVar(&own.identity, "identity", "", "Take the bot as verified, impostor or unknown")
	cmd.Flags().StringVar(&own.at, "time", "", "The time, such as 2027-01-02T15:04:05Z (default: now)")
	cmd.Flags().IntVar(&own.repeat, "repeat", 1, "Explain the last of so many requests that come at once")
	siteFile := addSiteFileFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		o, err := flags.load(*siteFile)
		if err != nil {
			return err
		}
		defer o.close()
		site, u, err := o.siteForURL(args[0])
		if err != nil {
			return err
		}
		site.noteSiteFile(cmd.ErrOrStderr(), *siteFile)
		v := &visit{host: u.Host, url: u, target: u.RequestURI()}
		u.Path = cmp.Or(u.Path, "/")
		now, err := own.fill(cmd.Context(), o, v)
		if err != nil {
			return err
		}
		var d decision
		for range max(own.repeat, 1) {
			d = site.decide(v, now)
		}
		if flags.json {
			return writeJSON(cmd.OutOrStdout(), explain(&d))
		}
		return explain(&d).write(cmd.OutOrStdout())
	}
	return cmd
}

func (f *explainFlags) fill(ctx context.Context, o *offline, v *visit) (now time.Time, err error) {
	if now = time.Now(); f.at != "" {
		if now, err = time.Parse(time.RFC3339, f.at); err != nil {
			return now, fmt.Errorf("--time %q: write it as 2027-01-02T15:04:05Z", f.at)
		}
	}
	// 192.0.0.8 is the address that RFC 7600 sets aside for "no real address".
	if v.addr, err = netip.ParseAddr(cmp.Or(f.address, "192.0.0.8")); err != nil {
		return now, fmt.Errorf("--ip %q is not an IP address", f.address)
	}
	v.addr, v.method, v.userAgent, v.header = v.addr.WithZone(""), strings.ToUpper(f.method), f.userAgent, make(http.Header)
	for _, line := range f.headers {
		name, value, _ := strings.Cut(line, ":")
		v.header.Add(strings.TrimSpace(name), strings.TrimSpace(value))
	}
	choices := []string{string(identityVerified), string(identityImpostor), string(identityUnknown)}
	switch bot := o.app.catalog.Identify(f.userAgent).Bot; {
	case slices.Contains(choices, f.identity):
		v.identity = identity(f.identity)
	case f.identity != "":
		return now, fmt.Errorf("--identity %q: %s", f.identity, suggest.Hint(f.identity, choices))
	case bot != nil && f.address != "":
		v.identity = o.verify(ctx, bot, v.addr)
	default:
		v.identity = identityUnknown
	}
	return now, nil
}

func explain(d *decision) explanation {
	e := explanation{
		Bot: d.agent.Name, Category: string(d.agent.Category), Identity: d.identity,
		Action: d.action.String(), Rule: d.rule, Status: actions[d.action].status, Observed: d.observed && d.action != actionAllow,
	}
	switch {
	case d.action == actionServe:
		e.Status = http.StatusOK
	case d.action == actionHold:
		e.HeldSeconds = d.wait.Seconds()
	case e.Status == http.StatusTooManyRequests:
		e.RetryAfter = d.retryAfter()
	}
	return e
}

func (e explanation) write(out io.Writer) error {
	who, outcome := "a person", "goes on to the site"
	if e.Bot != "" {
		who = fmt.Sprintf("%s (%s), %s", e.Bot, e.Category, e.Identity)
	}
	switch {
	case e.HeldSeconds > 0:
		outcome = fmt.Sprintf("held for %.3gs, then %s", e.HeldSeconds, outcome)
	case e.RetryAfter > 0:
		outcome = fmt.Sprintf("%d %s, Retry-After: %d", e.Status, http.StatusText(e.Status), e.RetryAfter)
	case e.Status != 0:
		outcome = fmt.Sprintf("%d %s", e.Status, http.StatusText(e.Status))
	}
	if e.Observed {
		outcome += " (only recorded: mode observe lets it through)"
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "Client:\t%s\nAction:\t%s\nOutcome:\t%s\nRule:\t%s\n", who, e.Action, outcome, cmp.Or(e.Rule, "none applies"))
	return table.Flush()
}
