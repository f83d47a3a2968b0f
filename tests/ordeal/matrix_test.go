package ordeal

import (
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	controlpb "github.com/tensorduct/tensorduct/proto"
)

// scene is a backend's call to a stub, held at one phase. Processes that survive one
// scene play in the next.
type scene struct {
	*world
	phase
	backendIn, stubIn        language
	backend, stub, bystander *process

	call    job
	paused  *process // awaits a resume
	stalled bool     // the stub was stopped to reach the phase
}

type phase struct {
	name, model string
	reach       func(*scene)
	inFlight    bool // the stub has the call, and has not ended it
	needsDaemon bool
	draining    bool
}

var phases = []phase{
	{name: "handshake", model: "echo", needsDaemon: true, reach: func(s *scene) {
		s.backend.do(Command{Op: "close", Model: s.model})
		s.eventually("the old handle is gone", func() bool { return s.counters()[s.backend.pid] == nil })
		s.stall()
		s.call = s.backend.send(s.command())
		s.backend.until("the backend offers a link", func(c *controlpb.Counters) bool { return len(c.GetLinks()) > 0 })
	}},
	{name: "planning", model: "echo", needsDaemon: true, reach: func(s *scene) {
		s.stall()
		s.expires(s.backend.try(s.probe("y"))) // its plan is still being prepared
		c := s.command()
		c.Want = []string{"y"}
		s.call = s.backend.send(c)
	}},
	{name: "writing_an_input", model: "echo", reach: func(s *scene) { s.pause(s.backend, "input") }},
	{name: "executing", model: "echo", inFlight: true, reach: func(s *scene) { s.pause(s.stub, "handler") }},
	{name: "writing_an_output", model: "echo", inFlight: true, reach: func(s *scene) { s.pause(s.stub, "output") }},
	{name: "holding_tensors", model: "echo", reach: (*scene).hold},
	{name: "backend_shutting_down", model: "echo", reach: func(s *scene) {
		s.hold()
		s.backend.do(Command{Op: "close", Model: s.model})
	}},
	{name: "mid_stream", model: "stream", inFlight: true, reach: func(s *scene) { s.pause(s.backend, "stream") }},
	{name: "stub_shutting_down", model: "stream", inFlight: true, draining: true, reach: func(s *scene) {
		s.pause(s.backend, "stream")
		s.stub.signal(syscall.SIGTERM)
		s.eventually("the stub has left the list", func() bool { return s.counters()[s.stub.pid] == nil })
	}},
}

var blows = []struct {
	name string
	deal func(*scene)
}{
	{"stop_backend", (*scene).stopBackend}, {"stop_stub", (*scene).stopStub}, {"stop_daemon", (*scene).stopDaemon},
	{"kill_backend", (*scene).killBackend}, {"kill_stub", (*scene).killStub}, {"kill_daemon", (*scene).killDaemon},
}

func TestKillMatrix(t *testing.T) {
	eachPair(t, func(t *testing.T, backendIn, stubIn language) {
		t.Parallel()
		var s *scene
		for _, phase := range phases {
			for _, blow := range blows {
				outer := t
				t.Run(phase.name+"/"+blow.name, func(t *testing.T) {
					if s == nil {
						s = &scene{world: newWorld(outer), backendIn: backendIn, stubIn: stubIn}
					}
					s.T = t
					defer func() {
						if t.Failed() {
							s.end()
							s = nil
						}
					}()
					s.begin(phase)
					phase.reach(s)
					blow.deal(s)
					s.checkRecovery()
				})
			}
		}
	})
}

// command is a call with lent tensors, and more responses than a stream has credit for.
func (s *scene) command() Command {
	return Command{Op: "call", Model: s.model, Words: 8 << 10, Count: 40}
}

func (s *scene) probe(want ...string) Command {
	return Command{Op: "call", Model: s.model, Words: 8 << 10, Want: want, Seconds: brief}
}

// begin gives both backends a new link, with only the plan for all outputs.
func (s *scene) begin(next phase) {
	if s.stub != nil && s.model != next.model {
		s.stub.kill()
		s.stub = nil
	}
	s.phase, s.paused, s.stalled = next, nil, false
	if s.stub == nil {
		s.stub = s.peer(s.stubIn, 0, "--serve", s.model)
	}
	if s.backend == nil {
		s.backend, s.bystander = s.peer(s.backendIn, 0), s.peer(golang, 0)
	}
	for _, p := range []*process{s.backend, s.bystander} {
		p.do(Command{Op: "close", Model: s.model})
		p.do(s.command())
	}
}

func (s *scene) stall() {
	s.stub.stop()
	s.stalled = true
}

func (s *scene) pause(p *process, where string) {
	c := s.command()
	c.Pause = where
	s.call, s.paused = s.backend.send(c), p
	p.await("paused")
}

func (s *scene) hold() {
	c := s.command()
	c.Hold, c.Keep = true, true
	s.call = s.backend.send(c)
	s.eventually("the call has ended", s.call.done)
}

// proceed lets all but the victim go on from the phase.
func (s *scene) proceed(victim *process) {
	if s.paused != nil {
		s.paused.send(Command{Op: "resume"})
	}
	if s.stalled && victim != s.stub {
		s.stub.signal(syscall.SIGCONT)
	}
}

// completes checks the call. A stub that is shutting down gives it only a few seconds.
func (s *scene) completes() {
	if reply := s.call.wait(); s.draining && reply.Error != "" {
		s.fails(reply, codes.Unavailable, "the stub is stopping")
	} else {
		s.fails(reply, codes.OK)
	}
}

func (s *scene) bystanderCarriesOn() {
	if !s.draining {
		s.bystander.do(s.command())
	}
}

func (s *scene) stopBackend() {
	s.backend.stop()
	s.proceed(s.backend)
	s.bystander.do(Command{Op: "close", Model: s.model})
	s.bystanderCarriesOn()
	s.backend.signal(syscall.SIGCONT)
	s.completes()
}

func (s *scene) stopStub() {
	s.stub.stop()
	s.proceed(s.stub)
	s.expires(s.backend.try(s.probe()))
	spare := s.peer(golang, 0, "--serve", s.model).registered()
	s.eventually("another instance takes the calls", func() bool {
		probe := s.probe()
		probe.Seconds = 5 * brief
		return s.backend.try(probe).Error == ""
	})
	s.stub.signal(syscall.SIGCONT)
	s.completes()
	spare.signal(syscall.SIGTERM)
	spare.ends("exit status 0")
}

func (s *scene) stopDaemon() {
	s.daemon.stop()
	s.withoutDaemon(func() { s.daemon.signal(syscall.SIGCONT) })
}

func (s *scene) killDaemon() {
	s.daemon.kill()
	s.withoutDaemon(s.startDaemon)
}

func (s *scene) withoutDaemon(bringBack func()) {
	s.proceed(s.daemon)
	s.bystanderCarriesOn()
	s.expires(s.backend.try(s.probe("same"))) // a new plan
	if s.needsDaemon {
		bringBack()
		s.completes()
	} else {
		s.completes()
		bringBack()
	}
}

func (s *scene) killBackend() {
	dead := s.backend
	dead.kill()
	s.proceed(dead)
	s.backend = s.peer(s.backendIn, 0)
	s.bystanderCarriesOn()
	if !s.draining {
		s.stub.until("the stub has dropped the link", func(c *controlpb.Counters) bool {
			return !slices.ContainsFunc(c.GetLinks(), func(l *controlpb.LinkCounters) bool { return int(l.GetPeerPid()) == dead.pid })
		})
	}
}

func (s *scene) killStub() {
	dead := s.stub
	dead.kill()
	s.proceed(dead)
	if s.inFlight { // it fails with no successor in sight
		s.fails(s.call.wait(), codes.Unavailable, s.model, dead.name())
	}
	s.stub, s.draining = s.peer(s.stubIn, 0, "--serve", s.model), false
	if !s.inFlight { // it waits for the successor, unless it was sent before the death showed
		if reply := s.call.wait(); reply.Error != "" {
			require.Equal(s, s.backend, s.paused, reply.Error)
			s.fails(reply, codes.Unavailable, s.model, dead.name())
		}
	}
}

// checkRecovery checks that calls work on new plans, that held tensors are still
// right after them, and that nothing stays in flight or lent.
func (s *scene) checkRecovery() {
	if s.draining {
		s.stub.ends("exit status 0")
		s.stub = s.peer(s.stubIn, 0, "--serve", s.model)
	}
	s.stub.registered()
	c := s.command()
	c.Want = []string{"same"}
	s.backend.do(c)
	s.backend.do(s.command())
	s.bystander.do(s.command())
	s.backend.do(Command{Op: "release"})
	s.stub.do(Command{Op: "release"})
	s.stub.until("the stub is at rest", atRest)
}

func atRest(c *controlpb.Counters) bool {
	return c.GetInFlight() == 0 && !slices.ContainsFunc(c.GetLinks(), func(l *controlpb.LinkCounters) bool {
		return l.GetLentBytes()+l.GetBorrowedBytes() > 0
	})
}

func TestADaemonThatIsShuttingDownIsStoppedAndKilled(t *testing.T) {
	eachPair(t, func(t *testing.T, backendIn, stubIn language) {
		w := newWorld(t, "--model-repository", repository(t, "supervised"))
		stub, backend := w.peer(stubIn, 0, "--serve", "echo"), w.peer(backendIn, 0)
		call := Command{Op: "call", Model: "echo", Words: mibWords}
		backend.do(call)

		// The daemon waits for its own stub, which has a call that never ends.
		w.peer(golang, 0).send(Command{Op: "call", Model: "supervised", Words: 1, Pause: "handler"})
		var own int
		w.eventually("the daemon's stub has the call", func() bool {
			for _, own = range children(w.daemon.pid) {
				if all := w.counters()[own]; len(all) > 0 && all[0].GetRunning() == 1 {
					return true
				}
			}
			return false
		})
		w.daemon.signal(syscall.SIGTERM)
		w.eventually("that stub has left the list", func() bool { return w.counters()[own] == nil })
		w.daemon.stop()
		backend.do(call)
		w.daemon.kill()
		backend.do(call)

		w.startDaemon()
		stub.registered()
		call.Want = []string{"y"}
		backend.do(call)
	})
}

func TestASecondDaemonLeavesAStoppedOneItsSocket(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.peer(golang, 0, "--serve", "echo").registered()
	first := w.daemon
	first.stop()
	w.startDaemon()
	w.daemon.ends("exit status 1")
	first.signal(syscall.SIGCONT)
	w.peer(golang, 0).do(Command{Op: "call", Model: "echo", Words: 1})
	require.EqualValues(t, first.pid, w.status().GetDaemonPid())
}
