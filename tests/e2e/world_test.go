package e2e

import (
	"bytes"
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/control"
	"github.com/tensorduct/tensorduct/internal/testkit"
	controlpb "github.com/tensorduct/tensorduct/proto"
	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const (
	small = 64      // rides in the ring
	large = 1 << 20 // is lent
)

// world is a daemon process and what a test starts around it. A stub whose handler
// the test must watch runs in the test's process, on mappings of its own.
type world struct {
	*testing.T
	ctx    context.Context
	socket string
	daemon *testkit.Process
}

func emptyWorld(t *testing.T) *world {
	testkit.Build(t, "tests/e2e/peer", "")
	ctx, cancel := context.WithTimeout(context.Background(), testkit.Timeout)
	t.Cleanup(cancel)
	return &world{T: t, ctx: ctx, socket: testkit.Socket(t)}
}

func newWorld(t *testing.T) *world {
	w := emptyWorld(t)
	w.daemon = w.start("daemon")
	return w
}

func (w *world) start(role string) *testkit.Process {
	return testkit.Start(w.T, w.socket, testkit.Build(w.T, "tests/e2e/peer", ""), role)
}

// serve returns a function that stops the stub and returns Serve's result.
func (w *world) serve(model stub.Model, handler stub.Handler, opts ...stub.Option) (stop func() error) {
	ctx, cancel := context.WithCancel(w.ctx)
	result := make(chan error, 1)
	opts = append([]stub.Option{stub.WithSocket(w.socket), stub.WithDrainTimeout(time.Second)}, opts...)
	go func() { result <- stub.Serve(ctx, model, handler, opts...) }()
	stop = sync.OnceValue(func() error {
		cancel()
		return <-result
	})
	w.Cleanup(func() { _ = stop() })
	return stop
}

func (w *world) open(name string, opts ...backend.Option) *backend.Model {
	model, err := backend.Open(w.ctx, name, append(opts, backend.WithSocket(w.socket))...)
	require.NoError(w, err)
	w.Cleanup(model.Close)
	return model
}

// instances returns a model's, from the daemon's status.
func (w *world) instances(model string) []*controlpb.InstanceStatus {
	for _, m := range w.status().GetModels() {
		if m.GetModel().GetName() == model {
			return m.GetInstances()
		}
	}
	return nil
}

func (w *world) status() *controlpb.StatusResponse {
	client, err := control.NewClient(w.socket)
	require.NoError(w, err)
	defer func() { assert.NoError(w, client.Close()) }()
	require.NoError(w, client.WaitReady(w.ctx, ""))
	answer, err := client.Status(w.ctx, new(controlpb.StatusRequest))
	require.NoError(w, err)
	return answer
}

// counters returns those of a model's only instance.
func (w *world) counters(model string) *controlpb.Counters {
	instances := w.instances(model)
	require.Len(w, instances, 1)
	return instances[0].GetCounters()
}

// request has the input x, of size bytes of one value.
func (w *world) request(model *backend.Model, size int, value byte, outputs ...string) backend.Request {
	request := model.NewRequest()
	x, err := backend.Alloc[byte](w.ctx, request, "x", int64(size))
	require.NoError(w, err)
	copy(x, filled(size, value))
	request.Want(outputs...)
	return request
}

func (w *world) with(request backend.Request, key string, value any) backend.Request {
	require.NoError(w, request.SetParam(key, value))
	return request
}

func (w *world) submit(request backend.Request) backend.Call {
	call, err := request.Submit(w.ctx)
	require.NoError(w, err)
	return call
}

// call returns a response that is released when the test ends.
func (w *world) call(request backend.Request) backend.Response {
	w.Helper()
	response, err := request.Call(w.ctx)
	require.NoError(w, err)
	w.Cleanup(response.Release)
	return response
}

// works makes a call to a model that returns x+1 as "next".
func (w *world) works(model *backend.Model) {
	w.Helper()
	response := w.call(w.request(model, large, 1, "next"))
	defer response.Release()
	w.hasOutput(response, "next", large, 2)
}

func (w *world) hasOutput(response backend.Response, name string, size int, value byte) {
	w.Helper()
	output, err := backend.Output[byte](response, name)
	require.NoError(w, err)
	require.True(w, isFilled(output, size, value), "output %q is not %d bytes of %d", name, size, value)
}

func (w *world) fails(err error, code codes.Code, fragments ...string) {
	w.Helper()
	require.Error(w, err)
	assert.Equal(w, code, status.Code(err), err.Error())
	for _, fragment := range fragments {
		assert.ErrorContains(w, err, fragment)
	}
}

func receive[T any](w *world, from <-chan T) (value T) {
	w.Helper()
	select {
	case value = <-from:
	case <-w.ctx.Done():
		require.FailNow(w, "nothing arrived")
	}
	return value
}

func filled(size int, value byte) []byte { return bytes.Repeat([]byte{value}, size) }

func isFilled(data []byte, size int, value byte) bool {
	return len(data) == size && bytes.Count(data, []byte{value}) == size
}

func outputNames(response backend.Response) []string {
	names := []string{}
	for _, output := range response.Outputs() {
		names = append(names, output.Name)
	}
	return names
}

// bytesModel has the input x and the named outputs, all vectors of UINT8.
func bytesModel(name string, outputs ...string) stub.Model {
	spec := func(name string) tensor.Spec {
		return tensor.Spec{Name: name, DataType: tensor.Uint8, Shape: tensor.Shape{-1}}
	}
	model := stub.Model{Name: name, Inputs: []tensor.Spec{spec("x")}}
	for _, output := range outputs {
		model.Outputs = append(model.Outputs, spec(output))
	}
	return model
}

// addOne makes the output "next".
func addOne(call stub.Call) error {
	x, err := stub.Input[byte](call, "x")
	if err != nil {
		return err
	}
	next, err := stub.Alloc[byte](call, "next", int64(len(x)))
	for i := range next {
		next[i] = x[i] + 1
	}
	return err
}
