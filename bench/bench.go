// Package bench times echo calls through the public APIs beside baselines.
// docs/benchmark.md gives the method.
package bench

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/tensorduct/tensorduct/internal/child"
	"github.com/tensorduct/tensorduct/internal/settings"
)

// Config chooses what to run.
type Config struct {
	Cases, Transports []string
	Sizes             []int
	Duration          time.Duration // of timed calls for each row
	Python            string        // the interpreter for the Python transports, which are left out if it is empty
	// External maps the names of more transports to their commands; see openExternal.
	External map[string][]string
	// PeerArgs are the arguments that make this program call [Peer] with any that follow.
	PeerArgs []string
	Progress io.Writer
}

// Defaults returns the full benchmark.
func Defaults() Config {
	return Config{
		Cases:      []string{"handoff", "touched", "sleeping", "pipelined", "wide", "chain", "topic", "fan", "swap", "busy", "one-core", "paced", "working"},
		Transports: []string{"tensorduct", "floor", "uds", "grpc", "local", "one-tensor", "python", "python-triton-api", "python-python", "python-asyncio"},
		Sizes:      []int{64, 4 << 10, imageBytes, 4 << 20, 64 << 20},
		Duration:   250 * time.Millisecond,
		Progress:   io.Discard,
	}
}

// Row is the result for one case, transport and size.
type Row struct {
	Case         string  `json:"case"`
	Transport    string  `json:"transport"`
	Bytes        int     `json:"bytes"`
	P50Nanos     int64   `json:"p50_ns"`
	P99Nanos     int64   `json:"p99_ns"`
	CallsPerSec  float64 `json:"calls_per_s"`
	CPUNanosCall int64   `json:"cpu_ns_per_call"`
	CopiedBytes  *uint64 `json:"copied_bytes,omitempty"` // in all its calls; only chain and fan have it
	// PercentileNanos is keyed by percentile, from "1" to "99.9".
	PercentileNanos map[string]int64 `json:"percentiles_ns"`
}

const (
	minBytes          = 16 // a first and a last word
	maxBytes          = 1 << 30
	pipelineDepth     = 64
	maxPipelinedBytes = 1 << 20 // of which 128 are held at once
	maxWideBytes      = 4 << 20 // of which 10 are
	conditionsBytes   = 64
)

// applies reports whether a case has a row for a transport and size.
func (r Row) applies() bool {
	if r.hasConditions() {
		sized := r.Bytes == conditionsBytes || r.Case == "working" && r.Bytes == imageBytes
		return sized && (r.Transport == "tensorduct" || r.Transport == "uds" || r.Case == "working" && r.Transport == "python-python")
	} else if r.Transport == "one-tensor" && r.Case != "wide" {
		return false
	}
	switch r.Case {
	case "wide":
		return r.Bytes <= maxWideBytes && (r.Transport == "tensorduct" || r.Transport == "one-tensor" || r.Transport == "floor")
	case "sleeping":
		return r.Transport == "tensorduct" || r.Transport == "uds"
	case "pipelined":
		return r.Bytes <= maxPipelinedBytes && (r.Transport == "tensorduct" || r.Transport == "floor" || r.Transport == "grpc")
	case "touched":
		return r.Transport != "python-triton-api" // an identity model touches nothing
	case "chain", "topic", "fan":
		return r.Transport == "tensorduct"
	case "swap":
		return r.Transport == "tensorduct" || r.Transport == "local"
	}
	return true
}

// canRun reports whether a row exists, and has the programs that it needs.
func (c Config) canRun(row Row) bool {
	if row.Case == "working" && c.External[row.Transport] != nil {
		// An external program need not know this case, so it gets the case only when no other is asked for.
		return len(c.Cases) == 1 && row.Bytes == conditionsBytes
	}
	if row.Case == "topic" && c.External[row.Transport] != nil {
		return len(c.Cases) == 1 // likewise
	}
	return row.applies() && (c.Python != "" || !isPython(row.Transport))
}

// plan returns the rows to measure, grouped by case.
func (c Config) plan() (groups [][]Row, err error) {
	all := Defaults()
	for _, name := range slices.Sorted(maps.Keys(c.External)) {
		if slices.Contains(all.Transports, name) || len(c.External[name]) == 0 {
			return nil, fmt.Errorf("the external transport %q needs a name of its own, and a command", name)
		}
		all.Transports = append(all.Transports, name)
	}
	if err := checkNames("case", c.Cases, all.Cases); err != nil {
		return nil, err
	} else if err := checkNames("transport", c.Transports, all.Transports); err != nil {
		return nil, err
	} else if c.Duration <= 0 {
		return nil, fmt.Errorf("the duration is %s; it must be positive", c.Duration)
	}
	sizes := slices.Compact(slices.Sorted(slices.Values(c.Sizes)))
	for _, name := range all.Cases {
		var rows []Row
		for _, size := range sizes {
			if size < minBytes || size > maxBytes || size%8 != 0 {
				return nil, fmt.Errorf("size %d is not a multiple of 8 from %d bytes to %s", size, minBytes, settings.FormatSize(maxBytes))
			}
			for _, transport := range all.Transports {
				row := Row{Case: name, Transport: transport, Bytes: size}
				if slices.Contains(c.Cases, name) && slices.Contains(c.Transports, transport) && c.canRun(row) {
					rows = append(rows, row)
				}
			}
		}
		if len(rows) > 0 {
			groups = append(groups, rows)
		}
	}
	if len(groups) == 0 {
		return nil, fmt.Errorf("nothing to run: the Python transports need --python, sleeping has tensorduct and uds, swap has tensorduct and local, "+
			"chain, topic and fan have tensorduct, wide has tensorduct, one-tensor and floor up to %s, busy, one-core, paced and working have tensorduct and uds at %s, "+
			"working also has python-python, and runs at %d bytes too, "+
			"and pipelined has tensorduct, floor and grpc up to %s",
			settings.FormatSize(maxWideBytes), settings.FormatSize(conditionsBytes), imageBytes, settings.FormatSize(maxPipelinedBytes))
	}
	return groups, nil
}

func checkNames(what string, names, known []string) error {
	for _, name := range names {
		if !slices.Contains(known, name) {
			return fmt.Errorf("unknown %s %q; choose from %q", what, name, known)
		}
	}
	return nil
}

// session is one run: a daemon of its own, and a directory for sockets.
type session struct {
	Config
	dir   string
	names int
}

func (s *session) daemonSocket() string { return filepath.Join(s.dir, "daemon") }

// newName returns a name for a model or a socket.
func (s *session) newName() string {
	s.names++
	return fmt.Sprint("echo", os.Getpid(), "-", s.names)
}

func (s *session) startPeer(args []string, files ...*os.File) (*child.Process, error) {
	return child.Start(slices.Concat(s.PeerArgs, args), files...)
}

// Run measures the chosen rows.
func Run(ctx context.Context, config Config) ([]Row, error) {
	groups, err := config.plan()
	if err != nil {
		return nil, err
	}
	s := &session{Config: config}
	if s.dir, err = os.MkdirTemp("/tmp", "tensorduct-bench-"); err != nil { // $TMPDIR may be too long for a socket
		return nil, err
	}
	defer os.RemoveAll(s.dir) //nolint:errcheck // it holds nothing of the user's
	if s.Python != "" {
		if err := s.preparePython(ctx); err != nil {
			return nil, err
		}
	}
	daemon, err := s.startPeer([]string{"daemon", s.daemonSocket()})
	if err != nil {
		return nil, err
	}
	defer daemon.Stop()
	for i, rows := range groups {
		fmt.Fprintf(config.Progress, "[%d/%d] %-9s ", i+1, len(groups), rows[0].Case)
		measure := s.measure
		if rows[0].hasConditions() {
			measure = s.measureApart
		}
		err := measure(ctx, rows)
		if fmt.Fprintln(config.Progress); err != nil {
			return nil, err
		}
	}
	return slices.Concat(groups...), nil
}
