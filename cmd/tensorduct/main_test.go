package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tensorduct/tensorduct/control"
	"github.com/tensorduct/tensorduct/internal/testkit"
	"github.com/tensorduct/tensorduct/stub"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// shell runs the real command with a socket and a directory of its own.
type shell struct {
	t           *testing.T
	socket, dir string
	binary      []string
}

func newShell(t *testing.T) *shell {
	return &shell{t, testkit.Socket(t), filepath.Dir(testkit.Socket(t)), testkit.Build(t, "cmd/tensorduct", "")}
}

func (s *shell) command(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(s.t.Context(), testkit.Timeout)
	s.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, s.binary[0], args...)
	cmd.Dir = s.dir
	cmd.Env = append(cmd.Environ(), "TENSORDUCT_SOCKET="+s.socket, "TMPDIR="+s.dir, "GORACE=atexit_sleep_ms=0")
	return cmd
}

func (s *shell) run(args ...string) (stdout, stderr string, code int) {
	s.t.Helper()
	var out, errOut strings.Builder
	cmd := s.command(args...)
	cmd.Stdout, cmd.Stderr = &out, &errOut
	err := cmd.Run()
	require.NotNil(s.t, cmd.ProcessState, err)
	return out.String(), errOut.String(), cmd.ProcessState.ExitCode()
}

// ok returns the output of a command that must succeed quietly.
func (s *shell) ok(args ...string) string {
	s.t.Helper()
	stdout, stderr, code := s.run(args...)
	require.Empty(s.t, stderr)
	require.Zero(s.t, code)
	return stdout
}

// fails runs a command that must end with one line of error that holds want.
func (s *shell) fails(want string, args ...string) {
	s.t.Helper()
	_, stderr, code := s.run(args...)
	assert.Equal(s.t, 1, code, args)
	assert.Regexp(s.t, `^tensorduct: .*\n$`, stderr)
	assert.Contains(s.t, stderr, want)
}

func (s *shell) start(args ...string) *testkit.Process {
	return testkit.Start(s.t, s.socket, s.binary, args...)
}

func (s *shell) startDaemon() *testkit.Process {
	daemon := s.start(serve...)
	s.awaitReady("")
	return daemon
}

func (s *shell) awaitReady(model string) {
	ctx, cancel := context.WithTimeout(s.t.Context(), testkit.Timeout)
	defer cancel()
	client, err := control.NewClient(s.socket)
	require.NoError(s.t, err)
	require.NoError(s.t, errors.Join(client.WaitReady(ctx, model), client.Close()))
}

// serveModel runs a stub in the test's process.
func (s *shell) serveModel(model stub.Model, handler stub.Handler) {
	served := make(chan error)
	go func() { served <- stub.Serve(s.t.Context(), model, handler, stub.WithSocket(s.socket)) }()
	s.t.Cleanup(func() { assert.NoError(s.t, <-served) })
	s.awaitReady(model.Name)
}

// startScale runs the example stub in a process of its own.
func (s *shell) startScale() *testkit.Process {
	process := testkit.Start(s.t, s.socket, testkit.Build(s.t, "examples/stub", ""))
	s.awaitReady("scale")
	return process
}

func (s *shell) path(name string) string { return filepath.Join(s.dir, name) }

// files lists the directory, hidden files included.
func (s *shell) files() (names []string) {
	entries, err := os.ReadDir(s.dir)
	require.NoError(s.t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// suspend returns once SIGSTOP has taken effect.
func suspend(t *testing.T, process *testkit.Process) {
	process.Signal(syscall.SIGSTOP)
	testkit.Eventually(t, "the process has stopped", func() bool {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", process.PID()))
		return strings.Contains(string(stat), ") T ")
	})
}

func TestAWrongCommandLineGetsOneLine(t *testing.T) {
	s := newShell(t)
	s.fails(`unknown command "serv" for "tensorduct" Did you mean this? serve`, "serv")
	s.fails(`unknown flag: --port (see "tensorduct serve --help")`, "serve", "--port", "1")
	s.fails(`unexpected argument "now"`, "serve", "now")
	s.fails("expected a duration such as", "status", "--wait", "5")
	s.fails("expected a duration such as", "status", "--wait", "-5s")
}

func TestHelpListsThePublicCommands(t *testing.T) {
	help := newShell(t).ok("--help")
	for _, name := range []string{"serve", "infer", "status", "demo", "bench"} {
		assert.Contains(t, help, "\n  "+name+" ")
	}
	assert.NotContains(t, help, demoStubCommand)
	assert.NotContains(t, help, benchPeerCommand)
}

func TestErrorLineIsPlainAndSafeToPrint(t *testing.T) {
	err := errors.Join(fmt.Errorf("café: %w", status.Error(codes.Internal, "red \x1b[31m")), errors.New("second"))
	assert.Equal(t, `café: red \x1b[31m second`, errorLine(err))
}

func TestASecondSignalKills(t *testing.T) {
	s := newShell(t)
	require.NoError(t, syscall.Mkfifo(s.path("pipe"), 0o600))
	process := s.start("demo", s.path("pipe")) // a read that no context ends
	pipe, err := os.OpenFile(s.path("pipe"), os.O_WRONLY, 0)
	require.NoError(t, err)
	defer pipe.Close()
	testkit.Eventually(t, "the process has ended", func() bool {
		process.Signal(syscall.SIGTERM)
		return syscall.Kill(process.PID(), 0) != nil
	})
	assert.Equal(t, -1, process.Wait(t))
}
