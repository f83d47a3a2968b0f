package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/testkit"
	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

func TestATensorThatCanNeverFitFailsAtOnce(t *testing.T) {
	w := newWorld(t)
	w.serve(bytesModel("m", "next"), addOne, stub.WithBudget(2*large))
	model := w.open("m", backend.WithBudget(4*large))
	request := model.NewRequest()
	_, err := backend.Alloc[byte](w.ctx, request, "x", 4*large+1)
	w.fails(err, codes.ResourceExhausted, `"x"`, "4 MiB", "backend.WithBudget")
	_, err = backend.Alloc[byte](w.ctx, request, "x", 3*large)
	require.NoError(t, err)
	_, err = backend.Alloc[byte](w.ctx, request, "second", 2*large)
	w.fails(err, codes.ResourceExhausted, `"second"`, "earlier tensors of this call", "backend.WithBudget")
	_, err = request.Call(w.ctx)
	w.fails(err, codes.ResourceExhausted, `"next"`, "2 MiB", "stub.WithBudget")
	w.works(model)

	_, err = backend.Alloc[byte](w.ctx, w.open("m").NewRequest(), "x", 1<<62)
	w.fails(err, codes.ResourceExhausted, "TENSORDUCT_BUDGET")
}

func TestAllocWaitsForRoom(t *testing.T) {
	w := newWorld(t)
	w.start("lab-stub")
	model := w.open("lab", backend.WithBudget(large), backend.WithWaitLimit(10*time.Millisecond))
	held := w.call(w.request(model, large, 1, "same")) // its output is the whole budget
	request := model.NewRequest()
	defer request.Release()

	_, err := backend.Alloc[byte](context.Background(), request, "x", large)
	w.fails(err, codes.ResourceExhausted, `"x"`, "not yet released", "backend.WithBudget")
	ctx, cancel := context.WithTimeout(w.ctx, time.Millisecond)
	defer cancel()
	_, err = backend.Alloc[byte](ctx, request, "x", large)
	w.fails(err, codes.DeadlineExceeded, `"x"`, "budget")

	time.AfterFunc(20*time.Millisecond, held.Release)
	_, err = backend.Alloc[byte](w.ctx, request, "x", large)
	assert.NoError(t, err)
}

func TestATensorAboveFourGiB(t *testing.T) {
	const size = 5 << 30 // only the pages at its ends are ever touched
	w := newWorld(t)
	w.start("lab-stub")
	request := w.open("lab", backend.WithBudget(2*size)).NewRequest()
	x, err := backend.Alloc[byte](w.ctx, request, "x", size)
	require.NoError(t, err)
	x[0], x[size-1] = 1, 2
	request.Want("same")
	same, err := w.call(request).Output("same")
	require.NoError(t, err)
	assert.Equal(t, tensor.Shape{size}, same.Shape)
	assert.Equal(t, []byte{1, 2}, []byte{same.Data[0], same.Data[size-1]})
}

// keeper serves a model that keeps the input of every call with a parameter, or of
// all calls if always is set.
func (w *world) keeper(name string, always bool) <-chan tensor.Tensor {
	kept := make(chan tensor.Tensor, 16)
	releases := make(chan func(), 16)
	w.Cleanup(func() {
		for len(releases) > 0 {
			(<-releases)()
		}
	})
	model := bytesModel(name, "next", "same")
	model.Outputs = append(model.Outputs, tensor.Spec{Name: "pid", DataType: tensor.Int64, Optional: true})
	w.serve(model, func(call stub.Call) error {
		if always || call.Params() != nil {
			x, err := call.Keep("x")
			if err != nil {
				return err
			}
			releases <- x.Release
			kept <- x.Tensor()
		}
		return errors.Join(addOne(call), call.SetOutput("same", call.Inputs()[0]))
	})
	return kept
}

func TestAKeptInputStaysIntactAndStallsNothing(t *testing.T) {
	w := newWorld(t)
	kept := w.keeper("m", false)
	model := w.open("m")
	for _, size := range []int{small, 5000} {
		w.call(w.with(w.request(model, size, 7), "keep", true)).Release()
		x := receive(w, kept)
		for i := range 5000 { // several times round the ring
			response := w.call(w.request(model, size, byte(i)))
			w.hasOutput(response, "next", size, byte(i)+1)
			response.Release()
		}
		assert.True(t, isFilled(x.Data, size, 7))
		assert.Equal(t, tensor.Shape{int64(size)}, x.Shape)
	}
}

func TestATensorThatTheCallerKeptIsReadOnly(t *testing.T) {
	w := newWorld(t)
	w.serve(bytesModel("m", "next"), func(call stub.Call) error {
		if x := call.Inputs()[0]; call.Params() != nil {
			x.Data[0] = 0
		}
		return addOne(call)
	})
	model := w.open("m")
	request := w.request(model, large, 7)
	kept, err := request.Keep("x")
	require.NoError(t, err)
	request.Release()
	share := func() backend.Request {
		request := model.NewRequest()
		require.NoError(t, request.Share(w.ctx, "x", kept))
		return request
	}
	_, err = w.with(share(), "write", true).Call(w.ctx)
	w.fails(err, codes.Internal, `input "x"`, "read-only")
	w.hasOutput(w.call(share()), "next", large, 8)
	assert.True(t, isFilled(kept.Tensor().Data, large, 7))

	last := w.with(share(), "write", true)
	kept.Release()
	kept.Release()
	next, err := backend.Output[byte](w.call(last), "next")
	require.NoError(t, err)
	assert.Equal(t, []byte{1, 8}, next[:2], "its last holder moves it")
	w.fails(model.NewRequest().Share(w.ctx, "x", kept), codes.FailedPrecondition, "released")
	assert.Zero(t, w.status().GetBackends()[0].GetCounters().GetCopiedBytes())
}

func TestAnOutputGoesBackOrOnByReference(t *testing.T) {
	w := newWorld(t)
	w.start("lab-stub")
	w.serve(bytesModel("other", "next"), addOne)
	lab, other := w.open("lab"), w.open("other")
	response := w.call(w.request(lab, large, 0, "next"))
	for i, model := range []*backend.Model{lab, other, other, lab, lab} {
		kept, err := response.Keep("next")
		require.NoError(t, err)
		response.Release()
		request := model.NewRequest()
		require.NoError(t, request.Share(w.ctx, "x", kept))
		kept.Release()
		request.Want("next")
		response = w.call(request)
		w.hasOutput(response, "next", large, byte(i+2))
	}
	response.Release()
	testkit.Eventually(t, "both stubs have their blocks back", func() bool {
		return w.counters("lab").GetLinks()[0].GetLentBytes()+w.counters("other").GetLinks()[0].GetLentBytes() == 0
	})
	for _, b := range w.status().GetBackends() {
		assert.Zero(t, b.GetCounters().GetCopiedBytes())
	}
}

func TestKeepFindsItsTensorAfterOutputsAreSorted(t *testing.T) {
	w := newWorld(t)
	w.start("lab-stub")
	model := w.open("lab")
	response := w.call(w.request(model, large, 1))
	slices.Reverse(response.Outputs())
	kept, err := response.Keep("next")
	require.NoError(t, err)
	defer kept.Release()
	response.Release()
	w.call(w.request(model, large, 50))
	assert.True(t, isFilled(kept.Tensor().Data, large, 2))
	request := model.NewRequest()
	require.NoError(t, request.Share(w.ctx, "x", kept))
	w.hasOutput(w.call(request), "next", large, 3)
}

func TestAHandlerWritesToAndForwardsAnInputThatTheCallerKept(t *testing.T) {
	w := newWorld(t)
	w.start("lab-stub")
	lab := w.open("lab")
	w.serve(bytesModel("m", "next", "written"), func(call stub.Call) error {
		kept, keepErr := call.Keep("x")
		defer kept.Release()
		request := lab.NewRequest()
		shareErr := request.Share(call.Context(), "x", kept)
		response, callErr := request.Call(call.Context())
		defer response.Release()
		next, _ := response.Output("next")
		x, err := stub.MutableInput[byte](call, "x")
		var writers sync.WaitGroup
		writers.Go(func() { copy(x, filled(len(x), 9)) })
		writers.Wait()
		return errors.Join(keepErr, shareErr, callErr, err, call.SetOutput("next", next), call.SetOutput("written", call.Inputs()[0]))
	})
	request := w.request(w.open("m"), large, 7)
	kept, err := request.Keep("x")
	require.NoError(t, err)
	defer kept.Release()
	response := w.call(request)
	w.hasOutput(response, "next", large, 8)
	w.hasOutput(response, "written", large, 9)
	assert.True(t, isFilled(kept.Tensor().Data, large, 7))
}

func TestAnUnwantedOutputTakesNoRoomFromWantedOnes(t *testing.T) {
	w := newWorld(t)
	w.serve(bytesModel("m", "next", "extra"), func(call stub.Call) error {
		_, err := stub.Alloc[byte](call, "extra", large)
		return errors.Join(err, addOne(call))
	}, stub.WithBudget(large))
	w.works(w.open("m"))
}

// resources counts this process's descriptors and shared mappings.
func resources(t *testing.T) [2]int {
	descriptors, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	return [2]int{len(descriptors), strings.Count(string(maps), "memfd:tensorduct")}
}

func TestNothingIsLeftAfterClosing(t *testing.T) {
	w := newWorld(t)
	w.status()
	goroutines, before := goleak.IgnoreCurrent(), resources(t)
	stop := w.serve(bytesModel("m", "next", "same", "copy"), makeAll)
	model := w.open("m")
	w.works(model)
	response, unsent := w.call(w.request(model, large, 1)), w.request(model, large, 1)
	model.Close()
	require.NoError(t, stop())

	for name, value := range map[string]byte{"next": 2, "same": 1, "copy": 1} {
		w.hasOutput(response, name, large, value)
	}
	response.Release()
	unsent.Release()
	goleak.VerifyNone(t, goroutines)
	testkit.Eventually(t, "descriptors and mappings are back", func() bool {
		now := resources(t)
		return now[0] <= before[0] && now[1] <= before[1]
	})
}

func TestIdleMemoryIsGivenBack(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	process := w.start("lab-stub")
	model := w.open("lab")
	w.works(model)
	assert.EqualValues(t, large, w.counters("lab").GetMemoryBytes())
	testkit.Eventually(t, "the stub maps only its link and counters segments and the backend's", func() bool {
		maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", process.PID()))
		require.NoError(t, err)
		return strings.Count(string(maps), "memfd:tensorduct") == 4
	})
	assert.Zero(t, w.counters("lab").GetMemoryBytes())
	assert.Zero(t, w.status().GetBackends()[0].GetCounters().GetMemoryBytes())
	w.works(model)
}
