package main

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/testkit"
	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

func TestStatusOfAnIdleDaemon(t *testing.T) {
	s := newShell(t)
	pid := s.startDaemon().PID()
	assert.Equal(t, fmt.Sprintf("daemon, pid %d\n\nno model is running\n", pid), s.ok("status"))
	assert.JSONEq(t, fmt.Sprintf(`{"daemon_pid": %d, "models": [], "backends": [], "topics": []}`, pid), s.ok("status", "--json"))
}

func TestStatusShowsWhatAModelDeclares(t *testing.T) {
	s := newShell(t)
	s.startDaemon()
	s.serveModel(stub.Model{
		Name: "talk", Decoupled: true,
		Outputs: []tensor.Spec{{Name: "word", DataType: tensor.Bytes, AnyShape: true, Optional: true}},
	}, func(stub.Call) error { return nil })
	assert.Contains(t, s.ok("status"), "model talk (decoupled)\n  output  word  BYTES  any shape (optional)\n")
	var report struct{ Models json.RawMessage }
	require.NoError(t, json.Unmarshal([]byte(s.ok("status", "--json")), &report))
	assert.JSONEq(t, fmt.Sprintf(`[{
		"name": "talk", "decoupled": true, "inputs": [],
		"outputs": [{"name": "word", "datatype": "BYTES", "shape": [], "any_shape": true, "optional": true}],
		"instances": [{"pid": %d, "calls": 0, "failed_calls": 0, "in_flight": 0, "copied_bytes": 0,
			"memory_bytes": 0, "busy_ns": 0, "queued": 0, "links": []}],
		"calls_per_s": 0, "bytes_per_s": 0, "p50_ns": 0, "p90_ns": 0, "p99_ns": 0, "oldest_tensor": null,
		"queued": 0, "copied_bytes": 0, "memory_bytes": 0
	}]`, os.Getpid()), string(report.Models))
}

func TestStatusCountsCallsLinksAndMemory(t *testing.T) {
	s := newShell(t)
	s.startDaemon()
	stubPID := s.startScale().PID()
	model, err := backend.Open(t.Context(), "scale", backend.WithSocket(s.socket))
	require.NoError(t, err)
	defer model.Close()
	const elements = 1 << 18
	request := model.NewRequest()
	require.NoError(t, request.Copy(t.Context(), tensor.FromSlice("x", make([]float32, elements), elements)))
	response, err := request.Call(t.Context())
	require.NoError(t, err)
	defer response.Release() // until then the stub has lent y

	var text string
	var report statusReport
	testkit.Eventually(t, "the counters have settled", func() bool {
		text, report = s.ok("status", "--json"), statusReport{}
		require.NoError(t, json.Unmarshal([]byte(text), &report))
		instance := report.Models[0].Instances[0]
		return instance.Calls == 1 && instance.InFlight == 0 && instance.Links[0].InFlight == 0 && instance.Links[0].BorrowedBytes == 0 &&
			report.Models[0].Oldest != nil
	})
	instance := report.Models[0].Instances[0]
	assert.EqualValues(t, stubPID, instance.PID)
	assert.GreaterOrEqual(t, instance.MemoryBytes, uint64(4*elements))
	link := instance.Links[0]
	assert.Equal(t, []linkReport{{link.ID, int32(os.Getpid()), 1, 0, 4 * elements, 0, report.Models[0].linkFigures}}, instance.Links)
	assert.EqualValues(t, os.Getpid(), link.Oldest.PID)
	assert.Positive(t, link.P50Nanos)
	assert.Regexp(t, fmt.Sprintf(`\nscale +0 +0 +\S+s +\S+s +0 +1M +\S+M +\S+s pid %d\n %[1]d>%d `, os.Getpid(), stubPID), s.ok("top", "-n", "1"))
	require.Len(t, report.Backends, 1)
	assert.EqualValues(t, os.Getpid(), report.Backends[0].PID)
	assert.EqualValues(t, 4*elements, report.Backends[0].CopiedBytes)
	assert.Regexp(t, `"backends":\[\{"model":"scale","pid":\d+,"calls":1,"failed_calls":0,"in_flight":0,"copied_bytes":\d+,"memory_bytes":\d+,`+
		`"links":\[\{"id":"`+link.ID+`","peer_pid":\d+,"calls":1,"in_flight":0,"lent_bytes":\d+,"borrowed_bytes":1048576,`,
		regexp.MustCompile(`\s`).ReplaceAllString(text, ""))

	assert.Regexp(t, fmt.Sprintf(`
model scale
  input   x    FP32  \[-1\]
  output  y    FP32  \[-1\]
  output  sum  FP32  \[\]
  instance, pid %[1]d: 1 call, 0 failed, 0 in flight, .*iB held
    link to pid %[2]d: 1 call, 0 in flight, 1 MiB lent, 0 B borrowed

backend of scale, pid %[2]d: 1 call, 0 failed, 0 in flight, .*B held
  link to pid %[1]d: 1 call, 0 in flight, .* lent, 1 MiB borrowed
$`, stubPID, os.Getpid()), s.ok("status"))
}

func TestReadySaysWhatIsMissing(t *testing.T) {
	s := newShell(t)
	s.fails(`start one with "tensorduct serve"`, "status", "--ready")
	s.fails("gave up after 50ms: no daemon is running", "status", "--ready", "--wait", "50ms")
	s.startDaemon()
	assert.Equal(t, "ready\n", s.ok("status", "--ready"))
	s.fails(`model "scale" is not running, nor is any other`, "status", "--ready", "scale")
	s.startScale()
	assert.Equal(t, "ready\n", s.ok("status", "--ready", "scale", "--wait", "1ns"))
	s.fails(`gave up after 50ms: model "scal" is not running; the running models are ["scale"]`, "status", "--ready", "scal", "--wait", "50ms")

	s.fails("the name is empty", "status", "--ready", "")
	s.fails("goes with --ready", "status", "scale")
	s.fails("has no --json", "status", "--ready", "--json")
}

func TestReadyWaitsForTheDaemonAndTheModel(t *testing.T) {
	s := newShell(t)
	testkit.Build(t, "examples/stub", "")
	probe := s.start("status", "--ready", "scale", "--wait", "1m")
	s.startDaemon()
	s.startScale()
	assert.Zero(t, probe.Wait(t))
	assert.Equal(t, "ready\n", probe.Output())
}

func TestNothingHangsOnAStoppedDaemon(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	suspend(t, s.startDaemon())
	for _, process := range []*testkit.Process{
		s.start("status"), s.start("status", "--ready"), s.start("status", "--ready", "m", "--wait", "50ms"), s.start("infer", "m"),
	} {
		assert.Equal(t, 1, process.Wait(t))
		assert.Contains(t, process.Output(), "did not answer within 3s")
	}
}
