package e2e

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/testkit"
	"github.com/tensorduct/tensorduct/stub"
)

// blocker serves a model whose handler reports its context, and waits for it to end.
func (w *world) blocker(name string, opts ...stub.Option) <-chan context.Context {
	started := make(chan context.Context, 16)
	w.serve(bytesModel(name), func(call stub.Call) error {
		started <- call.Context()
		<-call.Context().Done()
		return call.Context().Err()
	}, opts...)
	return started
}

func TestCancellationReachesTheHandler(t *testing.T) {
	w := newWorld(t)
	started := w.blocker("m", stub.WithConcurrency(1))
	model := w.open("m")
	for _, waiting := range []bool{true, false} {
		ctx, cancel := context.WithCancel(context.Background())
		call, err := w.request(model, large, 1).Submit(ctx)
		require.NoError(t, err)
		result := make(chan error, 1)
		wait := func() {
			_, err := call.Wait()
			result <- err
		}
		if waiting {
			go wait()
		}
		handlers := receive(w, started)
		_, hasDeadline := handlers.Deadline()
		assert.False(t, hasDeadline)
		cancel()
		receive(w, handlers.Done())
		assert.Equal(t, context.Canceled, handlers.Err())
		if !waiting {
			wait()
		}
		err = receive(w, result)
		w.fails(err, codes.Canceled)
		assert.ErrorIs(t, err, context.Canceled)

		_, err = w.request(model, large, 1).Call(ctx)
		w.fails(err, codes.Canceled)
	}
}

func TestADeadlineReachesTheHandler(t *testing.T) {
	w := newWorld(t)
	started := w.blocker("m")
	model := w.open("m")
	for timeout := 20 * time.Millisecond; len(started) == 0; timeout *= 2 { // until one is long enough to start
		deadline := time.Now().Add(timeout)
		ctx, cancel := context.WithDeadline(context.Background(), deadline)
		_, err := w.request(model, small, 1).Call(ctx)
		cancel()
		w.fails(err, codes.DeadlineExceeded)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		testkit.Eventually(t, "the call has ended", func() bool { return w.counters("m").GetInFlight() == 0 })
		if len(started) > 0 {
			handlers := <-started
			got, _ := handlers.Deadline()
			assert.True(t, got.Equal(deadline), "%s is not %s", got, deadline)
			assert.Equal(t, context.DeadlineExceeded, handlers.Err())
			return
		}
	}
}

func TestACancelledCallLeavesTheQueue(t *testing.T) {
	w := newWorld(t)
	started := w.blocker("m", stub.WithConcurrency(1))
	model := w.open("m")
	defer w.submit(w.request(model, small, 1)).Cancel()
	receive(w, started)
	queued := w.submit(w.request(model, large, 1))
	testkit.Eventually(t, "the call is queued", func() bool { return w.counters("m").GetInFlight() == 2 })
	queued.Cancel()
	testkit.Eventually(t, "it is dropped", func() bool {
		link := w.counters("m").GetLinks()[0]
		return link.GetInFlight() == 1 && link.GetBorrowedBytes() == 0
	})
	assert.Empty(t, started)
}

func TestACancelledCallsInputIsNotReused(t *testing.T) {
	w := newWorld(t)
	started, resume, intact := make(chan bool), make(chan bool), make(chan bool)
	w.serve(bytesModel("m", "next"), func(call stub.Call) error {
		if call.Params() != nil {
			started <- true
			<-resume
			intact <- isFilled(call.Inputs()[0].Data, large, 7)
		}
		return addOne(call)
	})
	model := w.open("m")
	call := w.submit(w.with(w.request(model, large, 7), "slow", true))
	receive(w, started)
	call.Cancel()
	for range 5 {
		w.works(model)
	}
	close(resume)
	assert.True(t, receive(w, intact))
	testkit.Eventually(t, "the late reply is released", func() bool {
		link := w.counters("m").GetLinks()[0]
		return link.GetInFlight() == 0 && link.GetLentBytes() == 0
	})
}

func TestClosingAHandleEndsItsCalls(t *testing.T) {
	w := newWorld(t)
	started := w.blocker("m")
	model := w.open("m")
	call := w.submit(w.request(model, large, 1))
	unsent := w.request(model, large, 1)
	handlers := receive(w, started)
	model.Close()
	_, err := call.Wait()
	w.fails(err, codes.FailedPrecondition, "closed")
	_, err = unsent.Call(w.ctx)
	w.fails(err, codes.FailedPrecondition, "closed")
	receive(w, handlers.Done())
}

func TestEndingAContextFreesAResponseThatNobodyRead(t *testing.T) {
	w := newWorld(t)
	w.start("lab-stub")
	ctx, cancel := context.WithCancel(w.ctx)
	call, err := w.request(w.open("lab"), large, 1, "next").Submit(ctx)
	require.NoError(t, err)
	testkit.Eventually(t, "the reply is in", func() bool { return w.status().GetBackends()[0].GetCounters().GetCalls() == 1 })
	cancel()
	testkit.Eventually(t, "it is released", func() bool { return w.counters("lab").GetLinks()[0].GetLentBytes() == 0 })
	_, err = call.Wait()
	w.fails(err, codes.Canceled)
}
