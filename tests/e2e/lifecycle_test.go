package e2e

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/testkit"
	"github.com/tensorduct/tensorduct/stub"
)

func (w *world) pidOf(response backend.Response) int {
	pid, err := backend.Output[int64](response, "pid")
	require.NoError(w, err)
	return int(pid[0])
}

func (w *world) awaitLinks(model string, instances, linksEach int) {
	testkit.Eventually(w, "every instance is linked", func() bool {
		links := 0
		for _, b := range w.status().GetBackends() {
			links += len(b.GetCounters().GetLinks())
		}
		linked := 0
		for _, instance := range w.instances(model) {
			linked += len(instance.GetCounters().GetLinks())
		}
		return links == instances*linksEach && linked == links
	})
}

func TestOpenWaitsForTheDaemonAndTheModel(t *testing.T) {
	w := emptyWorld(t)
	giveUp := func(want string) {
		testkit.Eventually(t, "Open says: "+want, func() bool {
			_, err := backend.Open(context.Background(), "lab", backend.WithSocket(w.socket), backend.WithWaitLimit(time.Millisecond))
			w.fails(err, codes.Unavailable)
			return strings.Contains(err.Error(), want)
		})
	}
	opened := make(chan *backend.Model)
	go func() {
		model, err := backend.Open(w.ctx, "lab", backend.WithSocket(w.socket))
		assert.NoError(t, err)
		opened <- model
	}()
	giveUp(fmt.Sprintf("no daemon is running at %q", w.socket))
	w.start("daemon")
	giveUp(`model "lab" has no running instance`)
	w.start("lab-stub")
	model := receive(w, opened)
	defer model.Close()
	w.works(model)

	testkit.Eventually(t, "a mistyped name lists the models", func() bool {
		_, err := backend.Open(context.Background(), "lob", backend.WithSocket(w.socket), backend.WithWaitLimit(time.Millisecond))
		return strings.HasSuffix(err.Error(), `has no running instance; the running models are "lab"`)
	})
}

func TestADeadStubFailsItsCallsAndItsSuccessorServes(t *testing.T) {
	w := newWorld(t)
	first := w.start("lab-stub")
	model := w.open("lab")
	held := w.call(w.request(model, large, 7))
	blocked := w.submit(w.with(w.request(model, large, 0), "block", true))
	testkit.Eventually(t, "the call starts", func() bool { return w.counters("lab").GetRunning() == 1 })
	first.Kill()
	_, err := blocked.Wait()
	w.fails(err, codes.Unavailable, `"lab"`, fmt.Sprint("pid ", first.PID()), "died")

	second := w.start("lab-stub")
	for range 5 {
		assert.Equal(t, second.PID(), w.pidOf(w.call(w.request(model, large, 1))))
	}
	w.hasOutput(held, "next", large, 8)
	w.hasOutput(held, "same", large, 7)
}

func TestADeadBackendCancelsItsCalls(t *testing.T) {
	w := newWorld(t)
	started := w.blocker("lab")
	caller := w.start("lab-backend")
	handlers := receive(w, started)
	caller.Kill()
	receive(w, handlers.Done())
	assert.ErrorContains(t, context.Cause(handlers), fmt.Sprint("pid ", caller.PID()))
	testkit.Eventually(t, "its link is gone", func() bool { return len(w.counters("lab").GetLinks()) == 0 })
}

func TestAKeptInputOutlivesItsBackend(t *testing.T) {
	w := newWorld(t)
	kept := w.keeper("lab", true)
	caller := w.start("lab-backend")
	x := receive(w, kept)
	testkit.Eventually(t, "the backend holds its response", func() bool { return strings.Contains(caller.Output(), "holding") })
	caller.Kill()
	testkit.Eventually(t, "its link and the stub's memory for it are gone", func() bool {
		counters := w.counters("lab")
		return len(counters.GetLinks()) == 0 && counters.GetMemoryBytes() == 0
	})
	assert.True(t, isFilled(x.Data, large, 7))
}

func TestABlockLentOnAnEndedLinkIsNeverReused(t *testing.T) {
	w := newWorld(t)
	model := bytesModel("m", "next")
	kept := make(chan []byte, 1)
	stop := w.serve(model, func(call stub.Call) error {
		x, err := call.Keep("x")
		t.Cleanup(x.Release)
		kept <- x.Tensor().Data
		return cmp.Or(err, addOne(call))
	})
	handle := w.open("m", backend.WithBudget(large))
	w.call(w.request(handle, large, 7)).Release()
	require.NoError(t, stop())
	w.serve(model, addOne)
	w.works(handle)
	assert.True(t, isFilled(receive(w, kept), large, 7))
}

func TestLinksOutliveTheDaemon(t *testing.T) {
	w := newWorld(t)
	w.start("lab-stub")
	model := w.open("lab")
	w.works(model)
	w.daemon.Kill()
	w.works(model)

	ctx, cancel := context.WithTimeout(w.ctx, 50*time.Millisecond)
	defer cancel()
	_, err := w.request(model, small, 1, "same").Call(ctx)
	w.fails(err, codes.DeadlineExceeded, "daemon")
	_, err = w.request(model, small, 1, "unknown").Call(w.ctx)
	w.fails(err, codes.InvalidArgument, `"unknown"`)

	w.start("daemon")
	assert.Equal(t, []string{"pid"}, outputNames(w.call(w.request(model, small, 1, "pid"))))
	assert.Equal(t, []string{"next"}, outputNames(w.call(w.request(model, small, 1, "next"))))
	assert.Equal(t, []string{"same"}, outputNames(w.call(w.request(model, small, 1, "same"))))
	assert.EqualValues(t, 5, w.counters("lab").GetLinks()[0].GetCalls(), "on the same link")
	w.works(w.open("lab"))
}

func TestTheLeastBusyInstanceGetsTheCall(t *testing.T) {
	w := newWorld(t)
	for range 3 {
		w.start("lab-stub")
	}
	testkit.Eventually(t, "all are up", func() bool { return len(w.instances("lab")) == 3 })
	first, second := w.open("lab"), w.open("lab")
	loads := func() (loads []uint64) {
		for _, instance := range w.instances("lab") {
			loads = append(loads, instance.GetCounters().GetInFlight())
		}
		slices.Sort(loads)
		return loads
	}
	// block adds calls until the loads are as wanted. A call that goes elsewhere, as
	// one may while a link or a plan is still on its way, is taken back.
	block := func(model *backend.Model, want ...uint64) {
		total := want[0] + want[1] + want[2]
		settle := func(total uint64) {
			testkit.Eventually(t, "the stubs have caught up", func() bool { l := loads(); return l[0]+l[1]+l[2] == total })
		}
		for range 20 {
			call := w.submit(w.with(w.request(model, small, 0), "block", true))
			if settle(total); slices.Equal(loads(), want) {
				t.Cleanup(call.Cancel)
				return
			}
			call.Cancel()
			settle(total - 1)
		}
		require.FailNow(t, "the calls went to a busier instance")
	}
	block(first, 0, 0, 1)
	block(second, 0, 1, 1) // it sees the other backend's load
	block(first, 1, 1, 1)
	block(second, 1, 1, 2)
	block(second, 1, 2, 2)
	block(first, 2, 2, 2)
}

func TestCallsAvoidAnInstanceThatIsStoppedOrDead(t *testing.T) {
	w := newWorld(t)
	processes := map[int]*testkit.Process{}
	for range 2 {
		p := w.start("lab-stub")
		processes[p.PID()] = p
	}
	model := w.open("lab")
	w.awaitLinks("lab", 2, 1)
	favourite := w.pidOf(w.call(w.request(model, small, 0)))
	processes[favourite].Signal(syscall.SIGSTOP)
	var stuck backend.Call
	testkit.Eventually(t, "a call is stuck on it", func() bool {
		ctx, cancel := context.WithTimeout(w.ctx, 200*time.Millisecond)
		defer cancel()
		stuck, _ = w.request(model, large, 0).Submit(ctx)
		response, err := stuck.Wait()
		response.Release()
		return err != nil || w.pidOf(w.call(w.request(model, small, 0))) != favourite
	})
	assert.NotEqual(t, favourite, w.pidOf(w.call(w.request(model, small, 0))))
	processes[favourite].Kill()
	w.awaitLinks("lab", 1, 1)
	w.works(model)
}

func TestAStoppingStubLosesNoCall(t *testing.T) {
	w := newWorld(t)
	old := w.start("lab-stub")
	model := w.open("lab")
	slow := w.submit(w.with(w.request(model, large, 7), "sleep", 200))
	old.Signal(syscall.SIGTERM)
	successor := w.start("lab-stub")
	testkit.Eventually(t, "the successor serves", func() bool {
		response := w.call(w.request(model, small, 0))
		defer response.Release()
		return w.pidOf(response) == successor.PID()
	})
	response, err := slow.Wait()
	require.NoError(t, err)
	defer response.Release()
	assert.Zero(t, old.Wait(t))
	w.hasOutput(response, "next", large, 8)
}

func TestServeCancelsWhatOutlastsTheDrain(t *testing.T) {
	w := newWorld(t)
	started, ended := make(chan context.Context), make(chan bool)
	defer close(ended)
	stop := w.serve(bytesModel("m"), func(call stub.Call) error {
		started <- call.Context()
		<-ended
		return nil
	}, stub.WithDrainTimeout(time.Millisecond))
	call := w.submit(w.request(w.open("m"), small, 0))
	handlers := receive(w, started)
	w.fails(stop(), codes.DeadlineExceeded, "still running")
	assert.Error(t, handlers.Err())
	_, err := call.Wait()
	w.fails(err, codes.Unavailable, "the stub is stopping")
}
