package e2e

import (
	"context"
	"errors"
	"fmt"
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

// tightBudget holds eight large tensors, and its overdraft eight more.
const tightBudget = 8 * large

// inflate makes a large output "next", filled with one more than the input's first byte.
func inflate(call stub.Call) error {
	next, err := stub.Alloc[byte](call, "next", large)
	copy(next, filled(large, call.Inputs()[0].Data[0]+1))
	return err
}

// submitAll sends count small requests, numbered from 0.
func (w *world) submitAll(model *backend.Model, count int) (calls []backend.Call) {
	for i := range count {
		calls = append(calls, w.submit(w.request(model, small, byte(i))))
	}
	return calls
}

// readInOrder expects each call's output "next" to be its number plus increase.
func (w *world) readInOrder(calls []backend.Call, increase byte) {
	w.Helper()
	for i, call := range calls {
		response, err := call.Wait()
		require.NoError(w, err, "call %d", i)
		w.hasOutput(response, "next", large, byte(i)+increase)
		response.Release()
	}
}

func (w *world) awaitOverdraft(model string) {
	testkit.Eventually(w.T, "the budget is overdrawn", func() bool { return w.counters(model).GetMemoryBytes() > tightBudget })
}

func TestACallerThatDoesNotReadIsHeldBackAlone(t *testing.T) {
	for _, concurrency := range []int{1, 3, 4096} {
		t.Run(fmt.Sprint(concurrency), func(t *testing.T) {
			w := newWorld(t)
			w.serve(bytesModel("m", "next"), inflate, stub.WithBudget(tightBudget), stub.WithConcurrency(concurrency))
			other := w.open("m")
			calls := w.submitAll(w.open("m"), 64)
			w.awaitOverdraft("m")
			for range 20 {
				w.works(other)
			}
			assert.LessOrEqual(t, w.counters("m").GetMemoryBytes(), uint64(tightBudget*3/2))
			w.readInOrder(calls, 1)
		})
	}
}

func TestAHeldCallCanBeCancelledOrFailsAtTheWaitLimit(t *testing.T) {
	w := newWorld(t)
	w.serve(bytesModel("m", "next"), inflate, stub.WithBudget(tightBudget), stub.WithWaitLimit(50*time.Millisecond))
	model := w.open("m")
	var held []backend.Response
	for range tightBudget/large + 1 {
		held = append(held, w.call(w.request(model, small, 0)))
	}
	patient := w.submit(w.request(model, small, 0)) // its context has a deadline
	cancelled := w.submit(w.request(model, small, 0))
	cancelled.Cancel()
	_, err := w.request(model, small, 0).Call(context.Background())
	w.fails(err, codes.ResourceExhausted, "no room", "pid ", "stub.WithBudget")
	assert.EqualValues(t, 1, w.counters("m").GetInFlight())

	for _, response := range held {
		response.Release()
	}
	w.readInOrder([]backend.Call{patient}, 1)
}

func TestASlowFirstCallIsNotHeldBackByLaterReplies(t *testing.T) {
	w := newWorld(t)
	overtaken := make(chan struct{})
	w.serve(bytesModel("m", "next"), func(call stub.Call) error {
		if call.Inputs()[0].Data[0] == 0 {
			<-overtaken
		}
		return inflate(call)
	}, stub.WithBudget(tightBudget))
	calls := w.submitAll(w.open("m"), 64)
	w.awaitOverdraft("m")
	close(overtaken)
	w.readInOrder(calls, 1)
}

func TestHandlersThatStartTogetherTakeTurnsAtTheBudget(t *testing.T) {
	const callers = 40
	w := newWorld(t)
	var started sync.WaitGroup
	started.Add(callers)
	finish := make(chan struct{})
	w.serve(bytesModel("m", "next"), func(call stub.Call) error {
		started.Done()
		started.Wait()
		defer func() { <-finish }()
		return inflate(call)
	}, stub.WithBudget(tightBudget))
	var readers sync.WaitGroup
	for range callers {
		calls := w.submitAll(w.open("m"), 1)
		readers.Go(func() {
			response, err := calls[0].Wait()
			assert.NoError(t, err)
			response.Release()
		})
	}
	w.awaitOverdraft("m")
	time.Sleep(1500 * time.Millisecond) // a handler that had found the overdraft used up would have failed by now
	close(finish)
	readers.Wait()
}

func TestARunningCallOverdrawsAndThenFails(t *testing.T) {
	w := newWorld(t)
	model := bytesModel("m", "a", "b", "c")
	w.serve(model, func(call stub.Call) (err error) {
		for _, output := range model.Outputs {
			if call.Wants(output.Name) && err == nil {
				err = call.SetOutput(output.Name, tensor.FromSlice("", filled(large, 5), large))
			}
		}
		return err
	}, stub.WithBudget(large))
	handle := w.open("m")
	response := w.call(w.request(handle, small, 0, "a", "b"))
	w.hasOutput(response, "b", large, 5)
	response.Release()
	_, err := w.request(handle, small, 0).Call(w.ctx)
	w.fails(err, codes.ResourceExhausted, `"c"`, "can never fit", "earlier tensors of this call")
}

// chain calls the models one after another, and answers with the last one's output.
func chain(models ...*backend.Model) stub.Handler {
	return func(call stub.Call) error {
		kept, err := call.Take("x")
		if err != nil {
			return err
		}
		for _, model := range models {
			request := model.NewRequest()
			shareErr := request.Share(call.Context(), "x", kept)
			kept.Release()
			response, callErr := request.Call(call.Context())
			kept, err = response.Keep("next")
			response.Release()
			if err != nil {
				return errors.Join(shareErr, callErr, err)
			}
		}
		defer kept.Release()
		return call.Share("next", kept)
	}
}

// Each of a and b holds back the pipeline's calls, for replies that wait at the other.
func TestAPipelineThatReturnsToAModelDrains(t *testing.T) {
	w := newWorld(t)
	backedUp := make(chan struct{})
	w.serve(bytesModel("a", "next"), inflate, stub.WithBudget(tightBudget), stub.WithConcurrency(1))
	w.serve(bytesModel("b", "next"), func(call stub.Call) error {
		<-backedUp
		return inflate(call)
	}, stub.WithBudget(tightBudget), stub.WithConcurrency(1))
	a, b := w.open("a"), w.open("b")
	w.serve(bytesModel("inner", "next"), chain(b, a), stub.WithBudget(tightBudget))
	w.serve(bytesModel("pipeline", "next"), chain(a, w.open("inner"), b), stub.WithBudget(tightBudget))
	calls := w.submitAll(w.open("pipeline"), 100)
	w.awaitOverdraft("a")
	close(backedUp)
	w.readInOrder(calls, 4)
}

func TestNestedInputsWaitForTheCalleeRatherThanFail(t *testing.T) {
	w := newWorld(t)
	backedUp := make(chan struct{})
	w.serve(bytesModel("callee", "next"), func(call stub.Call) error {
		<-backedUp
		return addOne(call)
	})
	callee := w.open("callee", backend.WithBudget(tightBudget))
	w.serve(bytesModel("m", "next"), func(call stub.Call) error {
		x := tensor.FromSlice("x", filled(large, call.Inputs()[0].Data[0]), large)
		outputs, err := callee.Infer(call.Context(), []tensor.Tensor{x})
		if err != nil {
			return err
		}
		return call.SetOutput("next", outputs[0])
	})
	calls := w.submitAll(w.open("m"), 64)
	testkit.Eventually(t, "the inputs overdraw their budget", func() bool { return w.counters("callee").GetInFlight() > tightBudget/large })
	time.Sleep(1500 * time.Millisecond) // a handler that had found the overdraft used up would have failed by now
	close(backedUp)
	w.readInOrder(calls, 1)
}

func TestALongLineForRoomFailsNobodyWhileItMoves(t *testing.T) {
	const waiters, hold, waitLimit = 30, 100 * time.Millisecond, 2 * time.Second
	w := newWorld(t)
	w.start("lab-stub")
	model := w.open("lab", backend.WithBudget(large), backend.WithWaitLimit(waitLimit))
	var callers sync.WaitGroup
	for range waiters {
		callers.Go(func() {
			request := model.NewRequest()
			defer request.Release()
			_, err := backend.Alloc[byte](context.Background(), request, "x", large)
			assert.NoError(t, err)
			time.Sleep(hold)
		})
	}
	callers.Wait()
}
