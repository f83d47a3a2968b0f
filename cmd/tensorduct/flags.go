package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/tensorduct/tensorduct/control"
)

// usageError reports a wrong command line, and says where the right one is.
func usageError(cmd *cobra.Command, format string, args ...any) error {
	return fmt.Errorf(`%w (see "%s --help")`, fmt.Errorf(format, args...), cmd.CommandPath())
}

// atMostArgs refuses arguments beyond the limit.
func atMostArgs(limit int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) > limit {
			return usageError(cmd, "unexpected argument %q", args[limit])
		}
		return nil
	}
}

func addSocketFlag(cmd *cobra.Command, socket *string) {
	cmd.Flags().StringVar(socket, "socket", control.DefaultSocket(), "`PATH` of the daemon's socket; TENSORDUCT_SOCKET sets the default")
}

func addDurationFlag(cmd *cobra.Command, value *time.Duration, name, usage string) {
	cmd.Flags().Var((*durationFlag)(value), name, usage)
}

// durationFlag is a flag's duration, which cannot be negative.
type durationFlag time.Duration

func (d *durationFlag) Set(text string) error {
	value, err := time.ParseDuration(text)
	if err != nil || value < 0 {
		return errors.New("expected a duration such as 500ms, 30s or 2m")
	}
	*d = durationFlag(value)
	return nil
}

func (d *durationFlag) String() string {
	if *d == 0 {
		return "0" // so that help shows no default
	}
	return time.Duration(*d).String()
}

func (*durationFlag) Type() string { return "duration" }
