package core

import (
	"bytes"
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/testkit"
	"github.com/tensorduct/tensorduct/tensor"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const (
	small = 64      // rides in the ring
	large = 1 << 20 // is lent
)

// world is a daemon, and what a test starts around it.
type world struct {
	*testing.T
	ctx    context.Context
	socket string
	daemon *testkit.Process
}

func newWorld(t *testing.T) *world {
	testkit.BuildC(t, "stub") // ahead of the test's time limit
	testkit.BuildC(t, "caller")
	w := &world{T: t, socket: testkit.Socket(t)}
	w.daemon = w.startGo("daemon")
	ctx, cancel := context.WithTimeout(context.Background(), testkit.Timeout)
	t.Cleanup(cancel)
	w.ctx = ctx
	return w
}

func (w *world) startGo(role string) *testkit.Process {
	return testkit.Start(w.T, w.socket, testkit.Build(w.T, "tests/e2e/peer", ""), role)
}

func (w *world) startC(program, argument string) *testkit.Process {
	return testkit.StartC(w.T, w.socket, program, argument)
}

func (w *world) open(name string, opts ...backend.Option) *backend.Model {
	model, err := backend.Open(w.ctx, name, append(opts, backend.WithSocket(w.socket))...)
	require.NoError(w, err)
	w.Cleanup(model.Close)
	return model
}

// request has the input x, of size bytes of one value, and parameters from pairs of a key and a value.
func (w *world) request(model *backend.Model, size int, value byte, params ...any) backend.Request {
	request := model.NewRequest()
	require.NoError(w, request.Copy(w.ctx, tensor.FromSlice("x", filled(size, value), int64(size))))
	for i := 0; i < len(params); i += 2 {
		require.NoError(w, request.SetParam(params[i].(string), params[i+1]))
	}
	return request
}

func (w *world) submit(request backend.Request) backend.Call {
	call, err := request.Submit(w.ctx)
	require.NoError(w, err)
	return call
}

// next returns a copy of that output, and releases the response.
func (w *world) next(response backend.Response, err error) []byte {
	w.Helper()
	require.NoError(w, err)
	defer response.Release()
	output, err := backend.Output[byte](response, "next")
	require.NoError(w, err)
	return bytes.Clone(output)
}

// works makes a call to a model that returns x+1 as "next".
func (w *world) works(model *backend.Model, size int) {
	w.Helper()
	require.True(w, bytes.Equal(filled(size, 2), w.next(w.request(model, size, 1).Call(w.ctx))))
}

func filled(size int, value byte) []byte { return bytes.Repeat([]byte{value}, size) }
