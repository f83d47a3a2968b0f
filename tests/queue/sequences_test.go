package queue

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/testkit"
)

func (w *world) begin(model handle, id any, value byte, params ...any) job {
	return w.step(model, id, value, append(params, "sequence_start", true)...)
}

func (w *world) step(model handle, id any, value byte, params ...any) job {
	return w.submit(model, fmt.Sprint(id, "+", value), value, append(params, "sequence_id", id)...)
}

func (w *world) end(model handle, id any, value byte) job {
	return w.step(model, id, value, "sequence_end", true)
}

func TestInterleavedSequencesKeepTheirOwnState(t *testing.T) {
	eachStub(t, "sequences", 3, func(w *world) {
		handles := []handle{w.open(), w.open()}
		var streams sync.WaitGroup
		for stream := range 20 { // more than there are seats
			streams.Go(func() {
				random := rand.New(rand.NewPCG(uint64(stream), 0))
				var id any = stream/2 + 1
				if stream%2 == 1 {
					id = fmt.Sprint(id) // another sequence than the number
				}
				for range 3 {
					runSequence(w, handles, id, random)
				}
			})
		}
		streams.Wait()
	})
}

func TestABigEndianInstanceSharesSequencesWithTheOthers(t *testing.T) {
	bigEndian := testkit.Build(t, "tests/queue/peer", "s390x")
	eachStub(t, "sequences", 1, func(w *world) {
		w.startStub = func(w *world, mode string) *testkit.Process { return testkit.Start(w.T, w.socket, bigEndian, mode) }
		w.addInstance()
		handles := []handle{w.open(), w.open()}
		var streams sync.WaitGroup
		for stream := range 8 { // more than there are seats
			streams.Go(func() { runSequence(w, handles, stream+1, rand.New(rand.NewPCG(uint64(stream), 0))) })
		}
		streams.Wait()
	})
}

// runSequence sends bursts of calls without waiting, each burst through any handle.
func runSequence(w *world, handles []handle, id any, random *rand.Rand) {
	const bursts, burst = 3, 3
	total := 0
	for b := range bursts {
		model := handles[random.IntN(len(handles))]
		var jobs []job
		for i := range burst {
			jobs = append(jobs, w.step(model, id, byte(random.IntN(200)), "sequence_start", b+i == 0, "sequence_end", b == bursts-1 && i == burst-1))
		}
		for _, j := range jobs {
			total += int(j.value)
			assert.Equal(w, total, j.succeeds().total)
		}
	}
}

func TestASequenceWaitsForASeatOnAnyInstance(t *testing.T) {
	eachStub(t, "sequences", 2, func(w *world) {
		model, other := w.open(), w.open()
		homes := map[int]int{}
		for id := 1; id <= 4; id++ {
			homes[id] = w.begin(model, id, 1).succeeds().pid
		}
		assert.NotEqual(w, homes[1], homes[2], "a new sequence takes the instance with the most free seats")
		late, behindLate := w.begin(other, 6, 1, "timeout", 200_000), w.step(other, 6, 2)
		first, second := w.begin(other, 5, 1), w.step(other, 5, 2)
		late.fails(codes.Unavailable, "timeout expired")
		behindLate.fails(codes.Unavailable, "an earlier request of sequence 6")
		assert.Equal(w, result{homes[2], 2}, w.end(model, 2, 1).succeeds())
		assert.Equal(w, result{homes[2], 1}, first.succeeds())
		assert.Equal(w, result{homes[2], 3}, second.succeeds())
	})
}

func TestAStartOnALiveSequenceResetsItWhereItIs(t *testing.T) {
	eachStub(t, "sequences", 3, func(w *world) {
		model, other := w.open(), w.open()
		home := w.begin(model, 1, 5).succeeds().pid
		assert.Equal(w, result{home, 7}, w.begin(other, 1, 7).succeeds())
		jobs := []job{w.end(model, 1, 1), w.begin(model, 1, 2), w.end(model, 1, 3), w.step(model, 1, 4)}
		for i, total := range []int{8, 2, 5} {
			assert.Equal(w, total, jobs[i].succeeds().total)
		}
		jobs[3].fails(codes.InvalidArgument, "sequence 1 ", "must specify the START flag")
	})
}

func TestABadSequenceParameterIsNamed(t *testing.T) {
	eachStub(t, "sequences", 1, func(w *world) {
		model := w.open()
		for _, bad := range []struct {
			params []any
			code   codes.Code
			text   string
		}{
			{nil, codes.InvalidArgument, "non-zero or non-empty correlation ID"},
			{[]any{"sequence_id", 0, "sequence_start", true}, codes.InvalidArgument, "non-zero or non-empty correlation ID"},
			{[]any{"sequence_id", 1.5}, codes.InvalidArgument, "must be an integer or a string"},
			{[]any{"sequence_id", 1, "sequence_start", 1}, codes.InvalidArgument, "must be a bool"},
			{[]any{"sequence_id", strings.Repeat("x", 129)}, codes.Unimplemented, "cannot be longer than 128 characters"},
			{[]any{"sequence_id", "a"}, codes.InvalidArgument, `sequence "a" of model "work" has not started`},
		} {
			w.submit(model, "bad", 1, bad.params...).fails(bad.code, bad.text)
		}
		assert.Empty(w, w.started())
	})
}

func TestAnIdleSequenceGivesUpItsSeat(t *testing.T) {
	eachStub(t, "short-sequences", 1, func(w *world) {
		model := w.open()
		w.begin(model, 1, 1).succeeds()
		assert.Equal(w, 2, w.begin(model, 2, 2).succeeds().total)
		w.step(model, 1, 1).fails(codes.InvalidArgument, "sequence 1 ", "expired")
	})
}

func TestACancelledCallEndsItsSequence(t *testing.T) {
	eachStub(t, "sequences", 1, func(w *world) {
		model := w.open()
		w.begin(model, 1, 1).succeeds()
		running := w.occupy(model, "running", "sequence_id", 1)
		cancelled, behind := w.step(model, 1, 2), w.step(model, 1, 3)
		cancelled.cancel()
		behind.fails(codes.Canceled, "an earlier request of sequence 1")
		running.letThrough()
		running.succeeds()
		w.step(model, 1, 4).fails(codes.InvalidArgument, "START")
	})
}

func TestASequenceWhoseInstanceDiedFailsByName(t *testing.T) {
	eachStub(t, "sequences", 2, func(w *world) {
		model, other := w.open(), w.open()
		home := w.begin(model, "doomed", 1).succeeds().pid
		w.begin(model, "safe", 1).succeeds()
		running, queued := w.occupy(model, "running", "sequence_id", "doomed"), w.step(model, "doomed", 2)
		w.instances[home].Kill()
		for _, j := range []job{running, queued, w.step(other, "doomed", 3)} {
			j.fails(codes.FailedPrecondition, `sequence "doomed" was lost`, fmt.Sprint("pid ", home))
		}
		assert.Equal(w, 3, w.step(other, "safe", 2).succeeds().total)
		assert.Equal(w, 4, w.begin(model, "doomed", 4).succeeds().total)
	})
}

func TestASequenceThatHadNotStartedSurvivesItsInstance(t *testing.T) {
	eachStub(t, "sequences", 1, func(w *world) {
		model := w.open()
		w.occupy(model, "running", "sequence_id", 1, "sequence_start", true)
		jobs := []job{w.begin(model, 2, 1), w.step(model, 2, 2), w.end(model, 2, 3)}
		testkit.Eventually(w, "the instance has the calls", func() bool { return w.listed(w.busy().PID()).GetCounters().GetInFlight() == 4 })
		w.busy().Kill()
		w.addInstance()
		for i, total := range []int{1, 3, 6} {
			assert.Equal(w, total, jobs[i].succeeds().total)
		}
	})
}

func TestLiveSequencesEndOnAnInstanceThatStops(t *testing.T) {
	eachStub(t, "sequences", 1, func(w *world) {
		model := w.open()
		old := w.instances[w.begin(model, 1, 1).succeeds().pid]
		w.begin(model, 2, 1).succeeds()
		old.Signal(syscall.SIGTERM)
		testkit.Eventually(w, "the handle has heard", func() bool { return !model.ready() })
		assert.Equal(w, result{old.PID(), 3}, w.step(model, 1, 2).succeeds())

		fresh := w.addInstance()
		later := w.open()
		assert.Equal(w, result{fresh.PID(), 5}, w.begin(later, 3, 5).succeeds())
		assert.Equal(w, result{fresh.PID(), 6}, w.begin(later, 2, 6).succeeds())
		assert.Equal(w, result{fresh.PID(), 7}, w.step(model, 2, 1).succeeds())
		assert.Equal(w, result{old.PID(), 6}, w.end(later, 1, 3).succeeds())
		assert.Zero(w, old.Wait(w))
	})
}

func TestSequencesOutliveTheDaemon(t *testing.T) {
	eachStub(t, "sequences", 2, func(w *world) {
		home := w.begin(w.open(), 1, 1).succeeds().pid
		w.daemon.Kill()
		w.startGo("daemon")
		for pid := range w.instances {
			testkit.Eventually(w, "the instance is back", func() bool { return w.listed(pid) != nil })
		}
		assert.Equal(w, result{home, 3}, w.step(w.open(), 1, 2).succeeds())
	})
}
