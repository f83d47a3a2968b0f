package e2e

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

// makeAll makes its three outputs, each in a different way, whatever is wanted.
func makeAll(call stub.Call) error {
	x := call.Inputs()[0]
	wanted := ""
	for _, name := range []string{"next", "same", "copy", "undeclared"} {
		if call.Wants(name) {
			wanted += name
		}
	}
	return errors.Join(addOne(call), call.SetOutput("same", x), call.SetOutput("copy", x.Clone()), call.SetParam("wanted", wanted))
}

func TestOnlyRequestedOutputsComeBack(t *testing.T) {
	all := []string{"next", "same", "copy"}
	for _, decoupled := range []bool{false, true} {
		t.Run(fmt.Sprint("decoupled=", decoupled), func(t *testing.T) {
			w := newWorld(t)
			model, responses := bytesModel("m", all...), 1
			if model.Decoupled = decoupled; decoupled {
				responses = 2
			}
			var runs atomic.Int32
			w.serve(model, func(call stub.Call) error {
				if runs.Add(1); decoupled {
					if err := errors.Join(makeAll(call), call.Send()); err != nil {
						return err
					}
				}
				return makeAll(call)
			})
			handle, copied := w.open("m"), 0
			for subset := range 8 {
				var names []string
				for i, name := range all {
					if subset>>i&1 != 0 {
						names = append(names, name)
					}
				}
				call := w.submit(w.request(handle, large, 1, names...))
				if subset == 0 {
					names = all
				}
				for range responses {
					response, err := call.Next()
					require.NoError(t, err)
					assert.Equal(t, names, outputNames(response))
					assert.Equal(t, strings.Join(names, ""), response.Params()["wanted"])
					for _, name := range names {
						w.hasOutput(response, name, large, map[string]byte{"next": 2, "same": 1, "copy": 1}[name])
					}
					if response.Release(); slices.Contains(names, "copy") {
						copied += large
					}
				}
				_, err := call.Next()
				require.Equal(t, io.EOF, err)
				assert.EqualValues(t, copied, w.counters("m").GetCopiedBytes(), "only a wanted copy is made")
			}

			_, err := w.request(handle, small, 1, "next", "nope").Submit(w.ctx)
			w.fails(err, codes.InvalidArgument, `no output "nope"`)
			_, err = w.request(handle, small, 1, "next", "same", "next").Submit(w.ctx)
			w.fails(err, codes.InvalidArgument, `"next"`, "twice")
			assert.EqualValues(t, 8, runs.Load())
		})
	}
}

func TestMorePlansThanTheCacheHolds(t *testing.T) {
	w := newWorld(t)
	var all []string
	for i := range 11 {
		all = append(all, fmt.Sprint("o", i))
	}
	w.serve(bytesModel("m", all...), func(call stub.Call) (err error) {
		for i, name := range all {
			err = errors.Join(err, call.SetOutput(name, tensor.FromSlice("", []byte{byte(i)}, 1)))
		}
		return err
	})
	model := w.open("m")
	// More than the stub would hold if the backend never said to forget one.
	for round := range 1300 {
		var names []string
		for i, name := range all {
			if (1+round%1200)>>i&1 != 0 {
				names = append(names, name)
			}
		}
		response := w.call(w.request(model, 1, 0, names...))
		require.Equal(t, names, outputNames(response))
		response.Release()
	}
	assert.EqualValues(t, 1300, w.counters("m").GetLinks()[0].GetCalls(), "on one link")
}

func TestAnInputPassesThroughWithNoCopy(t *testing.T) {
	w := newWorld(t)
	w.serve(bytesModel("m", "same", "tail"), func(call stub.Call) error {
		x := call.Inputs()[0]
		x.Data[0] = 9 // an input is the model's to write
		return errors.Join(call.SetOutput("same", x), call.SetOutput("tail", tensor.FromSlice("", x.Data[1001:], large-1001)))
	})
	model := w.open("m")
	for _, want := range [][]string{{"same"}, {"tail"}, {"same", "tail"}} {
		request := model.NewRequest()
		x, err := backend.Alloc[byte](w.ctx, request, "x", large)
		require.NoError(t, err)
		copy(x, filled(large, 3))
		request.Want(want...)
		for _, output := range w.call(request).Outputs() {
			if output.Name == "same" {
				assert.True(t, output.Data[0] == 9 && isFilled(output.Data[1:], large-1, 3))
			} else {
				assert.True(t, isFilled(output.Data, large-1001, 3))
			}
			if assert.Equal(t, len(want) == 2, output.ReadOnly, "outputs that overlap are read-only"); !output.ReadOnly {
				assert.Same(t, &x[large-1], &output.Data[len(output.Data)-1])
			}
		}
	}
	counters := w.counters("m")
	assert.Zero(t, counters.GetCopiedBytes())
	assert.Zero(t, counters.GetMemoryBytes())
}
