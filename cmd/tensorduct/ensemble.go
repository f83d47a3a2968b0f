package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/tensorduct/tensorduct/internal/ensemble"
)

// newEnsembleCommand is the process that the daemon starts for an ensemble.
func newEnsembleCommand() *cobra.Command {
	return &cobra.Command{
		Use:    ensemble.Command,
		Hidden: true,
		Args:   atMostArgs(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return ensemble.Serve(cmd.Context(), os.NewFile(3, "job"), os.NewFile(4, "daemon"))
		},
	}
}
