package poll_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tensorduct/tensorduct/internal/poll"
)

func TestTheTimerRunsOnlyAsLongAsItIsAskedTo(t *testing.T) {
	for name, c := range map[string]struct {
		ask  func(*poll.Poller)
		want []bool
	}{
		"RequestTick": {(*poll.Poller).RequestTick, []bool{true}},
		"KeepTicking": {(*poll.Poller).KeepTicking, []bool{false, true}},
	} {
		o := newOwner(t, 0)
		o.locked(func() {
			c.ask(o.Poller)
			c.ask(o.Poller)
			assert.True(t, o.Ticking(), name)
		})
		o.until("the timer has stopped", o.Idle)
		time.Sleep(3 * poll.TickPeriod)
		o.locked(func() { assert.Equal(t, c.want, o.ticks, name) })
	}
}

func TestFrequentWaitsSpareThePeerItsWakesUntilTheyStop(t *testing.T) {
	s := newScene(t, 0)
	s.locked(func() {
		s.standBy()
		assert.True(t, s.Ticking())
		assert.False(t, s.far.PeerAsleep())
	})
	s.until("the tick has armed the links", s.Idle)
	assert.True(t, s.far.PeerAsleep())
	assert.Equal(t, len(s.ticks)-1, slices.Index(s.ticks, true), "one tick says that it is the last")
}

func TestRareWaitsStartNoTimer(t *testing.T) {
	s := newScene(t, 0)
	for range 3 {
		g := s.admit(sleeping)
		time.Sleep(5 * poll.TickPeriod)
		g.leavesOnARecord()
	}
	s.locked(func() {
		assert.True(t, s.Idle())
		assert.Empty(t, s.ticks)
	})
}
