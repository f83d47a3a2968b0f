// Package private runs a control channel that only its starter knows of, in a folder of its own.
package private

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/tensorduct/tensorduct/control"
	"github.com/tensorduct/tensorduct/internal/janitor"
)

// maxParentBytes leaves room in a socket's address for the names of the folder and of the sockets.
const maxParentBytes = 64

// Channel is a control channel that listens. Its methods are for one goroutine at a time.
type Channel struct {
	Server *control.Server

	folder  *os.File
	dismiss janitor.Dismiss
	stop    func()
}

// Listen makes the folder and the sockets. Follow it with [Channel.Start], and then with [Channel.Close].
func Listen() (*Channel, error) {
	folder, err := makeFolder()
	if err != nil {
		return nil, fmt.Errorf("making a folder for a private socket: %w", err)
	}
	c := &Channel{folder: folder, dismiss: janitor.GuardFolder(folder.Name())}
	c.Server, err = control.Listen(filepath.Join(folder.Name(), "control.sock"))
	if err != nil {
		c.removeFolder()
		return nil, err
	}
	return c, nil
}

// makeFolder uses $TMPDIR, unless that is too long for a socket's address or cannot be written.
func makeFolder() (*os.File, error) {
	var failures error
	for _, parent := range []string{os.TempDir(), "/tmp", "/dev/shm"} {
		parent, err := filepath.Abs(parent)
		if err != nil || len(parent) > maxParentBytes {
			continue
		}
		path, err := os.MkdirTemp(parent, "tensorduct-")
		if err != nil {
			failures = errors.Join(failures, err)
			continue
		}
		folder, err := os.Open(path)
		if err != nil {
			return nil, errors.Join(err, os.Remove(path))
		}
		_ = unix.Flock(int(folder.Fd()), unix.LOCK_SH|unix.LOCK_NB) // systemd-tmpfiles spares a locked directory
		return folder, nil
	}
	return nil, failures
}

// Start answers clients in the background.
func (c *Channel) Start() {
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan struct{})
	go func() {
		defer close(served)
		_ = c.Server.Serve(ctx) // its clients report a channel that has gone
	}()
	c.stop = func() {
		cancel()
		<-served
	}
}

// Close stops answering, and removes the folder.
func (c *Channel) Close() {
	c.stop()
	c.removeFolder()
}

func (c *Channel) removeFolder() {
	_ = os.RemoveAll(c.folder.Name())
	_ = c.folder.Close()
	c.dismiss()
}
