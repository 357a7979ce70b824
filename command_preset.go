package caddyrobots

import (
	"github.com/spf13/cobra"
)

func presetCommand(*commonFlags) *cobra.Command {
	return &cobra.Command{
		Use:   "preset <engine>",
		Short: "Prints the options that a preset stands for",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			expanded, err := (&Preset{Engine: args[0]}).expand()
			if err != nil {
				return err
			}
			return writeJSON(cmd.OutOrStdout(), expanded)
		},
	}
}
