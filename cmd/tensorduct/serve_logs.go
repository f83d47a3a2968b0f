package main

import (
	"io"
	"log/slog"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/tensorduct/tensorduct/internal/logging"
	"github.com/tensorduct/tensorduct/internal/tracing"
)

// logFlags say what is logged, where and how.
type logFlags struct {
	logging.Settings
	format string
}

func (f *logFlags) add(cmd *cobra.Command) {
	addSwitch(cmd, &f.Info, "log-info", true, "log what goes well")
	addSwitch(cmd, &f.Warning, "log-warning", true, "log warnings")
	addSwitch(cmd, &f.Error, "log-error", true, "log errors")
	addSwitch(cmd, new(bool), "log-verbose", false, "log models' verbose records, and every failed request; any number above 0 is true")
	cmd.Flags().StringVar(&f.format, "log-format", string(logging.Plain),
		"the log's `FORMAT`: plain, or with a time and a level on models' lines, default, ISO8601 or json")
	cmd.Flags().StringVar(&f.File, "log-file", "", "append the log to a `FILE`, in place of standard error")
}

// start returns where the log goes. A file stays open until the process ends.
func (f *logFlags) start(cmd *cobra.Command) (to io.Writer, err error) {
	f.Format, err = logging.ParseFormat(f.format)
	if err != nil {
		return nil, usageError(cmd, "--log-format: %w", err)
	}
	if verbose, _ := strconv.ParseBool(cmd.Flags().Lookup("log-verbose").Value.String()); verbose {
		f.Verbose = 1
	}
	to = cmd.ErrOrStderr()
	if f.File != "" {
		to, err = os.OpenFile(f.File, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o640)
		if err != nil {
			return nil, usageError(cmd, "--log-file: %w", err)
		}
	}
	logging.Start(to, f.Settings)
	return to, nil
}

// logEnding adds the error that ends a daemon to a log that is a file or in JSON. It reports whether
// standard error has had the message in that way, and must have no line that is not JSON.
func logEnding(message string) (isPrinted bool) {
	settings := logging.Current()
	if settings.File == "" && settings.Format != logging.JSON {
		return false
	}
	slog.Error("exiting", "reason", message)
	return settings.File == "" && settings.Error
}

// newTracer returns nil if the daemon is to export no traces.
func newTracer(cmd *cobra.Command, settings []string) (*tracing.Tracer, error) {
	config, err := tracing.ParseConfig(settings)
	switch {
	case err != nil:
		return nil, usageError(cmd, "--trace-config %w", err)
	case config.Exports:
		return tracing.New(cmd.Context(), config)
	case len(settings) > 0:
		slog.Info("flag ignored: traces need mode=opentelemetry", "flag", "--trace-config")
	}
	return nil, nil
}
