package supervisor

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tensorduct/tensorduct/internal/counters"
	"github.com/tensorduct/tensorduct/internal/link"
)

// finalizeTime is what a stopping process gets after its calls have had the exit timeout.
const finalizeTime = 5 * time.Second

// process is one run of an instance, in a process group of its own. process implements [custody.Ward].
type process struct {
	version *Version
	pid     int
	output  *output
	job     *os.File              // the daemon's end of descriptor 3
	loaded  chan struct{}         // closed once a Python model has loaded
	listed  chan struct{}         // closed once the process has joined the daemon's list
	joined  func()                // closes listed, once
	probe   atomic.Pointer[probe] // nil unless the model has is_ready
	exited  chan struct{}         // closed once fate and answer are set
	fate    string
	answer  answer

	mu       sync.Mutex
	ended    bool   // the pid may no longer be signalled
	killedAs string // why the supervisor killed the process
	links    []*os.File
	counters *counters.Table
}

// startProcess gives a Python or ensemble process its job, and takes its answer, on descriptor 3,
// and serves its requests on descriptor 4. If the process starts, cleanup is called at its end.
func startProcess(v *Version, label string, cmd *exec.Cmd, work any, cleanup func()) (*process, error) {
	p := &process{
		version: v, output: &output{label: label, key: rand.Text(), to: v.supervisor.Output},
		loaded: make(chan struct{}), listed: make(chan struct{}), exited: make(chan struct{}),
	}
	p.joined = sync.OnceFunc(func() { close(p.listed) })
	ours, theirs, err := streamPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	p.job = ours
	requests, theirRequests, err := streamPair()
	if err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	defer theirRequests.Close()
	if v.python != nil || v.ensemble != nil {
		cmd.ExtraFiles = []*os.File{theirs, theirRequests}
	}
	cmd.Env = append(cmd.Environ(), "TENSORDUCT_LOG_KEY="+p.output.key)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = p.output, p.output, time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}

	started := make(chan error)
	go func() {
		defer ours.Close()
		defer requests.Close()
		runtime.LockOSThread() // Pdeathsig follows the thread that started the process
		v.supervisor.mu.Lock() // so that the process cannot register before its pid is known
		err := cmd.Start()
		if err == nil {
			p.pid, v.supervisor.processes[cmd.Process.Pid] = cmd.Process.Pid, p
		}
		v.supervisor.mu.Unlock()
		started <- err
		if err != nil {
			return
		}
		dismissJanitor := guardGroup(p.pid)
		var talk sync.WaitGroup
		talk.Go(func() { p.talk(ours, work) })
		go p.serveRequests(requests)
		p.reap(cmd)
		dismissJanitor()
		_ = ours.SetDeadline(time.Now().Add(time.Second)) // a child that left the group may hold the socket open
		talk.Wait()
		cleanup()
		close(p.exited)
	}()
	return p, <-started
}

func streamPair() (a, b *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	return os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket"), nil
}

func (p *process) talk(socket *os.File, work any) {
	// A process that dies first, or has nothing to say, ends the talk with an error.
	answers := json.NewDecoder(socket)
	if json.NewEncoder(socket).Encode(work) != nil || answers.Decode(&p.answer) != nil || !p.answer.Loaded {
		return
	}
	if !p.answer.HasIsReady {
		close(p.loaded)
		_ = answers.Decode(&p.answer) // any reason why the model could not register
		return
	}
	probe := &probe{questions: socket, answers: answers, changed: p.version.supervisor.announce}
	p.probe.Store(probe)
	close(p.loaded)
	p.version.supervisor.announce()
	go probe.poll(p.exited)
}

// reap waits for the process, ends the rest of its group, and tells its backends.
func (p *process) reap(cmd *exec.Cmd) {
	// Until the process is reaped its pid, which is also the group's, can be nobody else's.
	for errors.Is(unix.Waitid(unix.P_PID, p.pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
		continue
	}
	p.mu.Lock()
	_ = unix.Kill(-p.pid, unix.SIGKILL)
	p.ended = true
	p.mu.Unlock()
	p.version.supervisor.mu.Lock()
	delete(p.version.supervisor.processes, p.pid)
	p.version.supervisor.mu.Unlock()

	_ = cmd.Wait() // ProcessState says more
	p.output.flush()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fate = fmt.Sprint("exited with code ", cmd.ProcessState.ExitCode())
	if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		p.fate = cmp.Or(p.killedAs, "was killed by "+unix.SignalName(status.Signal()))
	}
	for _, socket := range p.links {
		link.Farewell(socket, "its process "+p.fate)
		_ = socket.Close()
	}
	if p.counters != nil {
		p.counters.Close()
	}
	p.links, p.counters = nil, nil
}

func (p *process) signal(signal syscall.Signal, why string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.ended {
		p.killedAs = why
		_ = unix.Kill(p.pid, signal)
	}
}

func (p *process) kill(why string) { p.signal(unix.SIGKILL, why) }

// hangUp asks a Python model that has loaded to stop. A signal might meet a handler of the model's own.
func (p *process) hangUp() {
	if socket, err := p.job.SyscallConn(); err == nil {
		_ = socket.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_WR) }) // Shutdown fails once the process has gone
	}
}

// stop lets the process finish its calls and finalize.
func (p *process) stop() {
	select {
	case <-p.loaded:
		p.hangUp()
	default:
		p.signal(unix.SIGTERM, "was stopped")
	}
	select {
	case <-p.exited:
	case <-time.After(p.version.supervisor.ExitTimeout):
	case <-p.version.supervisor.overdue: // the doors' requests have had a part of the timeout
	}
	select {
	case <-p.exited:
	case <-time.After(finalizeTime):
		p.kill("was killed, as it outlasted --exit-timeout-secs")
		<-p.exited
	}
}
