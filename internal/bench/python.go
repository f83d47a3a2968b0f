package bench

import (
	"context"
	_ "embed"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/tensorduct/tensorduct/internal/child"
	"github.com/tensorduct/tensorduct/python"
)

//go:embed python_peer.py
var pythonPeer []byte

func isPython(transport string) bool { return strings.HasPrefix(transport, "python") }

func (s *session) pythonScript() string { return filepath.Join(s.dir, "python_peer.py") }

// preparePython puts the script in the run's directory, with the package beside it.
func (s *session) preparePython(ctx context.Context) error {
	if output, err := exec.CommandContext(ctx, s.Python, "-c", "import numpy, grpc, google.protobuf").CombinedOutput(); len(output) > 0 && err != nil {
		return fmt.Errorf("%q lacks a package; run: %s -m pip install numpy grpcio protobuf", s.Python, s.Python)
	} else if err != nil {
		return err
	}
	if err := os.CopyFS(s.dir, python.Files); err != nil {
		return err
	}
	return os.WriteFile(s.pythonScript(), pythonPeer, 0o600)
}

// openPython has a Python stub, called from this process or from a Python backend.
func (s *session) openPython(ctx context.Context, row Row, w *work) (runner, error) {
	name := s.newName()
	stub, err := child.StartProgram(s.Python, []string{s.pythonScript(), "stub", s.daemonSocket(), name})
	if err != nil {
		return runner{}, err
	} else if row.Transport == "python" {
		return s.callStub(ctx, row, w, stub, s.daemonSocket(), name)
	}
	conn, backend, err := startOnSocket(func(socket *os.File) (*child.Process, error) {
		return child.StartProgram(s.Python, []string{s.pythonScript(), "backend", s.daemonSocket(), name, row.Case, strconv.Itoa(row.Bytes)}, socket)
	})
	if err != nil {
		stub.Stop()
		return runner{}, err
	}
	// The backend times its own calls.
	run := func(t *turn) error {
		var count int64
		if err := binary.Write(conn, binary.NativeEndian, t.end-now()); err != nil {
			return err
		} else if err := binary.Read(conn, binary.NativeEndian, &count); err != nil {
			return err
		}
		t.latencies = append(t.latencies, make([]time.Duration, count)...)
		return binary.Read(conn, binary.NativeEndian, t.latencies)
	}
	return runner{pids: []int{stub.PID(), backend.PID()}, run: run, close: func() {
		stopPeer(conn, backend)()
		stub.Stop()
	}}, nil
}
