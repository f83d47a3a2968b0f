// Package testkit builds and runs real processes for tests.
package testkit

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const module = "github.com/tensorduct/tensorduct/"

// Timeout bounds a wait for something that should happen at once. It is long
// because tests share few cores, and some run under an emulator.
const Timeout = 60 * time.Second

var (
	buildDir string
	builds   sync.Map // of func() (string, error)
)

// Main is the TestMain of a package that uses [Build].
func Main(m *testing.M) {
	var err error
	if buildDir, err = os.MkdirTemp("", "tensorduct-build-"); err != nil {
		panic(err)
	}
	code := m.Run()
	_ = os.RemoveAll(buildDir)
	os.Exit(code)
}

// Build compiles a main package of this module, such as "cmd/tensorduct", once,
// and returns the command that runs it. goarch is "" for this host; a program for
// another runs under qemu.
func Build(t testing.TB, pkg, goarch string) []string {
	t.Helper()
	build, _ := builds.LoadOrStore(pkg+" "+goarch, sync.OnceValues(func() (string, error) {
		binary := filepath.Join(buildDir, goarch, pkg, path.Base(pkg))
		cmd := exec.Command("go", "build", "-o", binary, fmt.Sprint("-race=", raceEnabled && goarch == ""), module+pkg)
		if goarch != "" {
			cmd.Env = append(os.Environ(), "GOARCH="+goarch, "CGO_ENABLED=0")
		}
		if output, err := cmd.CombinedOutput(); err != nil {
			return "", fmt.Errorf("%w: %s", err, output)
		}
		return binary, nil
	}))
	binary, err := build.(func() (string, error))()
	require.NoError(t, err)
	if goarch == "" || goarch == runtime.GOARCH {
		return []string{binary}
	}
	qemu, err := exec.LookPath(map[string]string{"s390x": "qemu-s390x", "arm64": "qemu-aarch64"}[goarch])
	require.NoError(t, err, `"make test" installs qemu`)
	return []string{qemu, binary}
}

// Socket returns a path for a daemon's socket. It is short, as that of t.TempDir may not be.
func Socket(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "td")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return filepath.Join(dir, "s")
}

// Process is killed when its test ends.
type Process struct {
	cmd    *exec.Cmd
	exited chan struct{}

	mu     sync.Mutex
	output bytes.Buffer
}

// Start runs a command from [Build], with TENSORDUCT_SOCKET set to socket. The
// test fails if the process reports a data race.
func Start(t testing.TB, socket string, command []string, args ...string) *Process {
	t.Helper()
	p := &Process{cmd: exec.Command(command[0], append(command[1:len(command):len(command)], args...)...), exited: make(chan struct{})}
	p.cmd.Env = append(os.Environ(), "TENSORDUCT_SOCKET="+socket, "GORACE=atexit_sleep_ms=0")
	p.cmd.Stdout, p.cmd.Stderr = p, p
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // Pdeathsig follows the thread that started the process
		err := p.cmd.Start()
		if started <- err; err == nil {
			_ = p.cmd.Wait()
		}
		close(p.exited)
	}()
	require.NoError(t, <-started)
	t.Cleanup(func() {
		p.Kill()
		require.NotContains(t, p.Output(), "DATA RACE")
		if t.Failed() {
			t.Logf("output of %q:\n%s", p.cmd.Args, p.Output())
		}
	})
	return p
}

// Write collects the process's output.
func (p *Process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(data)
}

// Output returns all that the process has printed so far, on either stream.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal does nothing once the process has ended.
func (p *Process) Signal(signal os.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill sends SIGKILL and waits.
func (p *Process) Kill() {
	p.Signal(os.Kill)
	<-p.exited
}

// Wait returns the exit code, or -1 after a signal.
func (p *Process) Wait(t testing.TB) int {
	t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Timeout):
		require.FailNow(t, "the process did not exit", "%q", p.cmd.Args)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Eventually fails the test unless condition comes true within [Timeout].
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Timeout); !condition(); time.Sleep(2 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "timed out waiting until %s", what)
	}
}
