package caddyrobots

import (
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
)

func presetCommand(flags *commonFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "preset [engine] [base path]",
		Short: "Prints the options that a preset stands for",
		Long:  "Prints a preset as Caddyfile text, to read or to paste into a site block and edit. With no engine, lists the engines.",
		Example: `  caddy robots preset
  caddy robots preset wordpress --allow 192.0.2.7,2001:db8::/48
  caddy robots preset phpbb /forum --json`,
		Args: cobra.MaximumNArgs(2),
	}
	allow := cmd.Flags().StringArray("allow", nil, "Addresses that may reach the admin area")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		out := cmd.OutOrStdout()
		if len(args) == 0 {
			if flags.json {
				return writeJSON(out, presetEngines())
			}
			_, err := fmt.Fprintln(out, strings.Join(presetEngines(), "\n"))
			return err
		}
		if _, err := addressSet(*allow); err != nil {
			return fmt.Errorf("--allow: %w", err)
		}
		in, err := (&Preset{Engine: args[0], Base: first(args[1:]), Allow: splitList(strings.Join(*allow, " "))}).install()
		if err != nil {
			return err
		}
		if len(in.allow) == 0 {
			fmt.Fprintln(cmd.ErrOrStderr(), "note: without --allow, the admin area is not guarded")
		}
		if flags.json {
			h := &Handler{Policy: Policy{FromSite: new(true)}}
			in.addTo(h)
			return writeJSON(out, struct {
				Module string `json:"handler"`
				*Handler
			}{appName, h})
		}
		_, err = io.WriteString(out, in.caddyfile())
		return err
	}
	return cmd
}

// caddyfile rewrites the engine's file, and so keeps the reasons in its comments.
func (in *installation) caddyfile() string {
	matcher, admin := "", in.rebaseText(in.admin.text)
	if route := in.route(); route != nil {
		matcher = fmt.Sprintf("# The admin area, when it is asked for by query.\n%s %s %s %s %s\n",
			in.routeMatcher(), matchRouteName, route.Base, route.Param, strings.Join(route.Paths, " "))
		admin = strings.Replace(admin, "\nprotect ", "\nprotect "+in.routeMatcher()+" ", 1)
	}
	if len(in.allow) > 0 {
		admin = strings.Replace(admin, adminsPlaceholder, strings.Join(in.allow, " "), 1)
	} else {
		matcher = optionLine.ReplaceAllString(matcher, "# $0")
		admin = optionLine.ReplaceAllString(strings.Replace(admin, adminsPlaceholder, "<your address>", 1), "# $0")
	}
	body := "# The engine's own robots.txt is merged in.\nfrom_site\n\n" + in.rebaseText(in.common.text) + "\n\n" + admin
	return matcher + "robots {\n" + filledLine.ReplaceAllString(body, "\t$0") + "\n}\n"
}

var (
	filledLine = regexp.MustCompile(`(?m)^.+`)
	optionLine = regexp.MustCompile(`(?m)^[^#\n].*`)
	optionWord = regexp.MustCompile(`\S+`)
)

func (in *installation) rebaseText(text string) string {
	return optionLine.ReplaceAllStringFunc(text, func(line string) string {
		return optionWord.ReplaceAllStringFunc(line, in.rebase)
	})
}
