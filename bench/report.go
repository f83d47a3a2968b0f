package bench

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/tensorduct/tensorduct/internal/settings"
)

// figure is what a target compares.
type figure int

const (
	median figure = iota
	tail
	cpuPerCall
	callRate
	callsPerRoundTrip // in the time of the baseline's median
)

// target compares a row with a baseline of the same case.
type target struct {
	name          string
	transport     string // tensorduct if empty
	bytes         int
	baseline      string
	baselineBytes int
	figure        figure
	atMost        float64 // times the baseline's figure, or else
	atLeast       float64 // times better
}

var targets = []target{
	{name: "handoff", bytes: 64, baseline: "floor", baselineBytes: 64, atMost: 2.5},
	{name: "handoff", bytes: 64, baseline: "grpc", baselineBytes: 64, atLeast: 40},
	{name: "handoff", bytes: 64 << 20, baseline: "tensorduct", baselineBytes: 4 << 10, atMost: 1.5},
	{name: "touched", bytes: 602112, baseline: "floor", baselineBytes: 602112, atMost: 1.1},
	{name: "touched", bytes: 4 << 20, baseline: "floor", baselineBytes: 4 << 20, atMost: 1.1},
	{name: "touched", bytes: 64 << 20, baseline: "floor", baselineBytes: 64 << 20, atMost: 1.1},
	{name: "sleeping", bytes: 64, baseline: "uds", baselineBytes: 64, atMost: 1.5},
	{name: "pipelined", bytes: 64, baseline: "grpc", baselineBytes: 64, figure: callRate, atLeast: 30},
	{name: "pipelined", bytes: 64, baseline: "floor", baselineBytes: 64, figure: callsPerRoundTrip, atLeast: 1},
	{name: "wide", bytes: 64, baseline: "floor", baselineBytes: 64, atMost: 6},
	{name: "chain", bytes: 64 << 20, baseline: "tensorduct", baselineBytes: 4 << 10, atMost: 2},
	{name: "swap", bytes: 4 << 20, baseline: "local", baselineBytes: 4 << 20, atMost: 1.25},
	{name: "busy", bytes: 64, baseline: "uds", baselineBytes: 64, figure: tail, atMost: 1},
	{name: "busy", bytes: 64, baseline: "uds", baselineBytes: 64, figure: cpuPerCall, atMost: 1.5},
	{name: "one-core", bytes: 64, baseline: "uds", baselineBytes: 64, figure: tail, atMost: 1},
	{name: "one-core", bytes: 64, baseline: "uds", baselineBytes: 64, figure: cpuPerCall, atMost: 1.5},
	{name: "paced", bytes: 64, baseline: "uds", baselineBytes: 64, atLeast: 1.2},
	{name: "paced", bytes: 64, baseline: "uds", baselineBytes: 64, figure: cpuPerCall, atMost: 1.25},
	{name: "working", bytes: 64, baseline: "uds", baselineBytes: 64, atLeast: 1.7},
	{name: "working", bytes: 64, baseline: "uds", baselineBytes: 64, figure: cpuPerCall, atMost: 1.5},
	{name: "working", bytes: imageBytes, baseline: "uds", baselineBytes: 64, atLeast: 3},
	{name: "working", bytes: imageBytes, baseline: "uds", baselineBytes: imageBytes, figure: cpuPerCall, atMost: 1.5},
	{name: "handoff", transport: "python", bytes: 64, baseline: "grpc", baselineBytes: 64, atLeast: 10},
	{name: "handoff", transport: "python", bytes: 64 << 20, baseline: "python", baselineBytes: 4 << 10, atMost: 2},
	{name: "handoff", transport: "python-triton-api", bytes: 64, baseline: "grpc", baselineBytes: 64, atLeast: 5},
	{name: "handoff", transport: "python-triton-api", bytes: 64 << 20, baseline: "python-triton-api", baselineBytes: 4 << 10, atMost: 2},
	{name: "handoff", transport: "python-python", bytes: 64 << 20, baseline: "python-python", baselineBytes: 4 << 10, atMost: 2},
}

// Report prints rows as a table, then each target that they cover.
func Report(w io.Writer, rows []Row) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "case\tsize\ttransport\tp50\tp99\tcalls/s\tCPU/call\t")
	for _, r := range rows {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%.0f\t%s\t\n", r.Case, settings.FormatSize(r.Bytes), r.Transport,
			formatNanos(r.P50Nanos), formatNanos(r.P99Nanos), r.CallsPerSec, formatNanos(r.CPUNanosCall))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	table = tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table)
	for _, t := range targets {
		if line, ok := t.judge(rows); ok {
			fmt.Fprintln(table, line)
		}
	}
	return table.Flush()
}

func (t target) judge(rows []Row) (line string, covered bool) {
	find := func(transport string, bytes int) int {
		return slices.IndexFunc(rows, func(r Row) bool { return r.Case == t.name && r.Transport == transport && r.Bytes == bytes })
	}
	i, j := find(cmp.Or(t.transport, "tensorduct"), t.bytes), find(t.baseline, t.baselineBytes)
	title := strings.TrimSpace(fmt.Sprint(t.name, " ", settings.FormatSize(t.bytes), " ", t.transport))
	verdicts := map[bool]string{true: "met", false: "MISSED"}
	if i < 0 || j < 0 {
		return "", false
	}
	ratio, what := t.compare(rows[i], rows[j])
	baseline := t.baseline
	if t.baseline == cmp.Or(t.transport, "tensorduct") {
		baseline = "its own " + settings.FormatSize(t.baselineBytes)
	} else if t.bytes != t.baselineBytes {
		baseline += " at " + settings.FormatSize(t.baselineBytes)
	}
	goal, met := fmt.Sprintf("at most %gx", t.atMost), ratio <= t.atMost
	if t.atLeast > 0 {
		goal, met = fmt.Sprintf("at least %gx", t.atLeast), ratio >= t.atLeast
	}
	if copied := rows[i].CopiedBytes; copied != nil {
		baseline, goal, met = baseline+", "+settings.FormatSize(*copied)+" copied", goal+", none copied", met && *copied == 0
	}
	return fmt.Sprintf("%s\t%.2fx %s %s\ttarget: %s\t%s", title, ratio, what, baseline, goal, verdicts[met]), true
}

// compare returns the target's ratio, and the words that follow it.
func (t target) compare(ours, theirs Row) (ratio float64, what string) {
	switch {
	case t.figure == tail:
		return float64(ours.P99Nanos) / float64(theirs.P99Nanos), "the p99 of"
	case t.figure == cpuPerCall:
		return float64(ours.CPUNanosCall) / float64(theirs.CPUNanosCall), "the CPU/call of"
	case t.figure == callRate:
		return ours.CallsPerSec / theirs.CallsPerSec, "the calls/s of"
	case t.figure == callsPerRoundTrip:
		return ours.CallsPerSec * float64(theirs.P50Nanos) / 1e9, "one call for each round trip of"
	case t.atLeast > 0:
		return float64(theirs.P50Nanos) / float64(ours.P50Nanos), "faster than"
	}
	return float64(ours.P50Nanos) / float64(theirs.P50Nanos), "the time of"
}

func formatNanos(nanos int64) string {
	switch {
	case nanos < 1e3:
		return fmt.Sprintf("%d ns", nanos)
	case nanos < 1e6:
		return fmt.Sprintf("%.2f µs", float64(nanos)/1e3)
	}
	return fmt.Sprintf("%.2f ms", float64(nanos)/1e6)
}
