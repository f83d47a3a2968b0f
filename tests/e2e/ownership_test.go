package e2e

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/testkit"
	"github.com/tensorduct/tensorduct/shm"
	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

// abcModel has the inputs a, b and c, and outputs of the same names.
func abcModel() stub.Model {
	model := bytesModel("m", "a", "b", "c")
	model.Inputs = model.Outputs
	return model
}

// abcRequest fills a, b and c with first, first+1 and first+2.
func (w *world) abcRequest(model *backend.Model, first byte) backend.Request {
	request := model.NewRequest()
	for i, name := range []string{"a", "b", "c"} {
		require.NoError(w, request.Copy(w.ctx, tensor.FromSlice(name, filled(large, first+byte(i)), large)))
	}
	return request
}

func TestTakeFindsItsInputAfterInputsAreSorted(t *testing.T) {
	w := newWorld(t)
	taken, resume := make(chan struct{}), make(chan struct{})
	w.serve(abcModel(), func(call stub.Call) error {
		slices.Reverse(call.Inputs())
		c, err := call.Take("c")
		if err != nil {
			return err
		}
		defer c.Release()
		if call.Params() != nil {
			close(taken)
			<-resume
		}
		a, errA := call.Input("a")
		b, errB := call.Input("b")
		return errors.Join(errA, errB, call.SetOutput("a", a), call.SetOutput("b", b), call.Share("c", c))
	})
	model := w.open("m")
	paused := w.submit(w.with(w.abcRequest(model, 1), "pause", true))
	receive(w, taken)
	for range 3 { // these would reuse any memory that the first call had let go
		w.call(w.abcRequest(model, 50)).Release()
	}
	close(resume)
	response, err := paused.Wait()
	require.NoError(t, err)
	defer response.Release()
	for i, name := range []string{"a", "b", "c"} {
		w.hasOutput(response, name, large, 1+byte(i))
	}
}

func TestEveryInputCanBeTakenInARange(t *testing.T) {
	w := newWorld(t)
	w.serve(abcModel(), func(call stub.Call) error {
		for _, input := range call.Inputs() {
			kept, err := call.Take(input.Name)
			if err != nil {
				return err
			}
			err = call.Share(input.Name, kept)
			kept.Release()
			if err != nil {
				return err
			}
		}
		if left := len(call.Inputs()); left > 0 {
			return fmt.Errorf("%d inputs are left", left)
		}
		return nil
	})
	response := w.call(w.abcRequest(w.open("m"), 1))
	for i, name := range []string{"a", "b", "c"} {
		w.hasOutput(response, name, large, 1+byte(i))
	}
}

// overwrite fills the input x with nines, as a handler that works in place would.
func overwrite(call stub.Call) error {
	x, err := stub.MutableInput[byte](call, "x")
	copy(x, filled(len(x), 9))
	return err
}

func TestNoWriteReachesAnInputThatWasKeptOrSent(t *testing.T) {
	w := newWorld(t)
	w.serve(bytesModel("writer", "next"), func(call stub.Call) error { return errors.Join(overwrite(call), addOne(call)) })
	writer := w.open("writer")
	for name, handler := range map[string]stub.Handler{
		"kept": func(call stub.Call) error {
			kept, err := call.Keep("x")
			defer kept.Release()
			return errors.Join(err, overwrite(call), call.Share("same", kept))
		},
		"prepared": func(call stub.Call) error {
			return errors.Join(call.SetOutput("same", call.Inputs()[0]), overwrite(call))
		},
		"sent": func(call stub.Call) error {
			return errors.Join(call.SetOutput("same", call.Inputs()[0]), call.Send(), overwrite(call))
		},
		"forwarded": func(call stub.Call) error {
			kept, err := call.Take("x")
			request := writer.NewRequest()
			err = errors.Join(err, call.Share("same", kept), call.Send(), request.Share(call.Context(), "x", kept))
			kept.Release()
			response, callErr := request.Call(call.Context())
			response.Release()
			return errors.Join(err, callErr)
		},
	} {
		model := bytesModel(name, "same")
		model.Decoupled = true
		ended := make(chan error, 1)
		w.serve(model, func(call stub.Call) error {
			ended <- handler(call)
			return nil
		})
		call := w.submit(w.request(w.open(name), large, 7))
		require.NoError(t, receive(w, ended), name)
		response, err := call.Next()
		require.NoError(t, err, name)
		same, err := response.Output("same")
		require.NoError(t, err, name)
		assert.True(t, isFilled(same.Data, large, 7), name)
		response.Release()
	}
}

func TestAnEndedCallPinsNoCopyOfItsInput(t *testing.T) {
	w := newWorld(t)
	copies := make(chan weak.Pointer[byte], 1)
	w.serve(bytesModel("m", "next"), func(call stub.Call) error {
		x, err := stub.MutableInput[byte](call, "x")
		copies <- weak.Make(&x[0])
		return errors.Join(err, addOne(call))
	})
	request := w.request(w.open("m"), large, 7)
	kept, err := request.Keep("x")
	require.NoError(t, err)
	defer kept.Release()
	w.hasOutput(w.call(request), "next", large, 8)
	copied := receive(w, copies)
	testkit.Eventually(t, "the copy is collected", func() bool {
		runtime.GC()
		return copied.Value() == nil
	})
}

// A socket holds fewer descriptors than this, so the rest must wait for the stub to read.
func TestManyFirstUsesOfRegionsWaitForABusyStub(t *testing.T) {
	const regions, size = 400, 4096
	w := newWorld(t)
	process := w.start("lab-stub")
	model := w.open("lab")
	w.works(model)
	process.Signal(syscall.SIGSTOP)
	var calls []backend.Call
	for i := range regions {
		file, err := os.CreateTemp(t.TempDir(), "")
		require.NoError(t, err)
		_, err = file.Write(filled(size, byte(i)))
		require.NoError(t, err)
		region, err := shm.OpenRegion(file, size, shm.ReadOnly)
		require.NoError(t, err)
		request := model.NewRequest()
		require.NoError(t, request.Lend(w.ctx, tensor.FromSlice("x", region.Bytes(), size), region))
		request.Want("next")
		calls = append(calls, w.submit(request))
		region.Close()
	}
	process.Signal(syscall.SIGCONT)
	for i, call := range calls {
		response, err := call.Wait()
		require.NoError(t, err)
		w.hasOutput(response, "next", size, byte(i)+1)
		response.Release()
	}
}
