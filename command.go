package caddyrobots

import (
	"encoding/json"
	"errors"
	"io"

	"github.com/caddyserver/caddy/v2"
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"
)

func init() {
	caddycmd.RegisterCommand(caddycmd.Command{
		Name:      "robots",
		Short:     "Inspects crawl policies, bots and access logs",
		Long:      "Shows what a robots block publishes and decides, finds mistakes, converts .htaccess files and reports on access logs.",
		CobraFunc: addCommands,
	})
}

func addCommands(parent *cobra.Command) {
	flags := new(commonFlags)
	parent.PersistentFlags().StringVarP(&flags.config, "config", "c", "", "Configuration file (default: the Caddyfile in this folder)")
	parent.PersistentFlags().StringVarP(&flags.adapter, "adapter", "a", "", "Name of the config adapter to apply")
	parent.PersistentFlags().BoolVar(&flags.json, "json", false, "Write the result as JSON")
	parent.AddCommand(
		printCommand(flags),
		explainCommand(flags),
		lintCommand(flags),
		presetCommand(flags),
		convertCommand(flags),
		botsCommand(flags),
		reportCommand(flags),
	)
	for _, command := range parent.Commands() {
		command.SilenceUsage = true // an error in a file is no error of usage
	}
}

// commonFlags are those of every subcommand. A subcommand writes its result to
// cmd.OutOrStdout() and its notes to cmd.ErrOrStderr(); an error means exit 1.
type commonFlags struct {
	config, adapter string
	json            bool
}

// load reads the config as "caddy run" would. If none is given or found, the result has no sites.
// siteFile, if not empty, names a stand-in for the robots.txt that from_site would fetch.
func (f *commonFlags) load(siteFile string) (*offline, error) {
	// This also quiets the lines that Caddy logs as it reads a config.
	if _, err := caddy.ProvisionContext(&caddy.Config{Logging: errorsOnly()}); err != nil {
		return nil, err
	}
	config, path, _, err := caddycmd.LoadConfig(f.config, f.adapter)
	if err != nil {
		return nil, err
	}
	f.config = path
	var siteText []byte
	if siteFile != "" {
		if siteText, _, err = readPolicyFile(siteFile); err != nil {
			return nil, err
		}
	}
	return loadOffline(config, siteText)
}

func errorsOnly() *caddy.Logging {
	return &caddy.Logging{Logs: map[string]*caddy.CustomLog{"default": {BaseLog: caddy.BaseLog{Level: "ERROR"}}}}
}

var errNoRobotsBlock = errors.New("no robots block found: give a config that has one with --config")

func addSiteFileFlag(cmd *cobra.Command) *string {
	return cmd.Flags().String("site-file", "", "A copy of the site's own robots.txt, for a policy that uses from_site")
}

func writeJSON[T any](out io.Writer, value T) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
