package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tensorduct/tensorduct/internal/logging"
	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/supervisor"
)

func newCheckCommand() *cobra.Command {
	var options supervisor.Options
	var flags repositoryFlags
	var independent []string
	cmd := &cobra.Command{
		Use:   "check --model-repository DIR",
		Short: "List what would keep a repository's models from loading",
		Long: `List every model's unsupported and ignored settings, its files that cannot be read as
they were meant, the packages that its Python lacks, and what is wrong between an ensemble
and its steps. No model's code is run, and what only that would show is a warning. The exit
code is 1 if any would fail to load.`,
		Args: atMostArgs(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := flags.apply(cmd, &options); err != nil {
				return err
			}
			repositories := options.Repositories
			if len(repositories) == 0 {
				return usageError(cmd, "--model-repository is needed")
			}
			models, err := repository.Scan(repositories, options.Host)
			if err != nil {
				return err
			} else if len(models) == 0 {
				return fmt.Errorf("there is no model in %q", repositories)
			}
			supervisor.Check(cmd.Context(), models, options, independent)
			out, failing := cmd.OutOrStdout(), 0
			for _, model := range models {
				verdict := "ok"
				if len(model.Faults) > 0 {
					verdict = "would fail to load"
					failing++
				}
				fmt.Fprintf(out, "%s: %s\n", logging.Printable(model.Name), verdict)
				for _, fault := range model.Faults {
					fmt.Fprintln(out, "  error:", logging.Printable(fault))
				}
				for _, warning := range model.Warnings {
					fmt.Fprintln(out, "  warning:", logging.Printable(warning))
				}
				for _, setting := range model.Ignored {
					fmt.Fprintln(out, "  ignored:", setting)
				}
			}
			if failing > 0 {
				return fmt.Errorf("%d of %d models would fail to load", failing, len(models))
			}
			return cmd.Context().Err()
		},
	}
	flags.add(cmd, &options)
	cmd.Flags().StringArrayVar(&independent, "independent", nil, "an ensemble's step (`MODEL`) that a program of its own serves; repeatable")
	return cmd
}
