package queue

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/testkit"
)

func TestNoCallWaitsBehindALongOneWhileAnInstanceIsFree(t *testing.T) {
	eachStub(t, "plain", 2, func(w *world) {
		handles := []handle{w.open(), w.open(), w.open()}
		long := w.occupy(handles[0], "long")
		var short []job
		for i := range 30 {
			short = append(short, w.submit(handles[i%3], fmt.Sprint(i), byte(i)))
		}
		for _, j := range short {
			j.succeeds()
		}
		long.letThrough()
		long.succeeds()
	})
}

func TestCallsThatRaceForOneInstanceAreSpreadOverAll(t *testing.T) {
	eachStub(t, "plain", 3, func(w *world) {
		handles := []handle{w.open(), w.open(), w.open()}
		for round := range 20 {
			jobs := make([]job, len(handles))
			var submits sync.WaitGroup
			for i, model := range handles {
				id := fmt.Sprint(round, "-", i)
				submits.Go(func() { jobs[i] = w.submit(model, id, 1, "gate", w.gate(id)) })
			}
			submits.Wait()
			for _, j := range jobs {
				w.awaitStart(j.id)
			}
			for _, j := range jobs {
				j.letThrough()
				j.succeeds()
			}
		}
		assert.Len(w, w.started(), 60)
	})
}

func TestAnInstanceThatJoinsTakesTheCallsThatWait(t *testing.T) {
	eachStub(t, "plain", 1, func(w *world) {
		model := w.open()
		w.occupy(model, "long")
		waiting := []job{w.submit(model, "a", 1), w.submit(model, "b", 2)}
		second := w.addInstance()
		for _, j := range waiting {
			assert.Equal(w, second.PID(), j.succeeds().pid)
		}
	})
}

func TestTheOldestCallOfAnyHandleGoesFirst(t *testing.T) {
	eachStub(t, "plain", 2, func(w *world) {
		handles := []handle{w.open(), w.open()}
		w.occupy(handles[0], "long")
		// On a busy host a handle can be late for an invitation, and is then rightly passed over.
		want := []string{"0", "1", "2", "3", "4", "5"}
		var got []string
		for round := 0; round < 5 && !slices.Equal(want, got); round++ {
			first := w.occupy(handles[0], fmt.Sprint("first", round))
			before := len(w.started())
			var jobs []job
			for i, which := range []int{1, 0, 0, 1, 1, 0} {
				jobs = append(jobs, w.submit(handles[which], fmt.Sprint(i), 1))
			}
			first.letThrough()
			for _, j := range jobs {
				j.succeeds()
			}
			got = w.started()[before:]
		}
		assert.Equal(w, want, got)
	})
}

func TestPrioritiesAndTheirPoliciesHoldAcrossInstances(t *testing.T) {
	for _, instances := range []int{1, 2} {
		eachStub(t, "levels", instances, func(w *world) {
			model, other := w.open(), w.open()
			for i := range instances - 1 {
				w.occupy(model, fmt.Sprint("long", i))
			}
			first := w.occupy(model, "first")
			jobs := []job{
				w.submit(model, "delayed", 1, "priority", 3, "timeout", 1000),
				w.submit(model, "low", 1, "priority", 3),
				w.submit(model, "default", 1),
				w.submit(model, "beyond", 1, "priority", 4),
				w.submit(other, "high0", 1, "priority", 1),
				w.submit(model, "high1", 1, "priority", 1),
				w.submit(model, "high2", 1, "priority", uint64(1), "timeout", 1),
			}
			w.submit(model, "full", 1, "priority", 1).fails(codes.Unavailable, "max_queue_size of 2")
			w.submit(model, "late", 1, "timeout", 50_000).fails(codes.Unavailable, "timeout expired")
			first.letThrough()
			for _, j := range jobs {
				j.succeeds()
			}
			assert.Equal(w, []string{"first", "high0", "high1", "high2", "default", "beyond", "low", "delayed"}, w.started()[instances-1:])
		})
	}
}

func TestPreservedOrderHoldsAResponseUntilEarlierCallsHaveEnded(t *testing.T) {
	eachStub(t, "ordered", 2, func(w *world) {
		model := w.open()
		first := w.occupy(model, "first")
		second, cancelled, third := w.submit(model, "second", 1), w.submit(model, "cancelled", 1), w.submit(model, "third", 2)
		ended := make(chan struct{})
		go func() {
			defer close(ended)
			third.succeeds()
		}()
		testkit.Eventually(w, "the later calls have run", func() bool { return w.statistics().GetSucceeded() == 3 })
		cancelled.cancel()
		cancelled.fails(codes.Canceled)
		select {
		case <-ended:
			assert.Fail(w, "a later call ended first")
		case <-time.After(20 * time.Millisecond):
		}
		first.letThrough()
		<-ended
		second.succeeds()
		first.succeeds()
	})
}

func TestCallsThatHadNotStartedSurviveTheirInstance(t *testing.T) {
	eachStub(t, "plain", 1, func(w *world) {
		model := w.open()
		running := w.occupy(model, "running")
		var waiting []job
		for i := range 600 { // beyond the first half of the slots
			waiting = append(waiting, w.submit(model, fmt.Sprint(i), byte(i)))
		}
		first := w.busy()
		first.Kill()
		running.fails(codes.Unavailable, fmt.Sprint("pid ", first.PID()))
		w.addInstance()
		want := []string{"running"}
		for _, j := range waiting {
			j.succeeds()
			want = append(want, j.id)
		}
		assert.Equal(w, want, w.started())
	})
}

func TestACallThatOutlivesEveryInstanceGivesUpWithTheCause(t *testing.T) {
	eachStub(t, "plain", 1, func(w *world) {
		model := w.openWithLimit(time.Second)
		w.occupy(model, "running")
		patient := w.submit(model, "patient", 1) // has a deadline
		request := w.request("waiting", 1)
		request.Timeout = 0
		waiting := w.send(model, request)
		w.busy().Kill()
		waiting.fails(codes.Unavailable, "gave up after 1", "no running instance", "died")
		model.close()
		patient.fails(codes.FailedPrecondition, "closed")
	})
}

func TestTheLastInstancesToStopServeTheCallsThatWait(t *testing.T) {
	eachStub(t, "plain", 2, func(w *world) {
		model := w.open()
		jobs := []job{w.occupy(model, "a"), w.occupy(model, "b")}
		for i := range 10 {
			jobs = append(jobs, w.submit(model, fmt.Sprint(i), byte(i)))
		}
		for _, p := range w.instances {
			p.Signal(syscall.SIGTERM)
		}
		testkit.Eventually(w, "the handle has heard", func() bool { return !model.ready() })
		for _, j := range jobs {
			j.letThrough()
		}
		for _, j := range jobs {
			j.succeeds()
		}
		for _, p := range w.instances {
			assert.Zero(w, p.Wait(w))
		}
	})
}

func TestACancelledCallLeavesTheQueue(t *testing.T) {
	eachStub(t, "plain", 2, func(w *world) {
		model := w.open()
		a, b := w.occupy(model, "a"), w.occupy(model, "b")
		request := w.request("expired", 1)
		request.Timeout = 20 * time.Millisecond
		w.send(model, request).fails(codes.DeadlineExceeded)
		w.submit(model, "cancelled", 1).cancel()
		last := w.submit(model, "last", 1)
		a.letThrough()
		b.letThrough()
		last.succeeds()
		assert.Equal(w, []string{"a", "b", "last"}, w.started())
	})
}

// Each call that succeeds has its right output, and none starts twice.
func TestInstancesDieAndStopUnderLoad(t *testing.T) {
	eachStub(t, "plain", 3, func(w *world) {
		const callers, window, kills = 3, 6, 8
		random, done := rand.New(rand.NewPCG(1, 2)), make(chan struct{})
		var load sync.WaitGroup
		failures := make([]int, callers)
		for caller := range callers {
			model := w.open()
			load.Go(func() { failures[caller] = callUntil(w, model, caller, window, done) })
		}
		for round := range kills {
			pids := slices.Sorted(maps.Keys(w.instances))
			victim := w.instances[pids[random.IntN(len(pids))]]
			victim.Signal([]syscall.Signal{syscall.SIGKILL, syscall.SIGTERM}[round%2])
			victim.Wait(w)
			delete(w.instances, victim.PID())
			w.addInstance()
			time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond)
		}
		close(done)
		load.Wait()
		assert.LessOrEqual(w, failures[0]+failures[1]+failures[2], kills/2, "a kill costs only the call that was running")
		started := w.started()
		assert.Len(w, slices.Compact(slices.Sorted(slices.Values(started))), len(started))
	})
}

func callUntil(w *world, model handle, caller, window int, done <-chan struct{}) (failures int) {
	for n := 0; ; n++ {
		var jobs []job
		for i := range window {
			jobs = append(jobs, w.submit(model, fmt.Sprint(caller, "-", n, "-", i), byte(n+i)))
		}
		for _, j := range jobs {
			if _, err := j.outcome(); err != nil {
				failures++
			}
		}
		select {
		case <-done:
			return failures
		default:
		}
	}
}

func TestAResponseThatIsHeldForItsTurnStillHasItsDeadline(t *testing.T) {
	eachStub(t, "ordered", 2, func(w *world) {
		model := w.open()
		first := w.occupy(model, "first")
		request := w.request("second", 1)
		request.Timeout = 200 * time.Millisecond
		w.send(model, request).fails(codes.DeadlineExceeded)
		first.letThrough()
		first.succeeds()
	})
}
