package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/solo"
	"github.com/tensorduct/tensorduct/internal/supervisor"
)

// spawnOrder is what Python's spawn asks for. python/tensorduct/_launching/daemon.py is the other end.
type spawnOrder struct {
	Parent         int      `json:"parent"`
	Target         string   `json:"target"`  // as for "tensorduct run", or with a Command the model's name
	Command        []string `json:"command"` // that serves the function in Parcel
	Parcel         int      `json:"parcel"`  // a descriptor, which the command gets as 3
	Instances      int      `json:"instances"`
	Python         string   `json:"python"`
	ExecuteSeconds float64  `json:"execute_seconds"`
}

type spawnAnswer struct {
	Socket string `json:"socket"`
	Model  string `json:"model"`
	Error  string `json:"error"`
}

// newSpawnedCommand is the private daemon of Python's spawn. Its argument is a [spawnOrder], and it prints a
// [spawnAnswer]. It ends with its parent or with its standard input.
func newSpawnedCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "spawned-daemon ORDER",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var order spawnOrder
			if err := json.Unmarshal([]byte(args[0]), &order); err != nil {
				return fmt.Errorf("reading the order: %w", err)
			}
			signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // its output may lose its reader first
			slog.SetLogLoggerLevel(slog.LevelWarn)
			ctx := whileParentLives(cmd.Context(), order.Parent)
			answers := json.NewEncoder(cmd.OutOrStdout())
			daemon, err := order.start(ctx, cmd.ErrOrStderr())
			if err != nil {
				return answers.Encode(spawnAnswer{Error: err.Error()})
			}
			defer daemon.Stop()
			if err := answers.Encode(spawnAnswer{Socket: daemon.Socket, Model: daemon.Model}); err != nil {
				return err
			}
			<-ctx.Done()
			return nil
		},
	}
}

func (o spawnOrder) start(ctx context.Context, output io.Writer) (daemon *solo.Daemon, err error) {
	options := supervisor.Options{Python: o.Python, Output: output, ExecuteTimeout: time.Duration(o.ExecuteSeconds * float64(time.Second))}
	var model *repository.Model
	if len(o.Command) > 0 {
		syscall.CloseOnExec(o.Parcel)
		parcel := os.NewFile(uintptr(o.Parcel), "parcel")
		model = repository.FromProgram(o.Target, repository.Program{Command: o.Command, Files: []*os.File{parcel}})
	} else {
		model, err = solo.Find(ctx, o.Target, nil, &options)
		if err != nil {
			return nil, err
		}
	}
	if err := model.SetInstances(o.Instances); err != nil {
		return nil, err
	}
	return solo.Start(ctx, model, options)
}

// whileParentLives watches in two ways. The end of standard input shows that the parent has run another
// program, but a child that the parent has forked can hide that end. The parent's death signal cannot be
// hidden, but also comes when only the thread that started this process has ended.
func whileParentLives(ctx context.Context, parent int) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, os.Stdin)
	}()
	if os.Getppid() != parent { // the parent has gone already, or a wrapper stands between
		return ctx
	}
	deaths := make(chan os.Signal, 1)
	signal.Notify(deaths, syscall.SIGUSR1)
	go func() {
		defer cancel()
		runtime.LockOSThread() // the setting lasts as long as the thread that made it
		_ = unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(syscall.SIGUSR1), 0, 0, 0)
		for os.Getppid() == parent {
			<-deaths
		}
	}()
	return ctx
}
