package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tensorduct/tensorduct/control"
	"github.com/tensorduct/tensorduct/internal/daemon"
	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/settings"
	"github.com/tensorduct/tensorduct/internal/supervisor"
)

type serveFlags struct {
	supervisor.Options
	access              accessFlags
	doors               doorFlags
	repositories        repositoryFlags
	log                 logFlags
	load                []string
	controlMode, budget string
	exitSeconds         uint32
	pollSeconds         uint32
	noticeSeconds       uint32
	traceConfig         []string
}

func newServeCommand() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve [--model-repository DIR]",
		Short: "Run the daemon, and the models of a repository",
		Long: `Run the daemon, which knows the models and introduces backends to stubs. With
--model-repository it also runs Triton Python models, and keeps them running. Clients
of KServe v2 and of Triton reach every model over HTTP and gRPC.
It stays in the foreground and logs to standard error, until SIGINT or SIGTERM.`,
		Args: atMostArgs(0),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			f.Output, err = f.log.start(cmd)
			if err != nil {
				return err
			}
			if err := reviewTritonFlags(cmd); err != nil {
				return err
			}
			if err := f.repositories.apply(cmd, &f.Options); err != nil {
				return err
			}
			access, err := f.prepareDaemon(cmd)
			if err != nil {
				return err
			}
			models, err := f.models(cmd)
			if err != nil {
				return err
			}
			return f.serve(cmd, models, access)
		},
	}
	f.repositories.add(cmd, &f.Options)
	flags := cmd.Flags()
	flags.StringVar(&f.controlMode, "model-control-mode", "none", "`MODE` none loads every model; poll also follows their changes; explicit loads those of --load-model and of clients")
	flags.Uint32Var(&f.pollSeconds, "repository-poll-secs", 15, "`SECONDS` between looks at the repositories in poll mode")
	flags.StringArrayVar(&f.load, "load-model", nil, "a `MODEL` to load in explicit mode, or * for all; repeatable")
	addSwitch(cmd, &f.ExitOnError, "exit-on-error", true, "exit if a model fails to load")
	addSwitch(cmd, &f.StrictReadiness, "strict-readiness", true, "be ready only while every model is")
	addSwitch(cmd, &f.StrictOutputs, "strict-outputs", false, "fail a call whose output departs from the config")
	f.addDaemonFlags(cmd)
	addTritonFlags(cmd)
	return cmd
}

// addDaemonFlags adds the flags that serve and run share.
func (f *serveFlags) addDaemonFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	addSocketFlag(cmd, &f.Socket)
	flags.StringVar(&f.budget, "budget", "", "the `SIZE` of shared memory for the daemon and its models together (default TENSORDUCT_BUDGET, or 30% of the memory); running calls may overdraw it by as much again")
	flags.Uint32Var(&f.noticeSeconds, "exit-notice-secs", 0, "`SECONDS` after SIGTERM in which the daemon is not ready, and still takes calls")
	flags.Uint32Var(&f.exitSeconds, "exit-timeout-secs", 30, "`SECONDS` that calls in flight get after SIGTERM")
	addDurationFlag(cmd, &f.ExecuteTimeout, "execute-timeout", "replace a stub whose execute has run for `DURATION`")
	addSwitch(cmd, &f.Restart, "restart", true, "restart a stub that dies")
	f.log.add(cmd)
	flags.StringArrayVar(&f.traceConfig, "trace-config", nil, "a `SETTING` such as mode=opentelemetry, level=TIMESTAMPS, rate=N or opentelemetry,url=URL; repeatable")
	f.doors.add(cmd)
	f.access.add(cmd)
}

// prepareDaemon applies the flags of [serveFlags.addDaemonFlags], but for those of the log.
func (f *serveFlags) prepareDaemon(cmd *cobra.Command) ([]control.ListenOption, error) {
	if err := f.doors.parse(cmd); err != nil {
		return nil, err
	}
	access, err := f.access.options(cmd)
	if err != nil {
		return nil, err
	}
	f.ExitTimeout, f.doors.ExitNotice = time.Duration(f.exitSeconds)*time.Second, time.Duration(f.noticeSeconds)*time.Second
	return access, f.shareBudget(cmd)
}

// serve runs the daemon until it is told to stop.
func (f *serveFlags) serve(cmd *cobra.Command, models []*repository.Model, access []control.ListenOption) error {
	tracer, err := newTracer(cmd, f.traceConfig)
	if err != nil {
		return err
	}
	if tracer != nil {
		defer tracer.Close()
	}
	f.Tracer, f.doors.Tracer = tracer, tracer
	return daemon.Serve(cmd.Context(), models, f.Options, f.doors.Doors, access...)
}

func (f *serveFlags) shareBudget(cmd *cobra.Command) (err error) {
	limit := 0
	if cmd.Flags().Changed("budget") {
		limit, err = settings.ParseSize(f.budget)
		if err != nil {
			return usageError(cmd, "--budget: %w", err)
		}
	}
	memory, err := settings.ShareBudget(limit)
	if err != nil {
		return err
	}
	f.doors.Memory, f.Environment = memory, memory.Environment
	return nil
}

// models returns the models to load.
func (f *serveFlags) models(cmd *cobra.Command) ([]*repository.Model, error) {
	mode := strings.ToLower(f.controlMode)
	f.Explicit = mode == "explicit"
	if mode == "poll" {
		f.PollInterval = time.Duration(f.pollSeconds) * time.Second
	}
	switch {
	case mode != "none" && mode != "poll" && mode != "explicit":
		return nil, usageError(cmd, "--model-control-mode is %q; it must be none, poll or explicit", f.controlMode)
	case mode == "poll" && (f.pollSeconds == 0 || len(f.Repositories) == 0):
		return nil, usageError(cmd, "--model-control-mode=poll needs --model-repository, and --repository-poll-secs above 0")
	case len(f.load) > 0 && (mode != "explicit" || len(f.Repositories) == 0):
		return nil, usageError(cmd, "--load-model needs --model-repository and --model-control-mode=explicit")
	case len(f.Repositories) == 0:
		return nil, nil
	}
	models, err := repository.Scan(f.Repositories, f.Host)
	// A launch script's quotes reach us when it passes through no shell.
	if err != nil || !f.Explicit || slices.ContainsFunc(f.load, func(name string) bool { return strings.Trim(name, `'"`) == "*" }) {
		return models, err
	}
	for _, name := range f.load {
		if !slices.ContainsFunc(models, func(m *repository.Model) bool { return m.Name == name }) {
			models = append(models, &repository.Model{Name: name, Faults: []string{fmt.Sprintf("it is in none of %q", f.Repositories)}})
		}
	}
	return slices.DeleteFunc(models, func(m *repository.Model) bool { return !slices.Contains(f.load, m.Name) }), nil
}
