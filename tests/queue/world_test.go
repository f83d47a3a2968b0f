package queue

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/control"
	"github.com/tensorduct/tensorduct/internal/testkit"
	controlpb "github.com/tensorduct/tensorduct/proto"
	"github.com/tensorduct/tensorduct/tensor"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const large = 100_000 // is lent

// stubs starts an instance of the model "work", in each language. peer/main.go describes the model and its modes.
var stubs = map[string]func(w *world, mode string) *testkit.Process{
	"go": (*world).startGo,
}

// world is a daemon, and the instances of one model.
type world struct {
	*testing.T
	ctx         context.Context
	socket, dir string
	control     *control.Client
	daemon      *testkit.Process
	startStub   func(w *world, mode string) *testkit.Process
	mode        string
	instances   map[int]*testkit.Process // by pid
}

// eachStub runs a test with some instances in a mode, for each language.
func eachStub(t *testing.T, mode string, instances int, test func(w *world)) {
	for language, start := range stubs {
		t.Run(language, func(t *testing.T) {
			w := &world{T: t, socket: testkit.Socket(t), dir: t.TempDir(), startStub: start, mode: mode, instances: map[int]*testkit.Process{}}
			w.daemon = w.startGo("daemon")
			var err error
			w.control, err = control.NewClient(w.socket)
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, w.control.Close()) })
			w.ctx = t.Context()
			for range instances {
				w.addInstance()
			}
			ctx, cancel := context.WithTimeout(t.Context(), testkit.Timeout)
			defer cancel()
			w.ctx = ctx
			test(w)
		})
	}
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
func (w *world) open(opts ...backend.Option) *backend.Model {
	model, err := backend.Open(w.ctx, "work", append(opts, backend.WithSocket(w.socket))...)
	require.NoError(w, err)
	w.Cleanup(model.Close)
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

// job is a submitted call.
type job struct {
	backend.Call
	w     *world
	id    string
	value byte
}

// request has parameters from pairs of a key and a value. The model logs the id when the call starts.
func (w *world) request(model *backend.Model, id string, value byte, params ...any) backend.Request {
	request := model.NewRequest()
	require.NoError(w, request.Copy(w.ctx, tensor.FromSlice("x", bytes.Repeat([]byte{value}, large), large)))
	require.NoError(w, request.SetID(id))
	params = append(params, "log", filepath.Join(w.dir, "log"))
	for pair := range slices.Chunk(params, 2) {
		require.NoError(w, request.SetParam(pair[0].(string), pair[1]))
	}
	return request
}

func (w *world) submit(model *backend.Model, id string, value byte, params ...any) job {
	call, err := w.request(model, id, value, params...).Submit(w.ctx)
	require.NoError(w, err)
	return job{call, w, id, value}
}

func (w *world) gate(id string) string { return filepath.Join(w.dir, "gate-"+id) }

// occupy returns a call that has started, and waits for [job.letThrough].
func (w *world) occupy(model *backend.Model, id string, params ...any) job {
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

// succeeds waits for the response, and checks its output.
func (j job) succeeds() result {
	j.w.Helper()
	response, err := j.Wait()
	require.NoError(j.w, err, j.id)
	defer response.Release()
	y, err := backend.Output[byte](response, "y")
	require.NoError(j.w, err)
	require.Equal(j.w, large, bytes.Count(y, []byte{j.value + 1}), j.id)
	params := response.Params()
	total, _ := params["total"].(int64)
	return result{int(params["pid"].(int64)), int(total)}
}

func (j job) fails(code codes.Code, fragments ...string) {
	j.w.Helper()
	_, err := j.Wait()
	j.w.fails(err, code, fragments...)
}

func (w *world) fails(err error, code codes.Code, fragments ...string) {
	w.Helper()
	require.Error(w, err)
	assert.Equal(w, code, status.Code(err), err.Error())
	for _, fragment := range fragments {
		assert.ErrorContains(w, err, fragment)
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
