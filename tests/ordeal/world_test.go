package ordeal

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/control"
	"github.com/tensorduct/tensorduct/internal/testkit"
	controlpb "github.com/tensorduct/tensorduct/proto"
)

var (
	seed      = flag.Uint64("seed", 1, "the seed of the soak's random choices")
	kills     = flag.Int("kills", 12, "the least number of kills in the soak")
	calls     = flag.Int("calls", 50_000, "the least number of checked calls in the soak")
	full      = flag.Bool("full", false, "check every byte of 5 GiB, which takes 10 GiB of memory, and pair each language with every language")
	hangLimit = flag.Duration("hang", testkit.Timeout, "how long a peer may take over one command or call")
)

func TestMain(m *testing.M) { testkit.Main(m) }

const (
	mib      = 1 << 20
	mibWords = mib / 8
	brief    = 0.1 // seconds, for a deadline that is meant to pass
)

type language string

const (
	golang language = "go"
	python language = "python"
	clang  language = "c"
)

// eachPair runs a test with each language in each role, against Go. With -full it runs every pair.
func eachPair(t *testing.T, test func(t *testing.T, backend, stub language)) {
	t.Parallel()
	for _, backend := range []language{golang, python, clang} {
		for _, stub := range []language{golang, python, clang} {
			if (backend == golang) != (stub == golang) || *full {
				t.Run(fmt.Sprint(backend, "_calls_", stub), func(t *testing.T) { test(t, backend, stub) })
			}
		}
	}
}

// world is a daemon and the peers around it.
type world struct {
	*testing.T
	socket     string
	serveFlags []string
	daemon     *process
	running    map[*process]bool
}

func newWorld(t *testing.T, serveFlags ...string) *world {
	w := &world{T: t, socket: testkit.Socket(t), serveFlags: serveFlags, running: map[*process]bool{}}
	t.Cleanup(func() {
		w.T = t
		w.end()
	})
	w.startDaemon()
	return w
}

// end kills what is left, all of which must still be alive.
func (w *world) end() {
	for p := range w.running {
		p.signal(syscall.SIGKILL)
	}
	for p := range w.running {
		<-p.exited
		testkit.RequireNoFinding(w, p.log.String())
		if ended := p.cmd.ProcessState.String(); ended != "signal: killed" {
			w.Errorf("a process ended with %s: %s", ended, p)
		} else if w.Failed() && p.log.Len() > 0 {
			w.Log(p)
		}
	}
	clear(w.running)
}

func (w *world) environment() []string {
	library, err := filepath.Abs("../../python")
	require.NoError(w, err)
	return append(os.Environ(), "TENSORDUCT_SOCKET="+w.socket, "TENSORDUCT_BUDGET=", "PYTHONPATH="+library+":"+os.Getenv("PYTHONPATH"),
		"TMPDIR="+filepath.Dir(w.socket), "OPENBLAS_NUM_THREADS=1")
}

func interpreter() string { return cmp.Or(os.Getenv("TENSORDUCT_TEST_PYTHON"), "python3") }

func (w *world) startDaemon() {
	w.daemon = w.spawn(nil, slices.Concat(testkit.Build(w, "cmd/tensorduct", ""),
		[]string{"serve", "--socket", w.socket, "--allow-http=false", "--allow-grpc=false", "--allow-metrics=false"}, w.serveFlags)...)
}

// peer starts one, with a budget in bytes unless that is zero.
func (w *world) peer(in language, budget int, args ...string) *process {
	command, env := testkit.Build(w, "tests/ordeal/peer", ""), []string(nil)
	switch in {
	case python:
		command = []string{interpreter(), "ordeal_peer.py"}
	case clang:
		command = testkit.BuildC(w, "ordeal")
	}
	if budget > 0 {
		env = []string{fmt.Sprint("TENSORDUCT_BUDGET=", budget)}
	}
	return w.spawn(env, slices.Concat(command, args)...)
}

// repository returns a model repository in which the Go peer serves each model.
func repository(t *testing.T, models ...string) string {
	dir := t.TempDir()
	for _, model := range models {
		script := fmt.Sprintf("#!/bin/sh\nexec '%s' --serve %s\n", testkit.Build(t, "tests/ordeal/peer", "")[0], model)
		require.NoError(t, os.MkdirAll(filepath.Join(dir, model, "1"), 0o700))
		syscall.ForkLock.RLock() // a child that inherited the open file would make it too busy to run
		err := os.WriteFile(filepath.Join(dir, model, "1", "model"), []byte(script), 0o700)
		syscall.ForkLock.RUnlock()
		require.NoError(t, err)
	}
	return dir
}

// status waits for the daemon.
func (w *world) status() *controlpb.StatusResponse {
	client, err := control.NewClient(w.socket)
	require.NoError(w, err)
	defer func() { assert.NoError(w, client.Close()) }()
	ctx, cancel := context.WithTimeout(context.Background(), *hangLimit)
	defer cancel()
	status, err := client.Status(ctx, new(controlpb.StatusRequest), grpc.WaitForReady(true))
	require.NoError(w, err)
	return status
}

// counters returns those of every instance and handle that the daemon lists, by pid.
func (w *world) counters() map[int][]*controlpb.Counters {
	status, all := w.status(), map[int][]*controlpb.Counters{}
	for _, model := range status.GetModels() {
		for _, instance := range model.GetInstances() {
			all[int(instance.GetPid())] = append(all[int(instance.GetPid())], instance.GetCounters())
		}
	}
	for _, handle := range status.GetBackends() {
		all[int(handle.GetPid())] = append(all[int(handle.GetPid())], handle.GetCounters())
	}
	return all
}

func (w *world) describe() (text string) {
	for pid, all := range w.counters() {
		for _, c := range all {
			text += fmt.Sprintf("pid %d: %d links, %d calls, %d in flight, %d bytes, at rest: %t\n",
				pid, len(c.GetLinks()), c.GetCalls(), c.GetInFlight(), c.GetMemoryBytes(), atRest(c))
		}
	}
	return text
}

// until waits for the counters of a peer's instance, or of any of its handles, to meet a condition.
func (p *process) until(what string, condition func(*controlpb.Counters) bool) {
	p.w.Helper()
	p.w.eventually(what, func() bool { return slices.ContainsFunc(p.w.counters()[p.pid], condition) })
}

func (p *process) registered() *process {
	p.w.Helper()
	p.until("the stub is registered", func(*controlpb.Counters) bool { return true })
	return p
}

// eventually also fails as soon as a process has crashed.
func (w *world) eventually(what string, condition func() bool) {
	w.Helper()
	for began := time.Now(); !condition(); time.Sleep(2*time.Millisecond + time.Since(began)/8) {
		if time.Since(began) > *hangLimit {
			w.Fatalf("timed out waiting until %s:\n%s", what, w.describe())
		}
		for p := range w.running {
			select {
			case <-p.exited:
				require.True(w, p.cmd.ProcessState.Success(), "%s: %s", p.cmd.ProcessState, p)
			default:
			}
		}
	}
}

func (w *world) fails(reply Reply, code codes.Code, fragments ...string) {
	w.Helper()
	require.Equal(w, code.String(), codes.Code(reply.Code).String(), reply.Error)
	for _, fragment := range fragments {
		require.Contains(w, reply.Error, fragment)
	}
}

// expires checks that a deadline ended a command. Python's connect has a wait limit in place of one.
func (w *world) expires(reply Reply) {
	w.Helper()
	if !strings.HasPrefix(reply.Error, "gave up after") {
		w.fails(reply, codes.DeadlineExceeded)
	}
}

func (p *process) name() string { return fmt.Sprint("pid ", p.pid) }
