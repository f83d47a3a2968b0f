package bench

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheWorkNoticesStaleAndDamagedPayloads(t *testing.T) {
	for _, size := range []int{16, 64, 602112} {
		for _, touched := range []bool{false, true} {
			w, input, output := &work{touched: touched}, make([]byte, size), make([]byte, size)
			for range 130 {
				want := w.request(input)
				require.Error(t, check(output, want), "the last call's output")
				require.NoError(t, respond(input, output))
				require.NoError(t, check(output, want))
			}
			damaged := size - 1
			if touched {
				damaged = size / 2
			}
			input[damaged]++
			assert.Error(t, respond(input, output))
		}
	}
}

func TestTargetsAreJudgedByTheirOwnRule(t *testing.T) {
	var report strings.Builder
	require.NoError(t, Report(&report, []Row{
		{Case: "handoff", Transport: "tensorduct", Bytes: 64, P50Nanos: 1600},
		{Case: "handoff", Transport: "floor", Bytes: 64, P50Nanos: 100},
		{Case: "handoff", Transport: "grpc", Bytes: 64, P50Nanos: 48000},
		{Case: "pipelined", Transport: "tensorduct", Bytes: 64, P50Nanos: 1, CallsPerSec: 3100},
		{Case: "pipelined", Transport: "grpc", Bytes: 64, P50Nanos: 1, CallsPerSec: 100},
	}))
	assert.Regexp(t, `16.00x the time of floor +target: at most 2.5x +MISSED\n`+
		`.*30.00x faster than grpc +target: at least 40x +MISSED\n`+
		`.*31.00x the calls/s of grpc +target: at least 30x +met\n$`, report.String())
}
