// Command tensorduct runs the daemon, calls models and reports on them.
// docs/cli.md is its manual.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/tensorduct/tensorduct/internal/logging"
	"github.com/tensorduct/tensorduct/internal/release"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills
	root := newRootCommand()
	args, err := spellOut(root, os.Args[1:])
	if err == nil {
		root.SetArgs(args)
		err = root.ExecuteContext(ctx)
	}
	if err != nil {
		message := errorLine(err)
		if ctx.Err() != nil {
			message = "interrupted"
		}
		if !logEnding(message) {
			fmt.Fprintln(os.Stderr, "tensorduct:", message)
		}
		os.Exit(1)
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "tensorduct",
		Short:         "Move tensors between processes through shared memory",
		SilenceErrors: true,
		SilenceUsage:  true,
		Version:       release.Version(),
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return usageError(cmd, "%w", err) })
	root.AddCommand(
		newServeCommand(),
		newRunCommand(),
		newSpawnedCommand(),
		newEnsembleCommand(),
		newCheckCommand(),
		newInferCommand(),
		newRecordCommand(),
		newStatusCommand(),
		newTopCommand(),
		newDemoCommand(),
		newDemoStubCommand(),
		newBenchCommand(),
		newBenchPeerCommand(),
	)
	return root
}

var (
	rpcPrefix = regexp.MustCompile(`rpc error: code = \w+ desc = `)
	lineBreak = regexp.MustCompile(`\s*\n\s*`)
)

// errorLine makes an error fit for a terminal. Its text may come from a model.
func errorLine(err error) string {
	text := rpcPrefix.ReplaceAllString(strings.TrimSpace(err.Error()), "")
	return logging.Printable(lineBreak.ReplaceAllString(text, " "))
}
