package queue

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tensorduct/tensorduct/control"
	"github.com/tensorduct/tensorduct/internal/testkit"
	controlpb "github.com/tensorduct/tensorduct/proto"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const large = 100_000 // is lent

// stubs starts an instance of the model "work", in each language. peer/main.go describes the model and its modes.
var stubs = map[string]func(w *world, mode string) *testkit.Process{
	"go": (*world).startGo,
	"c":  func(w *world, mode string) *testkit.Process { return testkit.StartC(w.T, w.socket, "queue_stub", mode) },
}

// world is a daemon, and the instances of one model.
type world struct {
	*testing.T
	ctx         context.Context
	socket, dir string
	control     *control.Client
	daemon      *testkit.Process
	startStub   func(w *world, mode string) *testkit.Process
	openHandle  func(w *world, waitLimit time.Duration) handle
	mode        string
	size        int                      // of a call's input
	instances   map[int]*testkit.Process // by pid
}

// eachStub runs a test with some instances in a mode, for each pair of languages.
func eachStub(t *testing.T, mode string, instances int, test func(w *world)) {
	for caller := range callers {
		for stub := range stubs {
			runWorld(t, caller, stub, mode, instances, test)
		}
	}
}

func runWorld(t *testing.T, caller, stub, mode string, instances int, test func(w *world)) {
	t.Run(caller+" calls "+stub, func(t *testing.T) {
		t.Parallel()
		w := &world{
			T: t, socket: testkit.Socket(t), dir: t.TempDir(), startStub: stubs[stub], openHandle: callers[caller],
			mode: mode, size: large, instances: map[int]*testkit.Process{},
		}
		w.daemon = w.startGo("daemon")
		var err error
		w.control, err = control.NewClient(w.socket)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, w.control.Close()) })
		w.ctx = t.Context()
		for range instances {
			w.addInstance()
		}
		testkit.BuildC(t, "queue_caller") // ahead of the time limit
		ctx, cancel := context.WithTimeout(t.Context(), testkit.Timeout)
		defer cancel()
		w.ctx = ctx
		test(w)
	})
}

func (w *world) startGo(role string) *testkit.Process {
	return testkit.Start(w.T, w.socket, testkit.Build(w.T, "tests/queue/peer", ""), role)
}

func (w *world) addInstance() *testkit.Process {
	p := w.startStub(w, w.mode)
	w.instances[p.PID()] = p
	testkit.Eventually(w, "the instance is listed", func() bool { return w.listed(p.PID()) != nil })
	return p
}

func (w *world) status() *controlpb.StatusResponse {
	require.NoError(w, w.control.WaitReady(w.ctx, ""))
	answer, _ := w.control.Status(w.ctx, new(controlpb.StatusRequest)) // a daemon that has just restarted gives none
	return answer
}

// listed returns nil for an instance that the daemon does not list.
func (w *world) listed(pid int) *controlpb.InstanceStatus {
	for _, model := range w.status().GetModels() {
		for _, instance := range model.GetInstances() {
			if int(instance.GetPid()) == pid {
				return instance
			}
		}
	}
	return nil
}

func (w *world) statistics() *controlpb.Statistics { return w.status().GetStatistics()["work"] }

// open returns a handle that has linked to every listed instance.
func (w *world) open() handle { return w.openWithLimit(testkit.Timeout) }

func (w *world) openWithLimit(waitLimit time.Duration) handle {
	model := w.openHandle(w, waitLimit)
	w.awaitLinks()
	return model
}

func (w *world) awaitLinks() {
	testkit.Eventually(w, "every handle has a link to every instance", func() bool {
		status := w.status()
		return !slices.ContainsFunc(status.GetBackends(), func(b *controlpb.BackendStatus) bool {
			linked := 0
			for _, link := range b.GetCounters().GetLinks() {
				if link.GetPeerPid() != 0 {
					linked++
				}
			}
			return len(status.GetModels()) == 0 || linked < len(status.GetModels()[0].GetInstances())
		})
	})
}

// job is a call that was submitted, or refused.
type job struct {
	pending
	refusal error
	w       *world
	id      string
	value   byte
}

// request has parameters from pairs of a key and a value.
func (w *world) request(id string, value byte, params ...any) request {
	r := request{id, w.size, value, map[string]any{"log": filepath.Join(w.dir, "log")}, testkit.Timeout}
	for pair := range slices.Chunk(params, 2) {
		r.Params[pair[0].(string)] = pair[1]
	}
	return r
}

func (w *world) send(model handle, r request) job {
	call, err := model.submit(r)
	return job{call, err, w, r.ID, r.Value}
}

func (w *world) submit(model handle, id string, value byte, params ...any) job {
	return w.send(model, w.request(id, value, params...))
}

func (w *world) gate(id string) string { return filepath.Join(w.dir, "gate-"+id) }

// occupy returns a call that has started, and waits for [job.letThrough].
func (w *world) occupy(model handle, id string, params ...any) job {
	j := w.submit(model, id, 0, append(params, "gate", w.gate(id))...)
	w.awaitStart(id)
	return j
}

func (j job) letThrough() { require.NoError(j.w, os.WriteFile(j.w.gate(j.id), nil, 0o600)) }

// started returns the ids of the calls that have started, in order.
func (w *world) started() []string {
	text, _ := os.ReadFile(filepath.Join(w.dir, "log")) // there is none before the first call
	return strings.Fields(string(text))
}

func (w *world) awaitStart(id string) {
	testkit.Eventually(w, "call "+id+" starts", func() bool { return slices.Contains(w.started(), id) })
}

// result is what the model says of a call.
type result struct{ pid, total int }

func (j job) outcome() (map[string]int, error) {
	if j.refusal != nil {
		return nil, j.refusal
	}
	return j.wait()
}

// response waits for a response that is right, and returns its parameters.
func (j job) response() map[string]int {
	j.w.Helper()
	params, err := j.outcome()
	require.NoError(j.w, err, j.id)
	return params
}

func (j job) succeeds() result {
	j.w.Helper()
	params := j.response()
	return result{params["pid"], params["total"]}
}

// fails takes a quotation mark in a fragment to stand for either kind.
func (j job) fails(code codes.Code, fragments ...string) {
	j.w.Helper()
	_, err := j.outcome()
	require.Error(j.w, err, j.id)
	assert.Equal(j.w, code, status.Code(err), err.Error())
	for _, fragment := range fragments {
		assert.Contains(j.w, strings.ReplaceAll(err.Error(), "'", `"`), strings.ReplaceAll(fragment, "'", `"`))
	}
}

// busy returns the one instance that is running a call.
func (w *world) busy() *testkit.Process {
	for pid, p := range w.instances {
		if w.listed(pid).GetCounters().GetRunning() > 0 {
			return p
		}
	}
	require.FailNow(w, "no instance is running a call")
	return nil
}
