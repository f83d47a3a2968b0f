package e2e

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/testkit"
	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

// counter is a decoupled model that sends "count" responses the size of its input,
// each filled with its number, then fails if it has the parameter "fail".
type counter struct {
	sent   atomic.Int64
	result chan error
}

func (w *world) counter(opts ...stub.Option) *counter {
	c := &counter{result: make(chan error, 16)}
	model := bytesModel("count", "n")
	model.Decoupled = true
	w.serve(model, func(call stub.Call) (err error) {
		defer func() { c.result <- err }()
		x := call.Inputs()[0]
		for i := range call.Params()["count"].(int64) {
			if err := errors.Join(call.SetOutput("n", tensor.FromSlice("", filled(len(x.Data), byte(i)), x.Shape...)), call.Send()); err != nil {
				return err
			}
			c.sent.Add(1)
		}
		if call.Params()["fail"] != nil {
			return status.Error(codes.DataLoss, "ran dry")
		}
		return nil
	}, opts...)
	return c
}

func TestADecoupledModelSendsAnyNumberOfResponses(t *testing.T) {
	w := newWorld(t)
	w.counter()
	model := w.open("count")
	assert.True(t, model.Metadata().Decoupled)
	for _, size := range []int{small, 5000} {
		for _, count := range []int{0, 1, 16, 17, 1000} {
			got := 0
			for response, err := range w.submit(w.with(w.request(model, size, 0), "count", count)).Responses() {
				require.NoError(t, err)
				w.hasOutput(response, "n", size, byte(got))
				got++
			}
			assert.Equal(t, count, got)
		}
	}
	_, err := w.request(model, small, 0).Call(w.ctx)
	w.fails(err, codes.FailedPrecondition, "decoupled", "Next")
}

func TestAStreamsErrorFollowsItsResponses(t *testing.T) {
	w := newWorld(t)
	c := w.counter()
	call := w.submit(w.with(w.with(w.request(w.open("count"), large, 0), "count", 3), "fail", true))
	require.Error(t, receive(w, c.result))
	for i := range byte(3) {
		response, err := call.Next()
		require.NoError(t, err)
		w.hasOutput(response, "n", large, i)
		response.Release()
	}
	_, err := call.Next()
	w.fails(err, codes.DataLoss, "ran dry")
}

func TestASlowReaderHoldsBackItsProducerAlone(t *testing.T) {
	w := newWorld(t)
	c := w.counter()
	model := w.open("count")
	slow := w.submit(w.with(w.request(model, small, 0), "count", 100))
	testkit.Eventually(t, "the window is full", func() bool { return c.sent.Load() == 16 })
	for _, err := range w.submit(w.with(w.request(model, small, 0), "count", 500)).Responses() {
		require.NoError(t, err)
	}
	require.NoError(t, receive(w, c.result))
	for read := range int64(100) {
		require.LessOrEqual(t, c.sent.Load()-500, read+16)
		response, err := slow.Next()
		require.NoError(t, err)
		w.hasOutput(response, "n", small, byte(read))
		response.Release()
	}
	_, err := slow.Next()
	assert.Equal(t, io.EOF, err)
}

func TestAStreamWaitsForRoomInTheBudget(t *testing.T) {
	w := newWorld(t)
	w.counter(stub.WithBudget(2 * large))
	got := byte(0)
	for response, err := range w.submit(w.with(w.request(w.open("count"), large, 0), "count", 40)).Responses() {
		require.NoError(t, err)
		w.hasOutput(response, "n", large, got)
		got++
	}
	assert.EqualValues(t, 40, got)
	assert.LessOrEqual(t, w.counters("count").GetMemoryBytes(), uint64(3*large), "the budget, and the response that overdrew it")
}

func TestLeavingAStreamStopsItsProducer(t *testing.T) {
	w := newWorld(t)
	c := w.counter()
	for _, err := range w.submit(w.with(w.request(w.open("count"), large, 0), "count", 1<<40)).Responses() {
		require.NoError(t, err)
		break
	}
	w.fails(receive(w, c.result), codes.Canceled)
	testkit.Eventually(t, "the unread responses are released", func() bool {
		link := w.counters("count").GetLinks()[0]
		return link.GetInFlight() == 0 && link.GetLentBytes() == 0
	})
}

func TestManyStreamsCanBeReadInTurn(t *testing.T) {
	w := newWorld(t)
	model := bytesModel("m")
	model.Decoupled = true
	w.serve(model, func(call stub.Call) (err error) {
		for err == nil {
			err = call.Send()
		}
		return err
	})
	handle := w.open("m")
	calls := make([]backend.Call, 1024)
	for i := range calls {
		calls[i] = w.submit(w.request(handle, small, 0))
		defer calls[i].Cancel()
	}
	for _, call := range slices.Backward(calls) {
		response, err := call.Next()
		require.NoError(t, err)
		response.Release()
	}
}

func TestAResponseThatCannotBeSentCostsNoCredit(t *testing.T) {
	w := newWorld(t)
	model := bytesModel("m")
	model.Decoupled = true
	for i := range 300 {
		model.Outputs = append(model.Outputs, tensor.Spec{Name: fmt.Sprint(i), DataType: tensor.Uint8, AnyShape: true})
	}
	w.serve(model, func(call stub.Call) error {
		for range 20 {
			for _, spec := range model.Outputs {
				assert.NoError(t, call.SetOutput(spec.Name, tensor.FromSlice("", []byte{}, make([]int64, 64)...)))
			}
			w.fails(call.Send(), codes.ResourceExhausted, "131064")
		}
		return call.Send()
	})
	responses := 0
	for _, err := range w.submit(w.request(w.open("m"), small, 0)).Responses() {
		require.NoError(t, err)
		responses++
	}
	assert.Equal(t, 1, responses)
}
