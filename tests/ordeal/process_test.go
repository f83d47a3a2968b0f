package ordeal

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/internal/testkit"
)

// process is a daemon, or a peer that takes commands.
type process struct {
	w      *world
	cmd    *exec.Cmd
	pid    int
	input  io.Writer
	events chan Reply
	exited chan struct{}

	mu      sync.Mutex
	log     bytes.Buffer
	lastID  int
	pending map[int]chan Reply
}

// job is a command that was sent.
type job struct {
	*process
	command Command
	reply   chan Reply
}

func (w *world) spawn(env []string, command ...string) *process {
	p := &process{
		w: w, cmd: exec.Command(command[0], command[1:]...),
		events: make(chan Reply, 64), exited: make(chan struct{}), pending: map[int]chan Reply{},
	}
	p.cmd.Env = append(w.environment(), env...)
	p.cmd.Stderr, p.cmd.WaitDelay = p, time.Second
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	output, err := p.cmd.StdoutPipe()
	require.NoError(w, err)
	p.input, err = p.cmd.StdinPipe()
	require.NoError(w, err)
	started := make(chan error)
	go func() {
		defer close(p.exited)
		runtime.LockOSThread() // Pdeathsig follows the thread that started the process
		err := p.cmd.Start()
		if started <- err; err == nil {
			p.route(output)
			_ = p.cmd.Wait()
		}
	}()
	require.NoError(w, <-started)
	p.pid, w.running[p] = p.cmd.Process.Pid, true
	return p
}

func (p *process) route(output io.Reader) {
	for replies := json.NewDecoder(output); ; {
		var reply Reply
		if replies.Decode(&reply) != nil {
			return
		}
		p.mu.Lock()
		to, ok := p.pending[reply.ID]
		delete(p.pending, reply.ID)
		p.mu.Unlock()
		if !ok {
			to = p.events
		}
		select {
		case to <- reply:
		default: // an event that nobody awaits
		}
	}
}

// Write collects the process's standard error.
func (p *process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log.Write(data)
}

func (p *process) String() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return fmt.Sprintf("pid %d %q\n%s", p.pid, p.cmd.Args, p.log.Bytes()[max(0, p.log.Len()-4096):])
}

func (p *process) send(c Command) job {
	j := job{p, c, make(chan Reply, 1)}
	p.mu.Lock()
	p.lastID++
	c.ID, p.pending[p.lastID] = p.lastID, j.reply
	p.mu.Unlock()
	_ = json.NewEncoder(p.input).Encode(c) // a dead peer shows in the wait
	return j
}

func (p *process) receive(from <-chan Reply, what any) (reply Reply) {
	p.w.Helper()
	select {
	case reply = <-from:
	case <-p.exited:
		p.w.Fatalf("a peer ended with %s before %+v: %s", p.cmd.ProcessState, what, p)
	case <-time.After(*hangLimit):
		p.w.Fatalf("a peer hangs before %+v: %s", what, p)
	}
	return reply
}

func (j job) done() bool { return len(j.reply) > 0 }

func (j job) wait() Reply {
	j.w.Helper()
	return j.receive(j.reply, j.command)
}

func (j job) succeeds() Reply {
	j.w.Helper()
	reply := j.wait()
	require.Empty(j.w, reply.Error, "%+v", j.command)
	return reply
}

// try runs a command that may fail.
func (p *process) try(c Command) Reply {
	p.w.Helper()
	return p.send(c).wait()
}

// do runs a command that must succeed.
func (p *process) do(c Command) Reply {
	p.w.Helper()
	return p.send(c).succeeds()
}

func (p *process) await(event string) Reply {
	p.w.Helper()
	for {
		if reply := p.receive(p.events, event); reply.Event == event {
			return reply
		}
	}
}

func (p *process) signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// stop returns once every thread has stopped.
func (p *process) stop() {
	p.signal(syscall.SIGSTOP)
	testkit.Eventually(p.w, "the process has stopped", func() bool {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", p.pid))
		for _, thread := range threads {
			if status, err := os.ReadFile(thread); err == nil && !strings.Contains(string(status), "State:\tT") {
				return false
			}
		}
		return true
	})
}

// kill fails the test if the process had ended by itself.
func (p *process) kill() {
	p.w.Helper()
	p.signal(syscall.SIGKILL)
	p.ends("signal: killed")
}

func (p *process) ends(how string) {
	p.w.Helper()
	select {
	case <-p.exited:
	case <-time.After(*hangLimit):
		p.w.Fatalf("a process does not end: %s", p)
	}
	delete(p.w.running, p)
	require.Equal(p.w, how, p.cmd.ProcessState.String(), "%s", p)
}
