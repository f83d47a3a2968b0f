package supervisor

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/tensorduct/tensorduct/internal/counters"
	"github.com/tensorduct/tensorduct/internal/custody"
)

// Admit implements [custody.Supervisor]. A stub is known by its process group, so a
// wrapper script may start the stub.
func (s *Supervisor) Admit(pid int, model string, counters *os.File) (custody.Ward, error) {
	group, err := unix.Getpgid(pid)
	s.mu.Lock()
	p := s.processes[group]
	if err != nil || pid == 0 || p == nil {
		s.mu.Unlock()
		return nil, nil
	}
	s.adoptName(p.version.generation, model)
	s.mu.Unlock()
	if want := p.version.Model.Name; model != want && p.version.Model.Program != nil {
		return nil, fmt.Errorf("it declares the model %q, but its program has declared %q, and may serve only one model", model, want)
	} else if model != want {
		return nil, fmt.Errorf("it declares the model %q, but its directory is %q", model, want)
	}
	return p, p.watchCounters(counters)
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

// Names implements [custody.Ward].
func (p *process) Names() []string { return *p.version.names.Load() }

// Title implements [custody.Ward].
func (p *process) Title() string { return p.version.title() }

// Successor implements [custody.Ward].
func (p *process) Successor() string {
	v, s := p.version, p.version.supervisor
	s.mu.Lock()
	defer s.mu.Unlock()
	next := cmp.Or(s.served(v.Model.Name, v.Number), s.served(v.Model.Name, ""))
	if next == nil || next.generation.number <= v.generation.number {
		return ""
	}
	return next.title()
}

// Listed implements [custody.Ward].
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

// Linked implements [custody.Ward], and closes the copies of links that have ended.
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

// Ready implements [custody.Ward].
func (p *process) Ready() bool {
	s := p.version.supervisor
	s.mu.Lock()
	c := s.condition(p.version)
	s.mu.Unlock()
	return c.outage == "" && !slices.ContainsFunc(c.probes, func(probe *probe) bool { return !probe.ready() })
}
