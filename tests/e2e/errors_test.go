package e2e

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

func TestAWrongInputFailsItsCallAlone(t *testing.T) {
	w := newWorld(t)
	model := bytesModel("m", "next")
	model.Inputs = append(model.Inputs,
		tensor.Spec{Name: "matrix", DataType: tensor.FP32, Shape: tensor.Shape{2, -1}, Optional: true},
		tensor.Spec{Name: "words", DataType: tensor.Bytes, Shape: tensor.Shape{-1}, Optional: true},
		tensor.Spec{Name: "mask", DataType: tensor.Bool, AnyShape: true, Optional: true})
	var runs atomic.Int64
	w.serve(model, func(call stub.Call) error {
		runs.Add(1)
		return addOne(call)
	})
	handle := w.open("m")
	add := func(t tensor.Tensor) func(backend.Request) error {
		return func(r backend.Request) error { return r.Copy(w.ctx, t) }
	}
	// Changing a shape behind the library's back stands in for another implementation.
	reshaped := func(dim int64) func(backend.Request) error {
		return func(r backend.Request) error {
			t, err := r.Alloc(w.ctx, "matrix", tensor.FP32, 2, 300)
			t.Shape[1] = dim
			return err
		}
	}
	words := func(count int64, data ...byte) tensor.Tensor {
		return tensor.Tensor{Name: "words", DataType: tensor.Bytes, Shape: tensor.Shape{count}, Data: data}
	}
	cases := []struct {
		build func(backend.Request) error
		want  []string
	}{
		{add(tensor.FromSlice("nope", []byte{1})), []string{`no input "nope"`, `"matrix"`}},
		{add(tensor.FromSlice("x", []byte{1}, 1)), []string{`"x"`, "twice"}},
		{add(tensor.FromSlice("matrix", []float64{1, 2}, 2, 1)), []string{`"matrix"`, "FP64", "FP32"}},
		{add(tensor.FromSlice("matrix", []float32{1, 2, 3}, 3, 1)), []string{`"matrix"`, "[3,1]", "[2,-1]"}},
		{add(tensor.FromSlice("matrix", []float32{1, 2}, 2)), []string{`"matrix"`, "[2]", "[2,-1]"}},
		{add(tensor.FromSlice("matrix", []float32{1, 2, 3}, 2, 2)), []string{`"matrix"`, "12", "16"}},
		{add(tensor.FromSlice("matrix", []float32{}, 2, math.MaxInt64)), []string{`"matrix"`, "overflows"}},
		{add(tensor.Tensor{Name: "matrix", DataType: tensor.FP32, Shape: tensor.Shape{2, 0}}), []string{`"matrix"`, "byte order"}},
		{reshaped(301), []string{`"matrix"`, "2400", "2408"}},
		{reshaped(1 << 61), []string{`"matrix"`, "overflows"}},
		{reshaped(-2), []string{`"matrix"`, "negative"}},
		{add(words(1, 0, 0, 0, 4, 't', 'e', 's', 't')), []string{`"words"`, "67108864"}},
		{add(words(2, 4, 0, 0, 0, 't', 'e', 's', 't')), []string{`"words"`, "1 of the 2"}},
		{add(words(1, append([]byte{1, 0, 0, 0}, filled(large, 0)...)...)), []string{`"words"`, "left over"}},
		{add(tensor.Tensor{Name: "mask", DataType: tensor.Bool, Data: []byte{2}}), []string{`"mask"`, "not 0 or 1"}},
		{func(r backend.Request) error {
			_, err := backend.Alloc[float32](w.ctx, r, "matrix", 1<<40, 1<<40)
			return err
		}, []string{`"matrix"`, "overflows"}},
		{func(r backend.Request) error {
			_, err := r.Alloc(w.ctx, "words", tensor.Bytes, 2)
			return err
		}, []string{`"words"`, "does not follow from its shape"}},
		{func(r backend.Request) error {
			_, err := r.AllocBytes(w.ctx, "words", -1, 2)
			return err
		}, []string{`"words"`, "-1"}},
	}
	for _, c := range cases {
		before, request := w.submit(w.request(handle, large, 1)), w.request(handle, large, 3)
		err := c.build(request)
		var call backend.Call
		if err == nil {
			call, err = request.Submit(w.ctx)
		}
		request.Release()
		after := w.submit(w.request(handle, large, 5))
		if err == nil {
			_, err = call.Wait()
		}
		w.fails(err, codes.InvalidArgument, c.want...)
		for neighbour, value := range map[backend.Call]byte{before: 2, after: 6} {
			response, err := neighbour.Wait()
			require.NoError(t, err)
			w.hasOutput(response, "next", large, value)
			response.Release()
		}
	}
	_, err := handle.NewRequest().Call(w.ctx)
	w.fails(err, codes.InvalidArgument, `"x"`, "not given")
	assert.EqualValues(t, 2*len(cases), runs.Load(), "the handler never sees a wrong input")
	assert.Zero(t, w.counters("m").GetLinks()[0].GetBorrowedBytes())
}

type nilError struct{ text *string }

func (e nilError) Error() string { return *e.text }

func TestAHandlersFaultFailsItsCallAlone(t *testing.T) {
	w := newWorld(t)
	model := bytesModel("m", "next")
	model.Outputs = append(model.Outputs, tensor.Spec{Name: "words", DataType: tensor.Bytes, Optional: true})
	cases := []struct {
		handler stub.Handler
		code    codes.Code
		want    string
	}{
		{func(stub.Call) error { return errors.New("100% out of luck") }, codes.Internal, "100% out of luck"},
		{func(stub.Call) error { return status.Error(codes.OutOfRange, "too bright") }, codes.OutOfRange, "too bright"},
		{func(stub.Call) error { return fmt.Errorf("step 2: %w", status.Error(codes.NotFound, "no")) }, codes.NotFound, "step 2"},
		{func(stub.Call) error { return errors.New("\xff" + strings.Repeat("long", 1<<18)) }, codes.Internal, "\uFFFDlonglong"},
		{func(stub.Call) error { panic("boom") }, codes.Internal, "panicked: boom"},
		{func(stub.Call) error { return nilError{} }, codes.Internal, "panicked"},
		{func(stub.Call) error { runtime.Goexit(); return nil }, codes.Internal, "Goexit"},
		{func(c stub.Call) error { return errors.Join(addOne(c), errors.New("late")) }, codes.Internal, "late"},
		{func(stub.Call) error { return nil }, codes.Internal, `did not make the requested outputs ["next"]`},
		{func(c stub.Call) error { return errors.Join(addOne(c), addOne(c)) }, codes.Internal, `"next" of model "m" is named twice`},
		{func(c stub.Call) error { return c.SetOutput("typo", c.Inputs()[0]) }, codes.Internal, `no output "typo"`},
		{func(c stub.Call) error { return c.SetOutput("next", tensor.FromSlice("", []int8{1}, 1)) }, codes.Internal, `"next": datatype is INT8`},
		{func(c stub.Call) error { return c.SetOutput("next", tensor.FromSlice("", []byte{1})) }, codes.Internal, `"next": shape is []`},
		{func(c stub.Call) error { return c.SetOutput("next", tensor.FromSlice("", []byte{1}, 2)) }, codes.Internal, `"next": byte length is 1`},
		{func(c stub.Call) error { _, err := c.Input("typo"); return err }, codes.Internal, `"typo"`},
		{func(c stub.Call) error { return c.Send() }, codes.Internal, "not decoupled"},
		{func(c stub.Call) error {
			words, err := c.AllocBytes("words", 8)
			binary.BigEndian.PutUint32(words.Data, 4)
			return errors.Join(err, addOne(c))
		}, codes.Internal, `"words": BYTES element 0 states a length of 67108864`},
	}
	w.serve(model, func(call stub.Call) error {
		if i, ok := call.Params()["case"].(int64); ok {
			return cases[i].handler(call)
		}
		return addOne(call)
	}, stub.WithConcurrency(1))
	handle := w.open("m")
	for i, c := range cases {
		call := w.submit(w.with(w.request(handle, large, 1), "case", i))
		w.works(handle)
		_, err := call.Wait()
		w.fails(err, c.code, c.want)
	}
	assert.EqualValues(t, 2*len(cases), w.counters("m").GetLinks()[0].GetCalls(), "on one link")
}

func TestServeRefusesWhatCannotWork(t *testing.T) {
	w := newWorld(t)
	serve := func(model stub.Model, opts ...stub.Option) error {
		return stub.Serve(w.ctx, model, addOne, append(opts, stub.WithSocket(w.socket))...)
	}
	w.fails(serve(bytesModel("")), codes.InvalidArgument, "empty")
	w.fails(serve(bytesModel("m", "y", "y")), codes.InvalidArgument, `"y"`, "twice")
	w.fails(serve(bytesModel("m"), stub.WithConcurrency(0)), codes.InvalidArgument, "concurrency")
	w.start("lab-stub")
	model := w.open("lab")
	w.fails(serve(bytesModel("lab", "other")), codes.AlreadyExists, `"lab"`, "must declare the same")
	w.works(model)
}
