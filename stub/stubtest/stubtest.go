// Package stubtest serves a handler inside a test, with no daemon to run.
package stubtest

import (
	"context"
	"slices"
	"testing"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/private"
	"github.com/tensorduct/tensorduct/stub"
)

// Serve runs a handler in this process, behind a private socket, and returns a handle on its model.
// Calls go through shared memory, as they do between processes. Everything is stopped when the test
// ends. The test fails if [stub.Serve] does.
func Serve(t testing.TB, model stub.Model, handler stub.Handler, opts ...stub.Option) *backend.Model {
	t.Helper()
	channel, err := private.Listen()
	if err != nil {
		t.Fatalf("stubtest: %v", err)
	}
	channel.Start()
	t.Cleanup(channel.Close)
	socket := channel.Server.Socket()

	serving, stop := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() {
		served <- stub.Serve(serving, model, handler, append(slices.Clone(opts), stub.WithSocket(socket))...)
		stop()
	}()
	t.Cleanup(func() {
		stop()
		if err := <-served; err != nil {
			t.Errorf("stubtest: serving model %q: %v", model.Name, err)
		}
	})

	handle, err := backend.Open(serving, model.Name, backend.WithSocket(socket))
	if err != nil && serving.Err() != nil {
		t.FailNow() // the cleanup has the reason
	} else if err != nil {
		t.Fatalf("stubtest: %v", err)
	}
	t.Cleanup(handle.Close)
	return handle
}
