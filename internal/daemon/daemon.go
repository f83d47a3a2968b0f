// Package daemon puts together the control channel, the supervisor and the front door.
package daemon

import (
	"cmp"
	"context"
	"log/slog"
	"os"

	"github.com/tensorduct/tensorduct/control"
	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/settings"
	"github.com/tensorduct/tensorduct/internal/supervisor"
)

// Serve runs a daemon and its models until ctx ends or, with ExitOnError, a model
// fails to load.
func Serve(ctx context.Context, models []*repository.Model, options supervisor.Options, doors Doors, access ...control.ListenOption) error {
	defer paceCollector()()
	server, err := control.Listen(options.Socket, access...)
	if err != nil {
		return err
	}
	options.Socket = server.Socket()
	stubs := supervisor.New(models, options)
	server.Supervise(stubs)

	// The control channel outlasts the rest, whose last calls may still need plans.
	serving, stopServing := context.WithCancel(context.Background())
	running, stop := context.WithCancel(context.Background()) // ends once the notice has passed
	defer stop()
	served := make(chan error)
	go func() {
		err := server.Serve(serving)
		stop()
		served <- err
	}()
	opened, err := openFront(stubs, doors)
	if err == nil {
		slog.Info("listening", "socket", server.Socket(), "pid", os.Getpid())
		if memory := doors.Memory; memory.BudgetBytes > 0 {
			slog.Info("memory", "budget", settings.FormatSize(memory.BudgetBytes),
				"overdraft", settings.FormatSize(memory.OverdraftBytes), "doors", settings.FormatSize(memory.DoorBytes))
		}
		defer context.AfterFunc(ctx, func() {
			opened.giveNotice(running, doors.ExitNotice)
			stop()
		})()
		err = stubs.Run(running, opened.drain)
		opened.close()
	}
	stopServing()
	err = cmp.Or(err, <-served)
	if err == nil {
		slog.Info("stopped")
	}
	return err
}
