package supervisor

import (
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/internal/logging"
	"github.com/tensorduct/tensorduct/internal/testkit"
)

func TestOutputIsPassedOnInLabelledLines(t *testing.T) {
	var printed strings.Builder
	o := &output{label: "m_0", to: &printed}
	fmt.Fprint(o, "one\r\nt")
	fmt.Fprint(o, "wo\t\x1b[2J\nthr")
	require.Equal(t, "[m_0] one\n[m_0] two\t\\x1b[2J\n", printed.String())
	o.flush()
	require.Equal(t, "one\ntwo\t\\x1b[2J\nthr", o.tail())
}

func TestOutputKeepsLittle(t *testing.T) {
	o := &output{to: io.Discard}
	fmt.Fprint(o, strings.Repeat("x", maxLineBytes+1))
	require.Empty(t, o.partial, "a line with no end")
	fmt.Fprint(o, strings.Repeat("line\n", tailLines))
	require.Equal(t, strings.Repeat("line\n", tailLines), o.tail()+"\n")
}

func useLogFormat(t *testing.T, format logging.Format) {
	before := logging.Current()
	require.NoError(t, logging.Change(func(s *logging.Settings) error { s.Format = format; return nil }))
	t.Cleanup(func() { _ = logging.Change(func(s *logging.Settings) error { *s = before; return nil }) })
}

func untimed(log string) string {
	return regexp.MustCompile(`(?m)^\d{4}/\d\d/\d\d \d\d:\d\d:\d\d `).ReplaceAllString(log, "")
}

func TestRecordsAndTracebacksStayWholeHoweverTheOutputIsSplit(t *testing.T) {
	useLogFormat(t, logging.Default)
	const text = "no end\x1e{\"level\": \"WARN\", \"text\": \"a\\nb\"}\n\x1e{\"level\": \"DEBUG\", \"text\": \"hidden\"}\n" +
		tracebackStart + "\n  File\n    code\nKeyError: 1\n\x1e{broken\n"
	for size := 1; size <= len(text); size++ {
		var printed strings.Builder
		o := &output{label: "m", to: &printed}
		for piece := range slices.Chunk([]byte(text), size) {
			_, _ = o.Write(piece)
		}
		require.Equal(t, "INFO [m] no end\nWARN [m] a\n\tb\nERROR [m] "+tracebackStart+"\n\t  File\n\t    code\n\tKeyError: 1\nINFO [m] \\x1e{broken\n",
			untimed(printed.String()))
	}
}

func TestChainedExceptionsAndGroupsAreOneRecordEach(t *testing.T) {
	useLogFormat(t, logging.Default)
	const (
		one   = tracebackStart + "\n  File\nKeyError: 1"
		group = groupStart + "\n  |   File\n  | ExceptionGroup: g\n    +---"
		chain = one + "\n\n" + contextLink + "\n\n" + group + "\n\n" + causeLink + "\n\n" + one
	)
	var printed strings.Builder
	o := &output{label: "m", to: &printed}
	fmt.Fprint(o, chain+"\n"+group+"\nafter\n"+one+"\n")
	record := func(text string) string { return "ERROR [m] " + strings.ReplaceAll(text, "\n", "\n\t") + "\n" }
	testkit.Eventually(t, "the last is logged, though nothing follows", func() bool { return strings.HasSuffix(o.tail(), one) })
	require.Equal(t, record(chain)+record(group)+"INFO [m] after\n"+record(one), untimed(printed.String()))
}
