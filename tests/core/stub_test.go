package core

import (
	"bytes"
	"context"
	"io"
	"math"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/tensor"
)

func sample(t *testing.T, dataType tensor.DataType, count int) tensor.Tensor {
	if dataType == tensor.Bytes {
		words := make([]string, count)
		for i := range words {
			words[i] = "a word\x00"[:i%8]
		}
		strings, err := tensor.FromStrings(dataType.String(), words, int64(count))
		require.NoError(t, err)
		return strings
	}
	data := make([]byte, count*dataType.Size())
	for i := range data {
		data[i] = byte(i)
		if dataType == tensor.Bool {
			data[i] %= 2
		}
	}
	return tensor.Tensor{Name: dataType.String(), DataType: dataType, Order: tensor.NativeOrder, Shape: tensor.Shape{int64(count)}, Data: data}
}

func TestEveryDatatypeAndOrderComesBack(t *testing.T) {
	w := newWorld(t)
	w.startC("stub", "echo")
	model := w.open("echo")
	params := map[string]any{"bool": true, "int": int64(-441), "uint": uint64(math.MaxUint64), "float": 0.25, "text": "é\x00"}
	echo := func(want tensor.Tensor, order tensor.ByteOrder, keep bool) {
		request := model.NewRequest()
		require.NoError(t, request.Copy(w.ctx, want.Clone().ConvertOrder(order)))
		require.NoError(t, request.SetID("call-7"))
		for key, value := range params {
			require.NoError(t, request.SetParam(key, value))
		}
		if keep {
			kept, err := request.Keep(want.Name)
			require.NoError(t, err)
			defer kept.Release()
		}
		response, err := request.Call(w.ctx)
		require.NoError(t, err)
		defer response.Release()
		got := response.Outputs()[0]
		require.True(t, bytes.Equal(want.Data, got.Data), "%s %s, %s, kept %t", want.Name, want.Shape, order, keep)
		require.Equal(t, want.Shape, got.Shape)
		require.Subset(t, response.Params(), params)
		require.Equal(t, "call-7", response.Params()["id"])
	}
	for dataType := tensor.DataType(1); dataType.Valid(); dataType++ {
		for _, count := range []int{0, 3, 1001} {
			for _, order := range []tensor.ByteOrder{tensor.LittleEndian, tensor.BigEndian} {
				echo(sample(t, dataType, count), order, false)
				echo(sample(t, dataType, count), order, true)
			}
		}
	}
	_, err := model.Infer(w.ctx, []tensor.Tensor{{Name: "BOOL", DataType: tensor.Bool, Data: []byte{2}}})
	assert.Equal(t, codes.InvalidArgument, status.Code(err))
	assert.ErrorContains(t, err, "tensor 'BOOL': BOOL element 0 is 2")
}

func TestAKeptInputNeverChanges(t *testing.T) {
	w := newWorld(t)
	w.startC("stub", "keeper")
	model := w.open("keeper")
	want := []byte{}
	for _, size := range []int{small, 5000, large, large, small} {
		request := w.request(model, size, 1)
		kept, err := request.Keep("x")
		require.NoError(t, err)
		require.True(t, bytes.Equal(want, w.next(request.Call(w.ctx))))
		require.True(t, bytes.Equal(filled(size, 1), kept.Tensor().Data), "the model's write is its own")
		clear(kept.Tensor().Data)
		kept.Release()
		want = append([]byte{2}, filled(size-1, 1)...)
	}
}

func TestAStreamWaitsForItsReaderAndReportsErrors(t *testing.T) {
	w := newWorld(t)
	w.startC("stub", "count")
	plain, tolerant := w.open("count"), w.open("count", backend.WithErrorResponses())
	endless := w.submit(w.request(plain, large, 0, "count", 1<<40))
	defer endless.Cancel()

	call := w.submit(w.request(tolerant, small, 0, "count", 100, "report", 50))
	for i := range 100 {
		if i == 50 {
			response, err := call.Next()
			require.NoError(t, err)
			assert.Equal(t, codes.DataLoss, status.Code(response.Err()))
			response.Release()
		}
		require.Equal(t, filled(small, byte(i)), w.next(call.Next()))
	}
	_, err := call.Next()
	require.ErrorIs(t, err, io.EOF)

	call = w.submit(w.request(plain, small, 0, "count", 100, "report", 1))
	w.next(call.Next())
	_, err = call.Next()
	assert.EqualError(t, err, "ran dry")
}

func TestCallsAreBatchedByRows(t *testing.T) {
	w := newWorld(t)
	w.startC("stub", "batches")
	model := w.open("batches")
	var calls []backend.Call
	for _, rows := range []int{1, 2, 3} {
		request := w.request(model, rows, 1)
		request.WantTiming()
		calls = append(calls, w.submit(request))
	}
	for _, call := range calls {
		response, err := call.Wait()
		require.NoError(t, err)
		assert.Equal(t, []int{3, 6}, []int{response.Timing().BatchCalls, response.Timing().BatchRows})
		response.Release()
	}
	_, err := w.request(model, 7, 1).Call(w.ctx)
	assert.ErrorContains(t, err, "be 1 to 6")
}

func TestAStubOutlivesItsDaemonAndDrainsOnSIGTERM(t *testing.T) {
	w := newWorld(t)
	lab := w.startC("stub", "lab")
	model := w.open("lab")
	w.works(model, small)
	w.daemon.Kill()
	w.works(model, large)
	w.startGo("daemon")
	w.works(w.open("lab"), large)

	brief, cancel := context.WithTimeout(w.ctx, 20*time.Millisecond)
	defer cancel()
	_, err := w.request(model, large, 1, "block", 1).Call(brief)
	assert.Equal(t, codes.DeadlineExceeded, status.Code(err))

	slow := w.submit(w.request(model, small, 1, "sleep", 200))
	lab.Signal(syscall.SIGTERM)
	assert.Equal(t, filled(small, 2), w.next(slow.Wait()))
	require.Zero(t, lab.Wait(t))
}
