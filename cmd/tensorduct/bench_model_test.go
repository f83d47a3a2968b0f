package main

import (
	"encoding/json"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBenchMeasuresAModelBesideAKServeServer(t *testing.T) {
	s := newShell(t)
	daemon := s.startDaemon()
	s.startScale()
	address := regexp.MustCompile(`door=grpc address=(\S+)`).FindStringSubmatch(daemon.Output())[1]
	args := []string{"bench", "--model", "scale", "--shape", "x=1000", "-o", "y", "--concurrency", "1,4", "--duration", "20ms", "--kserve", address}
	var report loadReport
	require.NoError(t, json.Unmarshal([]byte(s.ok(append(args, "--json")...)), &report))
	assert.Equal(t, map[string]string{"y": "identical"}, report.Outputs)
	require.Len(t, report.Rows, 4)
	for i, row := range report.Rows {
		assert.Equal(t, []any{[]string{"direct", "kserve"}[i%2], 1 + i/2*3}, []any{row.Server, row.Concurrency})
		assert.Positive(t, row.CallsPerSec)
		assert.Positive(t, *row.ModelNanos)
	}
	assert.EqualValues(t, 4000, *report.Rows[0].CopiedBytes)
	assert.Regexp(t, `(?s)direct +4 .* 3.9 KiB\n.*output y: identical\n$`, s.ok(args...))

	s.fails(`input "x" has no fixed shape`, "bench", "--model", "scale")
	s.fails(`no output "z"`, "bench", "--model", "scale", "--shape", "x=1", "-o", "z")
	s.fails(`--shape "z=1" is not NAME=DIMENSIONS for one of the model's inputs, ["x"`, "bench", "--model", "scale", "--shape", "z=1")
	s.fails("is a URL", "bench", "--model", "scale", "--shape", "x=1", "--kserve", "http://"+address)
	s.fails("--concurrency needs --model", "bench", "--concurrency", "2")
	s.fails("--case does not go with --model", "bench", "--model", "scale", "--case", "swap")
}
