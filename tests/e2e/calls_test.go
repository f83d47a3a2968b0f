package e2e

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/testkit"
	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

func TestEverySizeAroundTheInlineLimit(t *testing.T) {
	w := newWorld(t)
	w.start("lab-stub")
	model := w.open("lab")
	for size := range 1100 {
		response := w.call(w.request(model, size, byte(size)))
		w.hasOutput(response, "next", size, byte(size)+1)
		w.hasOutput(response, "same", size, byte(size))
		response.Release()
	}
}

func TestInferReturnsCopiesInTheRequestedOrder(t *testing.T) {
	w := newWorld(t)
	w.start("lab-stub")
	model := w.open("lab")
	outputs, err := model.Infer(w.ctx, []tensor.Tensor{tensor.FromSlice("x", filled(large, 4), large)}, "same", "next")
	require.NoError(t, err)
	assert.Equal(t, []string{"next", "same", "pid"}, []string{
		model.Metadata().Outputs[0].Name, model.Metadata().Outputs[1].Name, model.Metadata().Outputs[2].Name,
	})
	model.Close()
	require.Len(t, outputs, 2)
	assert.True(t, outputs[0].Name == "same" && isFilled(outputs[0].Data, large, 4))
	assert.True(t, outputs[1].Name == "next" && isFilled(outputs[1].Data, large, 5))
}

func TestCopyGathersBuffers(t *testing.T) {
	w := newWorld(t)
	w.start("lab-stub")
	request := w.open("lab").NewRequest()
	head := tensor.FromSlice("x", []byte{1, 2}, 3+large)
	require.NoError(t, request.Copy(w.ctx, head, nil, filled(large, 3), []byte{4}))
	same, err := backend.Output[byte](w.call(request), "same")
	require.NoError(t, err)
	assert.Equal(t, []byte{1, 2}, same[:2])
	assert.True(t, isFilled(same[2:2+large], large, 3))
	assert.Equal(t, []byte{4}, same[2+large:])
	assert.EqualValues(t, 3+large, w.status().GetBackends()[0].GetCounters().GetCopiedBytes())
}

func TestParametersAndIDReachTheOtherSide(t *testing.T) {
	w := newWorld(t)
	w.serve(bytesModel("m"), func(call stub.Call) error {
		for key, value := range call.Params() {
			assert.NoError(t, call.SetParam("got "+key, value))
		}
		return call.SetParam("id", call.ID())
	})
	model := w.open("m")
	request := w.request(model, small, 0)
	for key, value := range map[string]any{"a": 1, "b": uint8(2), "c": float32(0.5), "d": false, "e": "", "": "x\x00y"} {
		w.with(request, key, value)
	}
	w.with(request, "a", -3)
	require.NoError(t, request.SetID("call-7"))
	w.fails(request.SetParam("list", []int{1}), codes.InvalidArgument, `"list"`, "[]int")
	w.fails(request.SetParam("nil", nil), codes.InvalidArgument, `"nil"`)
	w.fails(request.SetParam("binary", "\xff"), codes.InvalidArgument, "UTF-8")
	w.fails(request.SetParam("long", string(filled(70000, 'a'))), codes.ResourceExhausted, `"long"`, "65536")
	assert.Equal(t, map[string]any{
		"got a": int64(-3), "got b": uint64(2), "got c": 0.5, "got d": false, "got e": "", "got ": "x\x00y", "id": "call-7",
	}, w.call(request).Params())
	assert.Equal(t, map[string]any{"id": ""}, w.call(w.request(model, small, 0)).Params())
}

func TestManyCallsInFlightFromOneGoroutine(t *testing.T) {
	w := newWorld(t)
	w.start("lab-stub")
	model := w.open("lab")
	calls := make([]backend.Call, 5000) // more than the slots, and more bytes than the rings
	for i := range calls {
		calls[i] = w.submit(w.request(model, 400+i%200, byte(i)))
	}
	for i := len(calls) - 1; i >= 0; i-- {
		response, err := calls[i].Wait()
		require.NoError(t, err)
		w.hasOutput(response, "next", 400+i%200, byte(i)+1)
		response.Release()
	}
}

// Callers of every kind race with cancels and deadlines, on several links to one stub.
func TestManyGoroutinesAndBackends(t *testing.T) {
	w := newWorld(t)
	w.start("lab-stub")
	models := []*backend.Model{w.open("lab"), w.open("lab", backend.WithSpin(0)), w.open("lab", backend.WithBudget(256<<10))}
	var callers sync.WaitGroup
	for seed := range 24 {
		callers.Go(func() {
			random := rand.New(rand.NewPCG(uint64(seed), 1))
			for range 400 {
				size, value := random.IntN(1<<random.IntN(17)), byte(random.Int())
				request := w.request(models[seed%len(models)], size, value)
				timeout := []time.Duration{time.Duration(random.IntN(300)) * time.Microsecond, time.Hour, time.Hour}[random.IntN(3)]
				ctx, cancel := context.WithTimeout(w.ctx, timeout)
				call, err := request.Submit(ctx)
				cancelled := random.IntN(8) == 0
				if cancelled {
					go call.Cancel()
				}
				var response backend.Response
				if err == nil {
					response, err = call.Wait()
				}
				if cancel(); err != nil {
					assert.True(t, cancelled || timeout < time.Hour, err.Error())
					continue
				}
				w.hasOutput(response, "next", size, value+1)
				w.hasOutput(response, "same", size, value)
				response.Release()
			}
		})
	}
	callers.Wait()
	testkit.Eventually(t, "every call has ended and every tensor is released", func() bool {
		counters := w.counters("lab")
		require.Len(t, counters.GetLinks(), len(models))
		held := counters.GetInFlight()
		for _, link := range counters.GetLinks() {
			held += link.GetLentBytes() + link.GetBorrowedBytes()
		}
		return held == 0
	})
}

func TestALongCallDoesNotHoldUpOthers(t *testing.T) {
	w := newWorld(t)
	w.start("lab-stub")
	model := w.open("lab")
	w.works(model)
	var blocked []backend.Call
	for range 50 {
		blocked = append(blocked, w.submit(w.with(w.request(model, small, 0, "next"), "block", true)))
	}
	w.works(model)
	w.works(w.open("lab"))
	for _, call := range blocked {
		call.Cancel()
		_, err := call.Wait()
		w.fails(err, codes.Canceled)
	}
	testkit.Eventually(t, "the handlers have returned", func() bool { return w.counters("lab").GetInFlight() == 0 })
}

func TestConcurrencyOfOneKeepsOrder(t *testing.T) {
	w := newWorld(t)
	var order []byte // the race detector sees any overlap
	done := make(chan []byte, 1)
	w.serve(bytesModel("m"), func(call stub.Call) error {
		order = append(order, call.Inputs()[0].Data[0])
		if time.Sleep(time.Duration(len(order)%4) * time.Millisecond); len(order) == 40 {
			done <- order
		}
		return nil
	}, stub.WithConcurrency(1))
	model := w.open("m")
	var want []byte
	for i := range byte(40) {
		defer w.submit(w.request(model, small, i)).Cancel()
		want = append(want, i)
	}
	assert.Equal(t, want, receive(w, done))
}

func TestStaleHandlesAffectNoOtherCall(t *testing.T) {
	w := newWorld(t)
	handles := make(chan stub.Call, 8)
	w.serve(bytesModel("m", "next"), func(call stub.Call) error {
		handles <- call
		return addOne(call)
	})
	model := w.open("m")
	oldRequest := w.request(model, large, 1)
	oldCall := w.submit(oldRequest)
	oldResponse, err := oldCall.Wait()
	require.NoError(t, err)
	oldResponse.Release()
	oldHandle := receive(w, handles)

	request := w.request(model, large, 5) // reuses the state behind the old handles
	oldRequest.Want("unknown")
	oldRequest.Release()
	_, err = oldRequest.Call(w.ctx)
	w.fails(err, codes.FailedPrecondition, "already sent")
	call := w.submit(request)
	oldCall.Cancel()
	_, err = oldCall.Wait()
	w.fails(err, codes.FailedPrecondition, "already ended")
	response, err := call.Wait()
	require.NoError(t, err)
	defer response.Release()
	oldResponse.Release()
	_, err = oldResponse.Output("next")
	w.fails(err, codes.FailedPrecondition, "released")
	_, err = oldHandle.Alloc("next", tensor.Uint8, 1)
	w.fails(err, codes.FailedPrecondition, "has ended")
	assert.Error(t, oldHandle.Context().Err())
	w.hasOutput(response, "next", large, 6)

	backend.Request{}.Release()
	backend.Call{}.Cancel()
	backend.Response{}.Release()
}

func TestACallHasEndedForItsHandlerOnceTheReplyIsSeen(t *testing.T) {
	w := newWorld(t)
	handled := make(chan stub.Call, 1)
	w.serve(bytesModel("m", "next"), func(call stub.Call) error {
		handled <- call
		return addOne(call)
	})
	model := w.open("m")
	for range 5000 {
		response, err := w.request(model, small, 1).Call(w.ctx)
		if ended := <-handled; err != nil || ended.Wants("next") {
			require.FailNow(t, "the call failed, or its handle still works", "error: %v", err)
		}
		response.Release()
	}
}

// With pauses, each new request wakes the stub ahead, and the caller sleeps for the model's usual time.
func TestCallsWithPausesSurviveDroppedRequestsAndAModelThatChangesPace(t *testing.T) {
	w := newWorld(t)
	w.serve(bytesModel("m", "next"), func(call stub.Call) error {
		time.Sleep(time.Duration(call.Params()["micros"].(int64)) * time.Microsecond)
		return addOne(call)
	})
	model := w.open("m")
	for _, micros := range []int{1000, 0, 5000, 300} {
		for value := range byte(8) {
			time.Sleep(3 * time.Millisecond)
			if value%3 == 0 {
				w.request(model, large, 0).Release()
			}
			w.hasOutput(w.call(w.with(w.request(model, small, value), "micros", micros)), "next", small, value+1)
		}
	}
	assert.EqualValues(t, 32, w.counters("m").GetCalls())
}
