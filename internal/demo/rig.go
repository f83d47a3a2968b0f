package demo

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/control"
	"github.com/tensorduct/tensorduct/internal/child"
	"github.com/tensorduct/tensorduct/internal/plaingrpc"
)

// maxTempDirBytes leaves room for the demo's names in a socket's path.
const maxTempDirBytes = 60

// rig is a daemon in this process, a stub process, and the ways to call it.
type rig struct {
	stubPID            int
	preprocess, replay *backend.Model
	plain              *plaingrpc.Client
}

// withRig sets up a rig for use, and takes it down afterwards.
func withRig(ctx context.Context, stubArgs []string, use func(context.Context, rig) error) (err error) {
	parent, err := filepath.Abs(os.TempDir())
	if err != nil || len(parent) > maxTempDirBytes {
		parent = "/tmp"
	}
	dir, err := os.MkdirTemp(parent, "tensorduct-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir) //nolint:errcheck // it matters only after an earlier error

	daemon, err := control.Listen(filepath.Join(dir, daemonSocket))
	if err != nil {
		return err
	}
	serving, stopDaemon := context.WithCancel(context.WithoutCancel(ctx)) // it must outlast the stub
	served := make(chan error, 1)
	go func() { served <- daemon.Serve(serving) }()
	defer func() {
		stopDaemon()
		err = errors.Join(err, <-served)
	}()

	process, err := child.Start(append(slices.Clone(stubArgs), dir))
	if err != nil {
		return err
	}
	defer process.Stop()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		<-process.Exited()
		cancel(errors.New("the demo's stub process ended early"))
	}()
	defer func() {
		if err != nil && ctx.Err() != nil {
			err = context.Cause(ctx)
		}
	}()

	r := rig{stubPID: process.PID()}
	if r.preprocess, err = backend.Open(ctx, preprocessModel.Name, backend.WithSocket(daemon.Socket())); err != nil {
		return err
	}
	defer r.preprocess.Close()
	if r.replay, err = backend.Open(ctx, replayModel.Name, backend.WithSocket(daemon.Socket())); err != nil {
		return err
	}
	defer r.replay.Close()
	if r.plain, err = plaingrpc.NewClient(filepath.Join(dir, grpcSocket)); err != nil {
		return err
	}
	defer r.plain.Close() //nolint:errcheck // it fails only the second time
	if _, err := r.plain.Call(ctx, nil); err != nil {
		return err
	}
	// Everything is connected, so the sockets need no names. From here on not
	// even SIGKILL leaves a file.
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	return use(ctx, r)
}
