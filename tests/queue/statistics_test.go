package queue

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/testkit"
)

func TestStatisticsCountEveryCallersRowsAndExecutions(t *testing.T) {
	eachStub(t, "rows", 2, func(w *world) {
		before := time.Now()
		for _, w.size = range []int{2, 2, 5} {
			model := w.open()
			w.submit(model, "call", 1).succeeds()
			model.close()
		}
		got := w.statistics()
		assert.EqualValues(w, []uint64{3, 9, 2, 1}, []uint64{got.GetSucceeded(), got.GetRows(), got.GetExecutions()[2].GetCount(), got.GetExecutions()[5].GetCount()})
		assert.Greater(w, got.GetLastCallNs(), before.Add(-time.Second).UnixNano())
	})
}

func TestStatisticsCountWaitsAndFailuresAndOutlastAnInstance(t *testing.T) {
	const pause = 30 * time.Millisecond
	eachStub(t, "levels", 1, func(w *world) {
		model := w.open()
		first := w.occupy(model, "first")
		waiting, failing, cancelled := w.submit(model, "waiting", 1), w.submit(model, "failing", 1, "fail", true), w.submit(model, "cancelled", 1)
		assert.EqualValues(w, 3, w.statistics().GetPending())
		cancelled.cancel()
		w.submit(model, "late", 1, "timeout", pause.Microseconds()).fails(codes.Unavailable)
		first.letThrough()
		waiting.succeeds()
		failing.fails(codes.Internal, "told to fail")

		killed := w.occupy(model, "killed")
		w.busy().Kill()
		killed.fails(codes.Unavailable)
		testkit.Eventually(w, "the lost call is counted", func() bool { return w.statistics().GetFailedInModel() == 2 })
		got := w.statistics()
		assert.Equal(w, []uint64{2, 1, 1, 0}, []uint64{got.GetSucceeded(), got.GetRejected(), got.GetCancelled(), got.GetPending()})
		assert.GreaterOrEqual(w, got.GetQueueNs(), uint64(pause))
		assert.GreaterOrEqual(w, got.GetComputeNs(), uint64(pause))
	})
}
