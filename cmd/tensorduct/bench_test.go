package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/internal/testkit"
)

func benchCommand(t *testing.T, args ...string) *exec.Cmd {
	return exec.Command(testkit.Build(t, "cmd/tensorduct", "")[0], append([]string{"bench", "--duration", "1ms"}, args...)...)
}

// The rows must be there and make sense. How fast they are is no test's business.
func TestBenchPrintsARowForEveryCaseAndTransport(t *testing.T) {
	output, err := benchCommand(t, "--json", "--size", "4KiB").Output()
	require.NoError(t, err)
	var rows []map[string]any
	require.NoError(t, json.Unmarshal(output, &rows))
	var got []string
	for _, row := range rows {
		got = append(got, fmt.Sprint(row["case"], " ", row["transport"]))
		assert.Equal(t, map[bool]any{true: 0.0}[row["case"] == "chain" || row["case"] == "fan"], row["copied_bytes"])
		assert.EqualValues(t, 4096, row["bytes"])
		assert.GreaterOrEqual(t, row["p99_ns"], row["p50_ns"])
		for _, key := range []string{"p50_ns", "calls_per_s", "cpu_ns_per_call"} {
			assert.Positive(t, row[key], key)
		}
	}
	assert.Equal(t, []string{
		"handoff tensorduct", "handoff floor", "handoff uds", "handoff grpc", "handoff local",
		"touched tensorduct", "touched floor", "touched uds", "touched grpc", "touched local",
		"sleeping tensorduct", "sleeping uds", "pipelined tensorduct", "pipelined floor", "pipelined grpc",
		"wide tensorduct", "wide floor", "wide one-tensor", "chain tensorduct", "topic tensorduct", "fan tensorduct",
		"swap tensorduct", "swap local",
	}, got)
}

func TestBenchJudgesTheTargetsThatItsRowsCover(t *testing.T) {
	output, err := benchCommand(t, "--case", "handoff", "--transport", "tensorduct,floor", "--size", "64").CombinedOutput()
	require.NoError(t, err)
	assert.Contains(t, string(output), "[1/1] handoff")
	assert.Regexp(t, `handoff 64 B +[\d.]+x the time of floor +target: at most 2.5x +(met|MISSED)\n$`, string(output))
}

func TestBenchJudgesCallsUnderConditions(t *testing.T) {
	output, err := benchCommand(t, "--case", "wide,busy,one-core,paced,working", "--size", "64,602112").Output()
	require.NoError(t, err)
	for _, line := range []string{
		`wide 64 B +[\d.]+x the time of floor`, `busy 64 B +[\d.]+x the p99 of uds`,
		`one-core 64 B +[\d.]+x the CPU/call of uds`, `paced 64 B +[\d.]+x faster than uds`,
		`working 64 B +[\d.]+x faster than uds`, `working 588 KiB +[\d.]+x faster than uds at 64 B`,
	} {
		assert.Regexp(t, line, string(output))
	}
}

func TestBenchTakesAnExternalTransportsOwnTimes(t *testing.T) {
	// Its process id, and then every turn is one call of 1,234 ns.
	const script = `import os, struct
os.write(3, struct.pack("q", os.getpid()))
while os.read(3, 8): os.write(3, struct.pack("qq", 1, 1234))`
	external, err := json.Marshal(map[string][]string{"fixed": {cmp.Or(os.Getenv("TENSORDUCT_TEST_PYTHON"), "python3"), "-c", script}})
	require.NoError(t, err)
	output, err := benchCommand(t, "--external", string(external), "--case", "handoff", "--transport", "local,fixed", "--size", "64").Output()
	require.NoError(t, err)
	assert.Regexp(t, `handoff +64 B +fixed +1.23 µs`, string(output))
}

func TestBenchRefusesWhatItCannotRun(t *testing.T) {
	for want, args := range map[string][]string{
		`unknown case "fast"`:      {"--case", "fast"},
		`unknown transport "tcp"`:  {"--transport", "tcp"},
		`"big" is not`:             {"--size", "big"},
		"size 100 is not":          {"--size", "100"},
		"must be positive":         {"--duration", "0s"},
		"a name of its own":        {"--external", `{"uds": ["true"]}`},
		"did not start its server": {"--external", `{"mute": ["true"]}`, "--transport", "mute"},
		"nothing to run":           {"--case", "swap", "--transport", "grpc"},
	} {
		output, err := benchCommand(t, args...).CombinedOutput()
		assert.Error(t, err)
		assert.Contains(t, string(output), want)
	}
}
