package main

import (
	"context"
	"errors"
	"io"
	"log"
	"maps"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

// In a record, lent, and too large for a Python model's private copy.
var lengths = []int{1, 128, 129, 70_000}

type params = map[string]any

// The release's Kept and Timing are aliases of internal types. These are what a program could
// do with them, and both trees must compile it.
var (
	_ *stub.Kept = (*backend.Kept)(nil)
	_ interface {
		Tensor() tensor.Tensor
		Release()
	} = (*backend.Kept)(nil)
	_ = struct {
		Busy                  time.Duration
		BatchCalls, BatchRows int
		BatchDelay            time.Duration
	}(backend.Timing{})
)

// caller checks one model. A wrong answer panics.
type caller struct {
	ctx   context.Context
	model *backend.Model
}

func checkStub(ctx context.Context, stub string, others []string) {
	lab := caller{ctx, must(backend.Open(ctx, stub+".lab"))}
	defer lab.model.Close()
	lab.checkCancel()
	lab.checkExtras()
	lab.checkTensors()

	count := caller{ctx, must(backend.Open(ctx, stub+".count"))}
	defer count.model.Close()
	count.checkStreams()

	relay := caller{ctx, must(backend.Open(ctx, stub+".relay"))}
	defer relay.model.Close()
	for _, other := range others {
		for _, length := range lengths {
			response := must(relay.request(length, params{"to": other + ".lab"}).Call(ctx))
			expectOutputs(response, length, 1)
			response.Release()
		}
	}
}

// ramp returns offset, offset + step, and so on.
func ramp(length int, step, offset float32) []float32 {
	values := make([]float32, length)
	for i := range values {
		values[i] = float32(i)*step + offset
	}
	return values
}

func expectEqual[T any](got, want T) {
	if !reflect.DeepEqual(got, want) {
		log.Panicf("got %.20v, want %.20v", got, want)
	}
}

func expectVector(response backend.Response, name string, want []float32) {
	if !slices.Equal(must(backend.Output[float32](response, name)), want) {
		log.Panicf("output %q, of %d elements, is wrong", name, len(want))
	}
}

func expectOutputs(response backend.Response, length int, step float32) {
	expectVector(response, "same", ramp(length, step, 0))
	expectVector(response, "double", ramp(length, 2*step, 0))
}

func expectError(err error, code codes.Code, text string) {
	if status.Code(err) != code || !strings.Contains(err.Error(), text) {
		log.Panicf("got the error %v, want %v with %q", err, code, text)
	}
}

func awaitFile(directory, name string) {
	for {
		if _, err := os.Stat(filepath.Join(directory, name)); err == nil {
			return
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func (c caller) request(length int, parameters params, outputs ...string) backend.Request {
	request := c.model.NewRequest()
	copy(must(backend.Alloc[float32](c.ctx, request, "x", int64(length))), ramp(length, 1, 0))
	for key, value := range parameters {
		check(request.SetParam(key, value))
	}
	request.Want(outputs...)
	return request
}

func (c caller) checkTensors() {
	for _, length := range lengths {
		first := must(c.request(length, nil, "same", "double").Call(c.ctx))
		double := must(first.Keep("double"))
		request := c.model.NewRequest()
		check(request.Share(c.ctx, "x", double))
		request.Want("same", "double")
		second := must(request.Call(c.ctx))
		expectOutputs(first, length, 1)
		expectOutputs(second, length, 2)
		first.Release()
		second.Release()
		expectEqual(must(tensor.View[float32](double.Tensor())), ramp(length, 2, 0))
		double.Release()

		x := tensor.FromSlice("x", ramp(length, 1, 0), int64(length)).ConvertOrder(tensor.BigEndian)
		outputs := must(c.model.Infer(c.ctx, []tensor.Tensor{x}, "double"))
		expectEqual(must(tensor.View[float32](outputs[0])), ramp(length, 2, 0))
	}
	for _, text := range [][]string{{"", "a\x00", "é"}, {strings.Repeat("\xff", 100_000), "b"}} {
		request := c.request(1, nil, "reversed")
		check(request.Copy(c.ctx, must(tensor.FromStrings("text", text, int64(len(text))))))
		response := must(request.Call(c.ctx))
		slices.Reverse(text)
		expectEqual(len(response.Outputs()), 1)
		expectEqual(must(tensor.Strings[string](must(response.Output("reversed")))), text)
		response.Release()
	}
}

func (c caller) checkExtras() {
	sent := params{"flag": true, "negative": int64(-3), "huge": uint64(math.MaxUint64), "ratio": 0.25, "word": "héllo"}
	request := c.request(1, sent, "double")
	check(request.SetID("mine"))
	request.WantTiming()
	response := must(request.Call(c.ctx))
	defer response.Release()
	want := maps.Clone(sent)
	want["id"] = "mine"
	expectEqual(response.Params(), want)
	expectEqual(len(response.Outputs()), 1)
	timing := response.Timing()
	expectEqual(timing, backend.Timing{Busy: timing.Busy, BatchCalls: 1, BatchRows: timing.BatchRows, BatchDelay: timing.BatchDelay})

	_, err := c.request(999, params{"fail": "no such cat"}).Call(c.ctx)
	expectError(err, codes.NotFound, "no such cat")
	_, err = c.request(1, nil, "absent").Call(c.ctx)
	expectError(err, codes.InvalidArgument, "absent")
	_, err = c.model.Infer(c.ctx, []tensor.Tensor{tensor.FromSlice("x", []int8{1}, 1)})
	expectError(err, codes.InvalidArgument, "x")
}

// cancel starts a call that only a cancel will end. Once begun returns, it
// cancels the call and waits until the model has seen that.
func (c caller) cancel(begun func(call backend.Call, marks string)) {
	marks := must(os.MkdirTemp("", "marks"))
	defer func() { check(os.RemoveAll(marks)) }()
	call := must(c.request(999, params{"block": marks, "n": int64(1 << 62)}, "double").Submit(c.ctx))
	begun(call, marks)
	call.Cancel()
	_, err := call.Next()
	expectError(err, codes.Canceled, "")
	awaitFile(marks, "cancelled")
}

func (c caller) checkCancel() {
	c.cancel(func(_ backend.Call, marks string) { awaitFile(marks, "started") })
}

func (c caller) checkStreams() {
	for _, length := range []int{1, 2000} {
		const responses = 40 // more than may be unread
		number := 0
		for response, err := range must(c.request(length, params{"n": responses}).Submit(c.ctx)).Responses() {
			check(err)
			expectVector(response, "double", ramp(length, 1, float32(number)))
			number++
		}
		expectEqual(number, responses)
	}
	_, err := must(c.request(1, params{"n": 0}).Submit(c.ctx)).Next()
	expectEqual(errors.Is(err, io.EOF), true)

	call := must(c.request(1, params{"n": 1, "fail": "no more"}).Submit(c.ctx))
	must(call.Next()).Release()
	_, err = call.Next()
	expectError(err, codes.NotFound, "no more")

	c.cancel(func(call backend.Call, _ string) { must(call.Next()).Release() })
}
