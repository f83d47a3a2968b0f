package supervisor

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tensorduct/tensorduct/internal/counters"
	"github.com/tensorduct/tensorduct/internal/link"
	"github.com/tensorduct/tensorduct/internal/repository"
)

// finalizeTime is what a stopping process gets after its calls have had the exit timeout.
const finalizeTime = 5 * time.Second

// process is one run of an instance, in a process group of its own. It implements [custody.Ward].
type process struct {
	version *Version
	pid     int
	output  *output
	job     *os.File              // the daemon's end of descriptor 3
	loaded  chan struct{}         // closed once a Python model has loaded
	listed  chan struct{}         // closed once it has joined the daemon's list
	joined  func()                // closes listed, once
	probe   atomic.Pointer[probe] // nil unless it has is_ready
	exited  chan struct{}         // fate and answer are set
	fate    string
	answer  answer

	mu       sync.Mutex
	ended    bool   // its pid may no longer be signalled
	killedAs string // why we killed it
	links    []*os.File
	counters *counters.Table
}

// startProcess gives a Python or ensemble process its job, and takes its answer, on descriptor 3,
// and serves its requests on descriptor 4. If the process starts, cleanup is called at its end.
func startProcess(v *Version, label string, cmd *exec.Cmd, work any, cleanup func()) (*process, error) {
	p := &process{
		version: v, output: &output{label: label, to: v.supervisor.Output},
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
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = p.output, p.output, time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}

	started := make(chan error)
	go func() {
		defer ours.Close()
		defer requests.Close()
		runtime.LockOSThread() // Pdeathsig follows the thread that started the process
		v.supervisor.mu.Lock() // so that it cannot register before it is known
		err := cmd.Start()
		if err == nil {
			p.pid, v.supervisor.processes[cmd.Process.Pid] = cmd.Process.Pid, p
		}
		v.supervisor.mu.Unlock()
		if started <- err; err != nil {
			return
		}
		var talk sync.WaitGroup
		talk.Go(func() { p.talk(ours, work) })
		go p.serveRequests(requests)
		p.reap(cmd)
		_ = ours.SetDeadline(time.Now().Add(time.Second)) // a child that left the group may hold it open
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
	// A process that dies first, or has nothing to say, ends this with an error.
	answers := json.NewDecoder(socket)
	if json.NewEncoder(socket).Encode(work) != nil || answers.Decode(&p.answer) != nil || !p.answer.Loaded {
		return
	}
	if !p.answer.HasIsReady {
		close(p.loaded)
		_ = answers.Decode(&p.answer) // why it could not register, if it could not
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
	// Until it is reaped its pid, which is also the group's, can be nobody else's.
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

	_ = cmd.Wait() // its state says more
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
		_ = socket.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_WR) }) // it fails once the process has gone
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
	case <-time.After(p.version.supervisor.ExitTimeout + finalizeTime):
		p.kill("was killed, as it outlasted --exit-timeout-secs")
		<-p.exited
	}
}

// awaitLoad waits for as long as the process lives: a slow import is not death.
func (p *process) awaitLoad(ctx context.Context, instance repository.Instance) error {
	var stages []chan struct{}
	if p.version.python != nil {
		stages = append(stages, p.loaded)
	}
	if p.version.python == nil || !instance.Passive {
		stages = append(stages, p.listed)
	}
	for _, stage := range stages {
		select {
		case <-stage:
		case <-p.exited:
			return p.loadFailure()
		case <-ctx.Done():
			p.stop()
			return ctx.Err()
		}
	}
	return nil
}

func (p *process) loadFailure() error {
	if p.answer.Error != "" {
		return errors.New(p.answer.Error)
	}
	return fmt.Errorf("its process %s while loading; its last output:\n%s", p.fate, p.output.tail())
}

// oversee returns once the process has ended, by itself, for hanging, or with ctx.
func (p *process) oversee(ctx context.Context) error {
	limit := p.version.supervisor.ExecuteTimeout
	var check <-chan time.Time
	if limit > 0 {
		check = time.Tick(max(limit/10, time.Millisecond))
	}
	for since, lastBusy := time.Now(), uint64(0); ; {
		select {
		case <-p.exited:
			return errors.New("its process " + p.fate)
		case <-ctx.Done():
			p.stop()
			return ctx.Err()
		case <-check:
		}
		if running, busy := p.progress(); !running || busy != lastBusy {
			since, lastBusy = time.Now(), busy
		} else if time.Since(since) > limit {
			p.kill(fmt.Sprintf("was killed, as a call outlasted --execute-timeout of %s", limit))
		}
	}
}

// progress reports whether a handler is running, and a figure that changes when one ends.
func (p *process) progress() (running bool, busy uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.counters == nil {
		return false, 0
	}
	return p.counters.Running.Load() > 0, p.counters.BusyNanos.Load()
}

func (p *process) watchCounters(lent *os.File) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ended || p.counters != nil {
		return nil
	}
	fd, err := unix.FcntlInt(lent.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		p.counters, err = counters.Open(os.NewFile(uintptr(fd), "counters"))
	}
	return err
}

func (p *process) Names() []string { return *p.version.names.Load() }

func (p *process) Listed(listed bool) {
	v := p.version
	v.supervisor.mu.Lock()
	defer v.supervisor.mu.Unlock()
	if listed {
		v.listed = append(v.listed, p)
		p.joined()
	} else {
		at := slices.Index(v.listed, p)
		v.listed = slices.Delete(v.listed, at, at+1)
	}
}

func (p *process) Linked(socket *os.File) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.links = slices.DeleteFunc(append(p.links, socket), func(held *os.File) bool {
		state := []unix.PollFd{{Fd: int32(held.Fd())}}
		_, _ = unix.Poll(state, 0)
		over := state[0].Revents&unix.POLLHUP != 0 || p.ended && held == socket
		if over {
			_ = held.Close()
		}
		return over
	})
}
