package bench

import (
	"context"
	"embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/tensorduct/tensorduct/internal/child"
	"github.com/tensorduct/tensorduct/python"
)

//go:embed python_peer.py python_work.py
var pythonPeer embed.FS

func isPython(transport string) bool {
	return strings.HasPrefix(transport, "python") && slices.Contains(Defaults().Transports, transport)
}

func (s *session) pythonScript() string { return filepath.Join(s.dir, "python_peer.py") }

// preparePython puts the scripts in the run's directory, with the package beside them.
func (s *session) preparePython(ctx context.Context) error {
	if output, err := exec.CommandContext(ctx, s.Python, "-c", "import numpy").CombinedOutput(); len(output) > 0 && err != nil {
		return fmt.Errorf("%q lacks a package; run: %s -m pip install numpy", s.Python, s.Python)
	} else if err != nil {
		return err
	}
	if err := os.CopyFS(s.dir, python.Files); err != nil {
		return err
	}
	return os.CopyFS(s.dir, pythonPeer)
}

// openPython has a Python stub, called from this process or from a Python backend.
func (s *session) openPython(ctx context.Context, row Row, w *work) (runner, error) {
	name := s.newName()
	stub, err := child.StartProgram(s.Python, []string{s.pythonScript(), "stub", s.daemonSocket(), name, row.Case})
	if err != nil {
		return runner{}, err
	} else if row.Transport == "python" {
		return s.callStub(ctx, row, w, stub, s.daemonSocket(), name)
	}
	role := "backend"
	if row.Transport == "python-asyncio" {
		role = "asyncio"
	}
	conn, backend, err := startOnSocket(func(socket *os.File) (*child.Process, error) {
		return child.StartProgram(s.Python, []string{s.pythonScript(), role, s.daemonSocket(), name, row.Case, strconv.Itoa(row.Bytes)}, socket)
	})
	if err != nil {
		stub.Stop()
		return runner{}, err
	}
	return runner{pids: []int{stub.PID(), backend.PID()}, run: timedByPeer(conn), close: func() {
		stopPeer(conn, backend)()
		stub.Stop()
	}}, nil
}
