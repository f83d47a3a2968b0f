package ordeal

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	controlpb "github.com/tensorduct/tensorduct/proto"
)

const (
	budgetMiB = 16
	shortWait = "--wait=1"
)

// oneMiB is a call that takes that much from the budget of each side.
func oneMiB(model string) Command {
	return Command{Op: "call", Model: model, Words: mibWords, Want: []string{"y"}}
}

// holdUntilRefused holds responses until the stub has no room for another, and returns how many.
func (p *process) holdUntilRefused(c Command) (held int, refusal Reply) {
	p.do(c)
	for c.Hold = true; ; held++ {
		if refusal = p.try(c); refusal.Error != "" {
			return held, refusal
		}
		require.LessOrEqual(p.w, held, budgetMiB, "the stub has passed its budget by more than one reply")
	}
}

func TestAFullBackendNamesTheHolderOrWaits(t *testing.T) {
	eachPair(t, func(t *testing.T, backendIn, stubIn language) {
		w := newWorld(t)
		stub := w.peer(stubIn, 0, "--serve", "echo").registered()
		backend := w.peer(backendIn, budgetMiB*mib, shortWait)
		w.eventually("the handle is open", func() bool { return backend.try(oneMiB("echo")).Error == "" })
		c := oneMiB("echo")
		c.Keep = true
		for range budgetMiB {
			backend.do(c)
		}
		w.fails(backend.try(c), codes.ResourceExhausted, stub.name(), "TENSORDUCT_BUDGET")

		c.Seconds = hangLimit.Seconds()
		waiting := backend.send(c)
		c.Seconds = brief
		require.NotEmpty(t, backend.try(c).Error)
		require.False(t, waiting.done())
		stub.do(Command{Op: "release"})
		waiting.succeeds()
	})
}

func TestABackendThatNeverReleasesStarvesOnlyItself(t *testing.T) {
	eachPair(t, func(t *testing.T, backendIn, stubIn language) {
		w := newWorld(t)
		stub := w.peer(stubIn, budgetMiB*mib, "--serve", "echo", shortWait)
		hog, other := w.peer(backendIn, 0), w.peer(golang, 0)
		c := oneMiB("echo")
		other.do(c)
		hog.do(c)
		if stubIn == python { // which has no setting for its wait limit
			c.Seconds = 1
		}
		held, refusal := hog.holdUntilRefused(c)
		require.Positive(t, held)
		if stubIn == python {
			w.fails(refusal, codes.DeadlineExceeded)
		} else {
			w.fails(refusal, codes.ResourceExhausted, hog.name())
		}

		stuck := hog.send(oneMiB("echo"))
		stub.until("the stub has the call", func(c *controlpb.Counters) bool { return c.GetInFlight() == 1 || stuck.done() })
		c.Seconds = 15 // ample, yet less than the wait limit of a Python stub
		for range 2 * budgetMiB {
			other.do(c)
		}
		hog.do(Command{Op: "release"})
		w.endsRightOrExhausted(stuck)
		hog.do(c)
	})
}

func (w *world) endsRightOrExhausted(j job) {
	w.Helper()
	if reply := j.wait(); reply.Error != "" {
		w.fails(reply, codes.ResourceExhausted, "pid ")
	}
}

// The stub always keeps a small input, so the large one fits only if a later small one waits behind it.
func TestSmallTensorsDoNotStarveALargeOne(t *testing.T) {
	eachPair(t, func(t *testing.T, backendIn, stubIn language) {
		w := newWorld(t)
		stub, backend := w.peer(stubIn, 0, "--serve", "echo"), w.peer(backendIn, budgetMiB*mib)
		for _, op := range []string{"call", "flood"} { // Python floods through asyncio
			small, large := oneMiB("echo"), oneMiB("echo")
			small.Keep, large.Op, large.Count, large.Words = true, op, 1, budgetMiB*mibWords
			backend.do(small)
			waiting := backend.send(large)
			small.Seconds = brief
			w.eventually("a small tensor waits behind a large "+op, func() bool {
				stub.do(Command{Op: "release", Count: 1})
				return strings.Contains(backend.try(small).Error, "no room")
			})
			stub.do(Command{Op: "release"})
			waiting.succeeds()
		}
	})
}

// The backend waits for inputs that the stub holds, while the stub waits for outputs that the backend holds.
func TestTwoSidesThatEachWaitForSpace(t *testing.T) {
	eachPair(t, func(t *testing.T, backendIn, stubIn language) {
		w := newWorld(t)
		stub, backend := w.peer(stubIn, 4*mib, "--serve", "echo"), w.peer(backendIn, 4*mib)
		c := oneMiB("echo")
		c.Hold, c.Words = true, 3*mibWords
		backend.do(c)
		backend.do(c)
		c.Hold = false
		first := backend.send(c)
		stub.until("the stub has the call", func(c *controlpb.Counters) bool { return c.GetInFlight() == 1 || first.done() })
		second := backend.send(c)
		c.Seconds = brief
		require.NotEmpty(t, backend.try(c).Error, "a deadline ends a wait")
		backend.do(Command{Op: "release"})
		w.endsRightOrExhausted(first)
		w.endsRightOrExhausted(second)

		c = oneMiB("echo")
		c.Op, c.Count = "flood", 64
		w.finishWithin(2*4*mib, backend.send(c)) // the budget and its overdraft
	})
}

const (
	tritonConfig = `backend: "python"
input { name: "x" data_type: TYPE_UINT64 dims: -1 }
output [{ name: "y" data_type: TYPE_UINT64 dims: -1 }, { name: "same" data_type: TYPE_UINT64 dims: -1 }]`
	tritonModel = `import triton_python_backend_utils as pb
class TritonPythonModel:
    def execute(self, requests):
        return [pb.InferenceResponse([pb.Tensor("y", ~r.inputs()[0].as_numpy())]) for r in requests]`
)

func TestADaemonsStubsShareOneBudget(t *testing.T) {
	t.Parallel()
	dir := repository(t, "go")
	require.NoError(t, os.MkdirAll(filepath.Join(dir, "python", "1"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "python", "config.pbtxt"), []byte(tritonConfig), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "python", "1", "model.py"), []byte(tritonModel), 0o600))
	w := newWorld(t, "--model-repository", dir, "--python", interpreter(), "--budget", fmt.Sprint(budgetMiB, "MiB"))
	backend := w.peer(golang, 0)
	fill := func(model string) (held int) {
		c := oneMiB(model)
		for c.Hold, c.Seconds = true, 1; held <= 2*budgetMiB && backend.try(c).Error == ""; {
			held++
		}
		return held
	}
	most := func(model string) Command { // more than half, so the other stub's idle memory must go
		c := oneMiB(model)
		c.Words *= budgetMiB * 5 / 8
		return c
	}
	backend.do(most("python"))
	backend.do(most("go"))

	inGo := fill("go")
	require.Positive(t, inGo)
	inPython := fill("python")
	require.Positive(t, inPython, "another model's replies are not held against a caller")
	require.LessOrEqual(t, inGo+inPython, budgetMiB*3/2, "two holders leave half the overdraft")

	// What a dead stub held no longer counts.
	pid := int(w.status().GetModels()[0].GetInstances()[0].GetPid())
	require.Contains(t, children(w.daemon.pid), pid)
	require.Equal(t, "peer", statusField(pid, "Name"))
	require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	backend.do(Command{Op: "release"})
	backend.do(most("python"))
}
