package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/tensorduct/tensorduct/bench"
	"github.com/tensorduct/tensorduct/internal/settings"
)

const benchPeerCommand = "bench-peer"

func newBenchCommand() *cobra.Command {
	config := bench.Defaults()
	var asJSON bool
	var sizes []string
	var external string
	var own modelBench
	for _, size := range config.Sizes {
		sizes = append(sizes, strconv.Itoa(size))
	}
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Time calls between two processes, beside baselines",
		Long: `Time echo calls through the public APIs between separate processes, beside
baselines that are interleaved in the same run. It starts a daemon of its own,
and takes under a minute. Run nothing else meanwhile.

With --model, time one of your own models instead, through the running daemon.`,
		Example: "  tensorduct bench --case handoff --transport tensorduct,grpc --size 64,4MiB\n" +
			"  tensorduct bench --model scale --shape x=1000 --concurrency 1,4,16 --kserve 127.0.0.1:8001",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := checkBenchFlags(cmd); err != nil {
				return err
			} else if cmd.Flags().Changed("model") {
				if !cmd.Flags().Changed("duration") {
					config.Duration = 2 * time.Second
				}
				return own.run(cmd, config.Duration, asJSON)
			}
			config.Sizes, config.PeerArgs, config.Progress = nil, []string{benchPeerCommand}, cmd.ErrOrStderr()
			for _, text := range sizes {
				size, err := settings.ParseSize(text)
				if err != nil {
					return fmt.Errorf("--size: %w", err)
				}
				config.Sizes = append(config.Sizes, size)
			}
			if err := json.Unmarshal([]byte(external), &config.External); err != nil {
				return fmt.Errorf("--external: %w", err)
			}
			rows, err := bench.Run(cmd.Context(), config)
			if err != nil {
				return err
			} else if !asJSON {
				return bench.Report(cmd.OutOrStdout(), rows)
			}
			encoder := json.NewEncoder(cmd.OutOrStdout())
			encoder.SetIndent("", "  ")
			return encoder.Encode(rows)
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&asJSON, "json", false, "print JSON")
	flags.StringSliceVar(&config.Cases, "case", config.Cases, "cases to run")
	flags.StringSliceVar(&config.Transports, "transport", config.Transports, "transports to run")
	flags.StringSliceVar(&sizes, "size", sizes, "payload sizes, such as 64 or 4MiB")
	flags.StringVar(&config.Python, "python", "", "also run the Python transports, with this interpreter (`EXE`)")
	flags.DurationVar(&config.Duration, "duration", config.Duration, "time to measure each row for; 2s with --model")
	flags.StringVar(&external, "external", "{}", "more transports for --transport to name: a `JSON` object of names and commands")
	flags.Lookup("external").Hidden = true
	own.addFlags(cmd)
	return cmd
}

func checkBenchFlags(cmd *cobra.Command) error {
	wrong, format := modelFlags, "--%s needs --model"
	if cmd.Flags().Changed("model") {
		wrong, format = []string{"case", "transport", "size", "python", "external"}, "--%s does not go with --model"
	}
	if i := slices.IndexFunc(wrong, cmd.Flags().Changed); i >= 0 {
		return usageError(cmd, format, wrong[i])
	}
	return nil
}

// newBenchPeerCommand is how the benchmark runs its other processes.
func newBenchPeerCommand() *cobra.Command {
	return &cobra.Command{
		Use:    benchPeerCommand,
		Hidden: true,
		RunE:   func(cmd *cobra.Command, args []string) error { return bench.Peer(cmd.Context(), args) },
	}
}
