package main

import (
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/tensorduct/tensorduct/internal/demo"
)

const demoStubCommand = "demo-stub"

func newDemoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo [IMAGE]",
		Short: "Send an image through a model in another process",
		Long: `Start a private daemon and a stub process that turns a PNG or JPEG into a
normalised FP32 tensor. Check the result, request one output alone, and time the
transport beside plain gRPC. With no IMAGE, the demo draws its own.`,
		Args: atMostArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			slog.SetLogLoggerLevel(slog.LevelWarn) // the daemon runs in this process
			load := demo.DrawImage
			if len(args) > 0 {
				load = func() (demo.Image, error) { return demo.ReadImage(args[0]) }
			}
			image, err := load()
			if err != nil {
				return err
			}
			return demo.Run(cmd.Context(), cmd.OutOrStdout(), image, []string{demoStubCommand})
		},
	}
}

// newDemoStubCommand is how the demo runs its other process.
func newDemoStubCommand() *cobra.Command {
	return &cobra.Command{
		Use:    demoStubCommand + " DIRECTORY",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE:   func(cmd *cobra.Command, args []string) error { return demo.Stub(cmd.Context(), args[0]) },
	}
}
