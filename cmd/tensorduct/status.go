package main

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/tensorduct/tensorduct/internal/schema"
)

func newStatusCommand() *cobra.Command {
	var (
		socket        string
		asJSON, ready bool
		wait          time.Duration
		interval      = 100 * time.Millisecond
	)
	cmd := &cobra.Command{
		Use:   "status [--json | --ready [MODEL]]",
		Short: "Show models, instances, links, topics and memory",
		Long: `Show the daemon's models, their instances, and the backends that call them.

With --ready, only say whether MODEL has an instance or, with none, whether
the daemon is up with its repositories' models: the exit code is 0 if so, or else 1.`,
		Example: "  tensorduct status --json\n  tensorduct status --ready scale --wait 30s",
		Args:    atMostArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if ready && asJSON {
				return usageError(cmd, "--ready answers with its exit code, and has no --json")
			}
			var model string
			if len(args) > 0 {
				if model = args[0]; !ready {
					return usageError(cmd, "a model's name, here %q, goes with --ready", model)
				} else if err := schema.CheckModelName(model); err != nil {
					return err
				}
			}
			status, err := askDaemon(cmd.Context(), socket, model, ready, wait)
			before, now := sample{}, sample{status, time.Now()}
			if err == nil && asJSON && interval > 0 && len(status.GetBackends())+len(status.GetTopics()) > 0 {
				select {
				case <-time.After(interval):
				case <-cmd.Context().Done():
				}
				before = now
				now, err = takeSample(cmd.Context(), socket)
			}
			switch {
			case err != nil:
			case ready:
				_, err = fmt.Fprintln(cmd.OutOrStdout(), "ready")
			case asJSON:
				encoder := json.NewEncoder(cmd.OutOrStdout())
				encoder.SetIndent("", "  ")
				err = encoder.Encode(newStatusReport(before, now))
			default:
				_, err = fmt.Fprint(cmd.OutOrStdout(), newStatusReport(before, now))
			}
			return err
		},
	}
	addSocketFlag(cmd, &socket)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	cmd.Flags().BoolVar(&ready, "ready", false, "only check that the daemon, and MODEL if given, are up")
	addDurationFlag(cmd, &wait, "wait", "wait up to `DURATION` for the daemon and MODEL")
	addDurationFlag(cmd, &interval, "interval", "measure the rates in --json over `DURATION`; 0 leaves them at 0")
	return cmd
}
