package main

import (
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/tensorduct/tensorduct/control"
)

func newServeCommand() *cobra.Command {
	var socket string
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the daemon",
		Long: `Run the daemon, which knows the models and introduces backends to stubs.
It stays in the foreground and logs to standard error, until SIGINT or SIGTERM.`,
		Args: atMostArgs(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			server, err := control.Listen(socket)
			if err != nil {
				return err
			}
			slog.Info("listening", "socket", server.Socket(), "pid", os.Getpid())
			if err := server.Serve(cmd.Context()); err != nil {
				return err
			}
			slog.Info("stopped")
			return nil
		},
	}
	addSocketFlag(cmd, &socket)
	return cmd
}
