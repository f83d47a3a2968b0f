// Package solo runs one model for one program: a supervisor behind a private socket, with no doors.
package solo

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"github.com/tensorduct/tensorduct/internal/private"
	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/supervisor"
)

// Find returns the model that a target names: a model's folder, FILE.py, FILE.py:FUNCTION, or a program
// that takes args. It adds to the options what a folder needs.
func Find(ctx context.Context, target string, args []string, options *supervisor.Options) (*repository.Model, error) {
	info, err := os.Stat(target)
	isFolder := err == nil && info.IsDir()
	file, function, isFunction := repository.ParseFunction(target)
	switch {
	case (isFolder || isFunction) && len(args) > 0:
		return nil, fmt.Errorf("%q takes no arguments, since it is not a program", target)
	case isFolder:
		return findFolder(ctx, target, options)
	case isFunction:
		return repository.FromFunction(file, function)
	}
	path, err := exec.LookPath(target)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, exec.ErrNotFound) {
		return nil, fmt.Errorf("there is no folder or program %q, and it is not FILE.py or FILE.py:FUNCTION", target)
	} else if err != nil {
		return nil, err
	}
	path, err = filepath.Abs(path) // for restarts, wherever the working directory is by then
	return repository.FromProgram(filepath.Base(path), repository.Program{Command: append([]string{path}, args...)}), err
}

// findFolder makes the folder's neighbours a repository, from which an ensemble's steps are loaded.
func findFolder(ctx context.Context, dir string, options *supervisor.Options) (*repository.Model, error) {
	options.Host.GPUs = repository.CountGPUs(ctx)
	model, err := repository.FromDirectory(dir, options.Host)
	if err != nil {
		return nil, err
	}
	options.Repositories, options.Explicit, options.AutoComplete = []string{filepath.Dir(model.Dir)}, true, true
	return model, nil
}

// Daemon serves a model until it is stopped.
type Daemon struct {
	Socket, Model string
	// Stop returns once every process has ended and the socket has gone. It may be called again.
	Stop func()
}

// Start returns once every instance is up. ctx has no effect after that.
func Start(ctx context.Context, model *repository.Model, options supervisor.Options) (*Daemon, error) {
	supervisor.HireJanitors()
	channel, err := private.Listen()
	if err != nil {
		return nil, err
	}
	options.Socket, options.Restart, options.QuietFailures = channel.Server.Socket(), true, true
	stubs := supervisor.New(nil, options)
	channel.Server.Supervise(stubs)
	channel.Start()

	running, stopRunning := context.WithCancel(context.Background())
	var background sync.WaitGroup
	background.Go(func() { _ = stubs.Run(running, func() {}) }) // only an initial model could fail it
	d := &Daemon{Socket: options.Socket}
	d.Stop = sync.OnceFunc(func() {
		stopRunning()
		background.Wait()
		channel.Close()
	})
	d.Model, err = stubs.Add(ctx, model)
	if err != nil {
		d.Stop()
		return nil, err
	}
	return d, nil
}
