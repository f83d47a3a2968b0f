package supervisor

import (
	"cmp"
	"context"
	"log/slog"
	"os"

	"github.com/tensorduct/tensorduct/control"
	"github.com/tensorduct/tensorduct/internal/repository"
)

// Serve runs a daemon and its models until ctx ends or, with ExitOnError, one fails to load.
func Serve(ctx context.Context, models []*repository.Model, options Options) error {
	server, err := control.Listen(options.Socket)
	if err != nil {
		return err
	}
	options.Socket = server.Socket()
	slog.Info("listening", "socket", server.Socket(), "pid", os.Getpid())
	stubs := New(models, options)
	server.Supervise(stubs)

	// The control channel outlasts the stubs, whose last calls may still need plans.
	serving, stopServing := context.WithCancel(context.Background())
	ctx, stopStubs := context.WithCancel(ctx)
	defer stopStubs()
	served := make(chan error)
	go func() {
		err := server.Serve(serving)
		stopStubs()
		served <- err
	}()
	err = stubs.Run(ctx)
	stopServing()
	if err = cmp.Or(err, <-served); err == nil {
		slog.Info("stopped")
	}
	return err
}
