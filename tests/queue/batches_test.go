package queue

import (
	"fmt"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/testkit"
	controlpb "github.com/tensorduct/tensorduct/proto"
)

// eachBatcher is [eachStub] for the modes that only core/tests/queue_stub.c has. Their calls have one row.
func eachBatcher(t *testing.T, mode string, instances int, test func(w *world)) {
	for caller := range callers {
		runWorld(t, caller, "c", mode, instances, func(w *world) {
			w.size = 1
			test(w)
		})
	}
}

// params waits for each job, and returns one parameter of its response.
func params(key string, jobs ...job) (values []int) {
	for _, j := range jobs {
		j.w.Helper()
		values = append(values, j.response()[key])
	}
	return values
}

func TestCallsAtOnceMakeOneBatchOnSeveralInstances(t *testing.T) {
	eachBatcher(t, "batches", 4, func(w *world) {
		handles := []handle{w.open(), w.open()}
		for _, used := range []int{1, 2, 2, 1} {
			var jobs []job
			for i := range 8 {
				jobs = append(jobs, w.submit(handles[i%used], fmt.Sprint(i), byte(i)))
			}
			assert.Equal(w, slices.Repeat([]int{8}, 8), params("batch", jobs...))
		}
		got := w.statistics()
		assert.EqualValues(w, []uint64{32, 32, 4}, []uint64{got.GetSucceeded(), got.GetRows(), got.GetExecutions()[8].GetCount()})
	})
}

func TestThePartsOfASplitBatchAreMerged(t *testing.T) {
	eachBatcher(t, "batches", 2, func(w *world) {
		planned, unplanned := w.open(), w.open()
		submit := func(model handle, prefix string, count int) (jobs []job) {
			for i := range count {
				jobs = append(jobs, w.submit(model, fmt.Sprint(prefix, i), 1))
			}
			return jobs
		}
		preferred := params("pid", submit(planned, "warm", 8)...)[0]
		require.NoError(w, syscall.Kill(preferred, syscall.SIGSTOP))
		jobs := slices.Concat(submit(planned, "here", 4), submit(unplanned, "there", 4)) // which gives up on a plan from the stopped instance
		testkit.Eventually(w, "the other instance gathers", func() bool {
			return slices.ContainsFunc(w.status().GetModels()[0].GetInstances(), func(i *controlpb.InstanceStatus) bool { return i.GetCounters().GetInFlight() == 4 })
		})
		require.NoError(w, syscall.Kill(preferred, syscall.SIGCONT))
		assert.Equal(w, slices.Repeat([]int{8}, 8), params("batch", jobs...))
	})
}

func TestCallsBeyondAPreferredBatchGoToOtherInstances(t *testing.T) {
	eachBatcher(t, "preferred", 3, func(w *world) {
		model := w.open()
		var jobs []job
		for i := range 12 {
			jobs = append(jobs, w.submit(model, fmt.Sprint(i), 1, "gate", w.gate(fmt.Sprint(i))))
		}
		testkit.Eventually(w, "three batches run at once", func() bool { return len(w.started()) == len(jobs) })
		for _, j := range jobs {
			j.letThrough()
		}
		assert.Equal(w, slices.Repeat([]int{4}, 12), params("batch", jobs...))
	})
}

func TestAFreeInstanceBatchesTheMostUrgentCallsOfEveryHandle(t *testing.T) {
	eachBatcher(t, "eager-batches", 1, func(w *world) {
		model, other := w.open(), w.open()
		// A handle that has no plan yet, or is late for an invitation on a busy host, is rightly passed over.
		wantOrder, wantSizes := []string{"urgent", "a", "b", "c", "d"}, []int{4, 4, 4, 4, 1}
		var order []string
		var sizes []int
		for round := 0; round < 5 && (!slices.Equal(wantOrder, order) || !slices.Equal(wantSizes, sizes)); round++ {
			first := w.occupy(model, fmt.Sprint("first", round))
			before := len(w.started())
			jobs := []job{w.submit(model, "a", 1), w.submit(model, "b", 1), w.submit(model, "c", 1), w.submit(other, "urgent", 1, "priority", 1), w.submit(model, "d", 1)}
			first.letThrough()
			sizes = params("batch", jobs...)
			order = w.started()[before:]
		}
		assert.Equal(w, wantSizes, sizes)
		assert.Equal(w, wantOrder, order)
	})
}

func TestBatchesOfManyCallersLoseNoCall(t *testing.T) {
	eachBatcher(t, "eager-batches", 3, func(w *world) {
		var load sync.WaitGroup
		for caller := range 3 {
			model := w.open()
			load.Go(func() {
				for round := range 30 {
					var jobs []job
					for i := range 7 {
						jobs = append(jobs, w.submit(model, fmt.Sprint(caller, "-", round, "-", i), byte(i), "priority", 1+i%2))
					}
					params("batch", jobs...)
				}
			})
		}
		load.Wait()
		assert.Len(w, w.started(), 3*30*7)
	})
}

func TestADirectBatchWaitsForItsShareOfSeatsAndIsInTheirOrder(t *testing.T) {
	eachBatcher(t, "direct", 1, func(w *world) {
		model := w.open()
		assert.Equal(w, []int{0, 1}, params("seat", w.begin(model, 1, 1), w.begin(model, 2, 2)))
		assert.Equal(w, []int{2, 3}, params("seat", w.begin(model, 3, 3), w.begin(model, 4, 4)))
		assert.Equal(w, []int{9, 8}, params("total", w.step(model, 4, 5), w.end(model, 2, 6)))
		assert.Equal(w, []string{"2+6", "4+5"}, w.started()[4:])
		assert.Equal(w, []int{1, 0}, params("seat", w.begin(model, 5, 1), w.step(model, 1, 1)))
		executions := w.statistics().GetExecutions()
		assert.EqualValues(w, []uint64{2, 2}, []uint64{executions[2].GetCount(), executions[4].GetCount()}, "an empty seat is a row")
	})
}

func TestABatchOfTheOldestHasOneCallOfEachSequence(t *testing.T) {
	eachBatcher(t, "oldest", 1, func(w *world) {
		model := w.open()
		jobs := []job{w.begin(model, 1, 1), w.step(model, 1, 2), w.begin(model, 2, 3), w.step(model, 2, 4)}
		assert.Equal(w, []int{1, 3, 3, 7}, params("total", jobs...))
		assert.Equal(w, []string{"1+1", "2+3", "1+2", "2+4"}, w.started())
		w.size = 2
		w.step(model, 1, 1).fails(codes.InvalidArgument, "must specify batch-size 1")
	})
}

func TestARescheduledCallKeepsItsSeatAndBatchesWithNewcomers(t *testing.T) {
	eachBatcher(t, "iterative", 1, func(w *world) {
		model := w.open()
		first := w.occupy(model, "first", "passes", 3)
		second, third := w.submit(model, "second", 5, "passes", 4), w.submit(model, "third", 7)
		testkit.Eventually(w, "the instance has a second call", func() bool { return w.listed(w.busy().PID()).GetCounters().GetInFlight() == 2 })
		first.letThrough()
		assert.Equal(w, []int{0, 20, 7}, params("total", first, second, third))
		assert.Equal(w, []string{"first", "second", "first", "second", "first"}, w.started()[:5])
		assert.Len(w, w.started(), 3+4+1)
	})
}
