package caddyrobots

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

func printCommand(flags *commonFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "print [host]",
		Short: "Prints the robots.txt that would be served",
		Example: `  caddy robots print
  caddy robots print --config /etc/caddy/Caddyfile example.com
  caddy robots print --site-file robots.txt https://example.com`,
		Args: cobra.MaximumNArgs(1),
	}
	siteFile := addSiteFileFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		o, err := flags.load(*siteFile)
		if err != nil {
			return err
		}
		defer o.close()
		site, origin, err := o.siteForURL(first(args))
		if err != nil {
			return err
		}
		i := slices.IndexFunc(site.handlers, func(h offlineHandler) bool { return h.source != nil })
		if i < 0 {
			return errors.New("this site's robots block has no crawl rules, so it serves no robots.txt")
		}
		site.noteSiteFile(cmd.ErrOrStderr(), *siteFile)
		p := site.handlers[i].source.at(time.Now())
		text := p.compiler.head(origin.Scheme, origin.Host) + string(p.body)
		if flags.json {
			return writeJSON(cmd.OutOrStdout(), map[string]string{"host": origin.Host, "robots_txt": text})
		}
		_, err = io.WriteString(cmd.OutOrStdout(), text)
		return err
	}
	return cmd
}

// siteForURL reads a URL whose scheme and host may be left out, and fills them in from its site.
func (o *offline) siteForURL(text string) (*offlineSite, *url.URL, error) {
	if strings.HasPrefix(text, "/") {
		text = "//." + text // an empty host, once its dot is trimmed
	} else if !strings.Contains(strings.SplitN(text, "?", 2)[0], "://") {
		text = "//" + text
	}
	u, err := url.Parse(text)
	if err != nil {
		return nil, nil, err
	}
	u.Host = strings.TrimSuffix(u.Host, ".")
	site, known := o.site(u.Host), o.siteNames()
	switch {
	case known == "":
		return nil, nil, errNoRobotsBlock
	case site == nil && u.Host == "":
		return nil, nil, fmt.Errorf("several sites have a robots block: name one of %.200s", known)
	case site == nil || site.handlers == nil:
		return nil, nil, fmt.Errorf("%q has no robots block: name one of %.200s", u.Host, known)
	}
	u.Host = cmp.Or(u.Host, site.name())
	if u.Scheme == "" {
		if u.Scheme = "http"; strings.HasSuffix(first(site.listen), ":443") {
			u.Scheme = "https"
		}
	}
	return site, u, nil
}

// name is the site's first host, with its port unless that is the usual one.
func (s *offlineSite) name() string {
	name, address := cmp.Or(first(s.hosts), "localhost"), first(s.listen)
	if port := address[strings.LastIndexByte(address, ':')+1:]; strings.Contains(address, ":") && port != "80" && port != "443" {
		name += ":" + port
	}
	return name
}

func (s *offlineSite) noteSiteFile(notes io.Writer, siteFile string) {
	if siteFile == "" && slices.ContainsFunc(s.handlers, offlineHandler.fetchesSiteFile) {
		fmt.Fprintln(notes, "note: the running server also merges in the site's own robots.txt; give a copy with --site-file to include it")
	}
}
