package supervisor

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/control"
	"github.com/tensorduct/tensorduct/internal/ensemble"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/supervisor/roster"
	"github.com/tensorduct/tensorduct/internal/testkit"
	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

// adderCommand, a model's name and a number make the test binary serve that model.
const adderCommand = "adder"

// hangingInput makes an adder's call run for ever.
const hangingInput = -1

// TestMain lets the test binary stand in for the programs that a supervisor starts.
func TestMain(m *testing.M) {
	if len(os.Args) < 2 || os.Args[1] != adderCommand && os.Args[1] != ensemble.Command {
		slog.SetDefault(slog.New(slog.DiscardHandler))
		os.Exit(m.Run())
	}
	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGTERM)
	defer stop()
	var err error
	if os.Args[1] == ensemble.Command {
		err = ensemble.Serve(ctx, os.NewFile(3, "job"), os.NewFile(4, "daemon"))
	} else {
		err = serveAdder(ctx, os.Args[2], os.Args[3])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// serveAdder serves a model whose output y is its input x plus the addend.
func serveAdder(ctx context.Context, name, addend string, options ...stub.Option) error {
	amount, err := strconv.ParseInt(addend, 10, 64)
	if err != nil {
		return err
	}
	model := stub.Model{
		Name:    name,
		Inputs:  []tensor.Spec{{Name: "x", DataType: tensor.Int64, Shape: tensor.Shape{1}}},
		Outputs: []tensor.Spec{{Name: "y", DataType: tensor.Int64, Shape: tensor.Shape{1}}},
	}
	return stub.Serve(ctx, model, func(call stub.Call) error {
		x, err := stub.Input[int64](call, "x")
		if err != nil {
			return err
		}
		if x[0] == hangingInput {
			time.Sleep(time.Hour)
		}
		return call.SetOutput("y", tensor.FromSlice("y", []int64{x[0] + amount}, 1))
	}, options...)
}

// world is a repository and, after [world.start], a supervisor with its control channel.
type world struct {
	*Supervisor
	t       *testing.T
	dir     string
	options Options       // may be changed before start
	ended   chan struct{} // closed once Run has returned
	failure error         // from Run
	cancel  context.CancelFunc
}

// newWorld also makes the test parallel.
func newWorld(t *testing.T) *world {
	t.Parallel()
	dir := t.TempDir()
	return &world{t: t, dir: dir, ended: make(chan struct{}), options: Options{
		Socket: testkit.Socket(t), Repositories: []string{dir}, Explicit: true, Restart: true, StrictReadiness: true,
		ExitTimeout: testkit.Timeout, Output: t.Output(), Environment: []string{"GORACE=atexit_sleep_ms=0"},
	}}
}

// start runs the supervisor until the test ends, and does not wait for the initial models.
func (w *world) start(initial ...string) {
	var models []*repository.Model
	for _, name := range initial {
		models = append(models, findModel(w.t, w.dir, name))
	}
	server, err := control.Listen(w.options.Socket)
	require.NoError(w.t, err)
	w.Supervisor = New(models, w.options)
	server.Supervise(w.Supervisor)
	serving, stopServing := context.WithCancel(context.Background())
	var served sync.WaitGroup
	served.Go(func() { assert.NoError(w.t, server.Serve(serving)) })

	var running context.Context
	running, w.cancel = context.WithCancel(context.Background())
	go func() {
		w.failure = w.Run(running, func() {})
		close(w.ended)
	}()
	w.t.Cleanup(func() {
		w.cancel()
		<-w.ended
		stopServing()
		served.Wait()
		assert.Empty(w.t, w.processes, "Run left processes behind")
	})
}

func findModel(t *testing.T, dir, name string) *repository.Model {
	model, err := repository.Find([]string{dir}, name, repository.Host{}, repository.Override{})
	require.NoError(t, err)
	return model
}

// deploy puts a new file in place of any old file, as a deployment does. No descriptor that
// can write the file may reach another test's child, or running the file would fail with ETXTBSY.
func deploy(t *testing.T, path, contents string) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path+".new", []byte(contents), 0o700))
	require.NoError(t, os.Rename(path+".new", path))
}

func (w *world) writeConfig(name, config string) {
	deploy(w.t, filepath.Join(w.dir, name, "config.pbtxt"), config)
}

// writeProgram writes a version of an executable model, as a shell script.
func (w *world) writeProgram(name string, version int, script string) {
	deploy(w.t, filepath.Join(w.dir, name, strconv.Itoa(version), "model"), "#!/bin/sh\n"+script+"\n")
}

// adder returns the script that serves an adder.
func (w *world) adder(name string, addend int) string {
	self, err := os.Executable()
	require.NoError(w.t, err)
	return fmt.Sprintf("exec '%s' %s %s %d", self, adderCommand, name, addend)
}

// writeAdder writes version 1 of a model.
func (w *world) writeAdder(name string, addend int) { w.writeProgram(name, 1, w.adder(name, addend)) }

// writeSlowAdder writes version 1 of a model whose load lasts until finish is called.
// awaitStart waits until the model's process is running.
func (w *world) writeSlowAdder(name string, addend int) (awaitStart, finish func()) {
	marks := w.t.TempDir()
	started, gate := filepath.Join(marks, "started"), filepath.Join(marks, "gate")
	w.writeProgram(name, 1, fmt.Sprintf(": >'%s'\nuntil [ -e '%s' ]; do sleep 0.01; done\n%s", started, gate, w.adder(name, addend)))
	awaitStart = func() {
		testkit.Eventually(w.t, "the process starts", func() bool { return exists(started) })
	}
	return awaitStart, func() { deploy(w.t, gate, "") }
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// writeChain writes an ensemble that passes x through its steps in turn.
func (w *world) writeChain(name string, steps ...string) {
	config := `platform: "ensemble"
		input { name: "x" data_type: TYPE_INT64 dims: 1 }
		output { name: "y" data_type: TYPE_INT64 dims: 1 }
		ensemble_scheduling {`
	from := "x"
	for i, step := range steps {
		to := fmt.Sprint("t", i)
		if i == len(steps)-1 {
			to = "y"
		}
		model, version, pinned := strings.Cut(step, ":")
		if !pinned {
			version = "-1"
		}
		config += fmt.Sprintf(` step { model_name: %q model_version: %s
			input_map { key: "x" value: %q } output_map { key: "y" value: %q } }`, model, version, from, to)
		from = to
	}
	w.writeConfig(name, config+"}")
	require.NoError(w.t, os.MkdirAll(filepath.Join(w.dir, name, "1"), 0o700))
}

func (w *world) tryLoad(name string) error {
	return w.Load(w.t.Context(), name, repository.Override{})
}

func (w *world) mustLoad(name string) {
	w.t.Helper()
	require.NoError(w.t, w.tryLoad(name))
}

// inBackground returns a channel for the result of work.
func inBackground(work func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- work() }()
	return result
}

// version returns a version that is served now, and keeps no hold on the version.
func (w *world) version(name, number string) *Version {
	w.t.Helper()
	v, err := w.Hold(name, number)
	require.NoError(w.t, err)
	v.Release()
	return v
}

// holdError returns the error of a hold that must fail.
func (w *world) holdError(name, number string) error {
	w.t.Helper()
	v, err := w.Hold(name, number)
	if err == nil {
		v.Release()
	}
	require.Error(w.t, err)
	return err
}

// entry returns the index's first entry for a model, or the zero entry.
func (w *world) entry(name string) roster.Entry {
	for _, entry := range w.Index() {
		if entry.Name == name {
			return entry
		}
	}
	return roster.Entry{}
}

func (w *world) awaitReady() {
	w.t.Helper()
	testkit.Eventually(w.t, "the daemon is ready", func() bool { return w.NotReady() == "" })
}

// instances returns the processes that take a version's calls.
func (w *world) instances(v *Version) []*process {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(v.listed)
}

// crash kills the only instance of a model's newest version, and waits until the instance has left the list.
func (w *world) crash(name string) {
	w.t.Helper()
	v := w.version(name, "")
	instances := w.instances(v)
	require.Len(w.t, instances, 1)
	require.NoError(w.t, unix.Kill(instances[0].pid, unix.SIGKILL))
	testkit.Eventually(w.t, "the instance leaves", func() bool { return !slices.Contains(w.instances(v), instances[0]) })
}

// call calls the model at an address, as a backend does.
func (w *world) call(address string, x int64) (int64, error) {
	ctx, cancel := context.WithTimeout(w.t.Context(), testkit.Timeout)
	defer cancel()
	handle, err := backend.Open(ctx, address, backend.WithSocket(w.Socket))
	if err != nil {
		return 0, err
	}
	defer handle.Close()
	request := handle.NewRequest()
	defer request.Release()
	if err := request.Copy(ctx, tensor.FromSlice("x", []int64{x}, 1)); err != nil {
		return 0, err
	}
	sent, err := request.Submit(ctx)
	if err != nil {
		return 0, err
	}
	response, err := sent.Wait()
	if err != nil {
		return 0, err
	}
	defer response.Release()
	y, err := tensor.View[int64](response.Outputs()[0])
	if err != nil {
		return 0, err
	}
	return y[0], nil
}

// requireAdds checks which adders answer at an address.
func (w *world) requireAdds(address string, want int64) {
	w.t.Helper()
	got, err := w.call(address, 0)
	require.NoError(w.t, err)
	require.Equal(w.t, want, got, "from %s", address)
}

func requireFault(t *testing.T, err error, code codes.Code, words string) {
	t.Helper()
	require.ErrorContains(t, err, words)
	require.Equal(t, code, fault.Code(err), "%v", err)
}
