package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/testkit"
	"github.com/tensorduct/tensorduct/shm"
	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

// addInPlace returns its input, plus one, as "next".
func addInPlace(call stub.Call) error {
	x, err := stub.MutableInput[byte](call, "x")
	if err != nil {
		return err
	}
	for i := range x {
		x[i]++
	}
	return call.SetOutput("next", call.Inputs()[0])
}

func (w *world) share(model *backend.Model, k *backend.Kept) backend.Request {
	request := model.NewRequest()
	require.NoError(w, request.Share(w.ctx, "x", k))
	return request
}

func (w *world) keep(response backend.Response, name string) *backend.Kept {
	k, err := response.Keep(name)
	require.NoError(w, err)
	response.Release()
	w.Cleanup(k.Release)
	return k
}

func TestATensorGoesToSeveralWritersAfterItsMakerHasDied(t *testing.T) {
	w := newWorld(t)
	maker := w.start("lab-stub")
	k := w.keep(w.call(w.request(w.open("lab"), large, 1, "next")), "next")
	maker.Kill()
	var calls []backend.Call
	for _, name := range []string{"a", "b", "c"} {
		w.serve(bytesModel(name, "next"), addInPlace)
		calls = append(calls, w.submit(w.share(w.open(name), k)))
	}
	for _, call := range calls {
		response, err := call.Wait()
		require.NoError(t, err)
		w.hasOutput(response, "next", large, 3)
		response.Release()
	}
	assert.True(t, isFilled(k.Tensor().Data, large, 2))
	for _, handle := range w.status().GetBackends() {
		assert.Zero(t, handle.GetCounters().GetCopiedBytes())
	}
}

func TestAStubPassesTensorsOnAndBackWithNoCopy(t *testing.T) {
	w := newWorld(t)
	w.serve(bytesModel("inner", "next"), addInPlace)
	inner := w.open("inner")
	w.serve(bytesModel("outer", "next"), func(call stub.Call) error {
		k, err := call.Take("x")
		for range 3 {
			if err != nil {
				return err
			}
			request := w.share(inner, k)
			k.Release()
			k, err = w.keep(w.call(request), "next"), nil
		}
		defer k.Release()
		return call.Share("next", k)
	})
	outer := w.open("outer")
	for range 20 {
		response := w.call(w.request(outer, large, 1))
		w.hasOutput(response, "next", large, 4)
		assert.False(t, response.Outputs()[0].ReadOnly)
		response.Release()
	}
	assert.Zero(t, w.counters("inner").GetCopiedBytes()+w.counters("outer").GetCopiedBytes())
	testkit.Eventually(t, "all is given back", func() bool { return w.counters("outer").GetLinks()[0].GetBorrowedBytes() == 0 })
}

// newRegion returns a file of ones, and a read-only mapping of it.
func (w *world) newRegion() (*os.File, *shm.Segment) {
	path := filepath.Join(w.TempDir(), "region")
	require.NoError(w, os.WriteFile(path, filled(large, 1), 0o600))
	owner, err := os.OpenFile(path, os.O_RDWR, 0)
	require.NoError(w, err)
	w.Cleanup(func() { _ = owner.Close() })
	file, err := os.Open(path)
	require.NoError(w, err)
	region, err := shm.OpenRegion(file, large, shm.ReadOnly)
	require.NoError(w, err)
	w.Cleanup(region.Close)
	return owner, region
}

func (w *world) lend(model *backend.Model, region *shm.Segment, size int) backend.Request {
	request := model.NewRequest()
	require.NoError(w, request.Lend(w.ctx, tensor.FromSlice("x", region.Bytes()[:size], int64(size)), region))
	return request
}

func TestATensorKeptFromARegionDoesNotChangeWithIt(t *testing.T) {
	w := newWorld(t)
	kept := make(chan *stub.Kept, 1)
	w.serve(bytesModel("m", "next"), func(call stub.Call) error {
		k, _ := call.Keep("x")
		kept <- k
		return addInPlace(call)
	})
	owner, region := w.newRegion()
	w.hasOutput(w.call(w.lend(w.open("m"), region, large)), "next", large, 2)
	assert.True(t, isFilled(region.Bytes(), large, 1))
	require.NoError(t, owner.Truncate(0))
	k := receive(w, kept)
	defer k.Release()
	assert.True(t, isFilled(k.Tensor().Data, large, 1))
}

func TestATruncatedRegionFailsOnlyItsCall(t *testing.T) {
	w := newWorld(t)
	w.start("lab-stub")
	model := w.open("lab")
	owner, region := w.newRegion()
	request := w.lend(model, region, large)
	require.NoError(t, owner.Truncate(0))
	_, err := request.Call(w.ctx)
	w.fails(err, codes.Internal, "truncated")

	request = model.NewRequest()
	defer request.Release()
	w.fails(request.Lend(w.ctx, tensor.FromSlice("x", region.Bytes()[:small], small), region), codes.InvalidArgument, `"x"`, "truncated")
	w.fails(request.Lend(w.ctx, tensor.FromSlice("x", filled(large, 1), large), region), codes.InvalidArgument, "does not lie in the region")
	w.works(model)
}

func TestATimingComesOnlyWhenItIsWanted(t *testing.T) {
	w := newWorld(t)
	w.start("lab-stub")
	model := w.open("lab")
	request := w.with(w.request(model, small, 1), "sleep", 2)
	request.WantTiming()
	timing := w.call(request).Timing()
	assert.GreaterOrEqual(t, timing.Busy.Milliseconds(), int64(2))
	assert.Equal(t, 1, timing.BatchCalls)
	assert.Zero(t, w.call(w.request(model, small, 1)).Timing())
}
