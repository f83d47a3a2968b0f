package ordeal

import (
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	controlpb "github.com/tensorduct/tensorduct/proto"
)

func TestFiveGiBRoundTrip(t *testing.T) {
	eachPair(t, func(t *testing.T, backendIn, stubIn language) {
		w := newWorld(t)
		w.peer(stubIn, 16<<30, "--serve", "echo")
		w.peer(backendIn, 16<<30).do(Command{Op: "call", Model: "echo", Words: 5 << 30 / 8, Sparse: !*full})
	})
}

func TestSixtyFourBackendsOnEightStubs(t *testing.T) {
	const budget = mib // each backend's calls come to twice that
	w := newWorld(t)
	var stubs, backends []*process
	for i := range 8 + 64 {
		in := golang
		if i == 0 || i == 1 || i == 8 || i == 9 {
			in = python
		}
		if i < 8 {
			stubs = append(stubs, w.peer(in, budget, "--serve", "echo"))
		} else {
			backends = append(backends, w.peer(in, budget))
			backends[i-8].send(Command{Op: "open", Model: "echo"})
		}
	}
	for _, stub := range stubs {
		stub.until("the stub has every link", func(c *controlpb.Counters) bool { return len(c.GetLinks()) == len(backends) })
	}
	var floods []job
	for _, backend := range backends {
		floods = append(floods, backend.send(Command{Op: "flood", Model: "echo", Count: 16, Words: 16 << 10, Want: []string{"y"}}))
	}
	w.finishWithin(2*budget, floods...) // with the overdraft
	for _, stub := range stubs {
		stub.until("the stub has had calls, and is at rest", func(c *controlpb.Counters) bool { return c.GetCalls() > 0 && atRest(c) })
	}
}

// finishWithin checks that jobs succeed, with no peer seen above a limit meanwhile.
func (w *world) finishWithin(limitBytes int, jobs ...job) {
	w.eventually("the calls have ended", func() bool {
		done := !slices.ContainsFunc(jobs, func(j job) bool { return !j.done() })
		for pid, all := range w.counters() {
			require.LessOrEqual(w, int(all[0].GetMemoryBytes()), limitBytes, "the memory of pid %d", pid)
			require.LessOrEqual(w, int(all[0].GetInFlight()), 1024*len(all[0].GetLinks()), "the calls of pid %d", pid)
		}
		return done
	})
	for _, j := range jobs {
		j.succeeds()
	}
}

// The tensors ride in the rings, which 1,024 of them overfill in both directions.
func TestTenTimesTheUsualQueue(t *testing.T) {
	eachPair(t, func(t *testing.T, backendIn, stubIn language) {
		w := newWorld(t)
		stub, backend := w.peer(stubIn, mib, "--serve", "echo"), w.peer(backendIn, mib)
		c := Command{Op: "call", Model: "echo", Words: 64, Count: 10_240}
		backend.do(c)
		stub.stop()
		c.Op = "flood"
		flood := backend.send(c)
		backend.until("the link is full", func(c *controlpb.Counters) bool { return c.GetInFlight() == 1024 })
		stub.signal(syscall.SIGCONT)
		w.finishWithin(mib, flood)
		stub.until("the stub has had every call", func(got *controlpb.Counters) bool { return int(got.GetCalls()) == 1+c.Count })
	})
}
