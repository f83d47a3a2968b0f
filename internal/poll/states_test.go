package poll_test

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/internal/poll"
)

var spinning, sleeping, parked = (*poll.Waiter).Spinning, (*poll.Waiter).Sleeping, (*poll.Waiter).Parked

// states puts a poller in each of its states, and returns the waiters that this takes.
var states = map[string]struct {
	spin  time.Duration
	enter func(*scene) []*guest
}{
	"the listener": {0, func(*scene) []*guest { return nil }},
	"standing by":  {0, func(s *scene) []*guest { s.locked(s.standBy); return nil }},
	"a sleeper":    {0, func(s *scene) []*guest { return []*guest{s.admit(sleeping)} }},
	"a spinner":    {forever, func(s *scene) []*guest { return []*guest{s.admit(spinning)} }},
	"a sleeper and others": {0, func(s *scene) []*guest {
		return []*guest{s.admit(sleeping), s.admit(parked), s.admit(parked)}
	}},
	"a spinner and others": {forever, func(s *scene) []*guest {
		return []*guest{s.admit(spinning), s.admit(sleeping), s.admit(parked)}
	}},
	"others whose sleeper has left": {0, func(s *scene) []*guest {
		sleeper, others := s.admit(sleeping), []*guest{s.admit(parked), s.admit(parked)}
		sleeper.leavesOnARecord()
		return others
	}},
}

func inEachState(t *testing.T, test func(*scene, []*guest)) {
	for name, state := range states {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, state.spin)
			test(s, state.enter(s))
		})
	}
}

func TestARecordIsReadWhicheverWaitersLeave(t *testing.T) {
	leaveInTurn := func(leave func(*guest), next func(guests []*guest) (*guest, []*guest)) func(*testing.T) {
		return func(t *testing.T) {
			inEachState(t, func(s *scene, guests []*guest) {
				s.isRead()
				for len(guests) > 0 {
					var g *guest
					g, guests = next(guests)
					leave(g)
					s.isRead()
				}
				s.until("the poller is idle", s.Idle)
				s.isRead()
			})
		}
	}
	first := func(guests []*guest) (*guest, []*guest) { return guests[0], guests[1:] }
	last := func(guests []*guest) (*guest, []*guest) { return guests[len(guests)-1], guests[:len(guests)-1] }
	t.Run("the first, on a record", leaveInTurn((*guest).leavesOnARecord, first))
	t.Run("the first, on a signal", leaveInTurn((*guest).leavesOnASignal, first))
	t.Run("the last, on a record", leaveInTurn((*guest).leavesOnARecord, last))
	t.Run("the last, on a signal", leaveInTurn((*guest).leavesOnASignal, last))
}

func TestALinkMayEndAndAnotherStartInAnyState(t *testing.T) {
	inEachState(t, func(s *scene, guests []*guest) {
		s.far.Close(errors.New("goodbye"))
		s.until("the link has ended", func() bool { return s.cause != nil })
		assert.ErrorContains(s, s.cause, "goodbye")
		s.addLink()
		s.isRead()
		for _, g := range guests {
			g.leavesOnARecord()
		}
	})
}

func TestCloseEndsTheLinksInAnyStateAndSignalsStillWork(t *testing.T) {
	inEachState(t, func(s *scene, guests []*guest) {
		s.shutDown()
		assert.Equal(s, errShutDown, s.cause)
		for _, g := range append(guests, s.admit(parked)) {
			g.leavesOnASignal()
		}
		s.until("the timer has stopped", func() bool { return !s.Ticking() })
	})
}

func TestALinkThatStartsAfterCloseEndsAtOnce(t *testing.T) {
	s := &scene{owner: newOwner(t, 0)}
	s.shutDown()
	s.addLink()
	assert.Equal(t, errShutDown, s.cause)
}

func TestCloseLeavesNoDescriptorOpen(t *testing.T) {
	descriptors := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		require.NoError(t, err)
		return len(entries)
	}
	before := descriptors()
	inEachState(t, func(s *scene, guests []*guest) {
		s.shutDown()
		for _, g := range guests {
			g.leavesOnASignal()
		}
	})
	assert.Equal(t, before, descriptors())
}

func TestAwaitArmsTheLinksAndKeepsThemArmed(t *testing.T) {
	s := newScene(t, 0)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.standBy()
	s.Await(func() {
		assert.True(t, s.far.PeerAsleep())
		for range 20 {
			s.admit(sleeping).leavesOnARecord()
			s.locked(func() { assert.False(t, s.StandsBy()) })
		}
		s.isRead()
	})
}

func TestSignalAfterEndsAWait(t *testing.T) {
	s := newScene(t, 0)
	s.locked(func() {
		const delay = 2 * time.Millisecond
		w, start := s.NewWaiter(), poll.Now()
		w.SignalAfter(delay)
		w.Wait(0)
		assert.GreaterOrEqual(t, poll.Now()-start, delay)
	})
}
