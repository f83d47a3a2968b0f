package poll_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tensorduct/tensorduct/internal/poll"
)

func TestAForecastIgnoresAStrayLengthAndFollowsAChange(t *testing.T) {
	var forecast poll.Forecast
	usualAfter := func(count int, length time.Duration) time.Duration {
		for range count {
			forecast.Add(length)
		}
		usual, known := forecast.Usual()
		assert.True(t, known)
		return usual
	}
	_, known := forecast.Usual()
	assert.False(t, known)
	assert.Equal(t, time.Millisecond, usualAfter(1, time.Millisecond))
	assert.Equal(t, time.Millisecond, usualAfter(20, time.Millisecond))
	assert.Equal(t, time.Millisecond, usualAfter(1, time.Hour))
	assert.Equal(t, time.Millisecond, usualAfter(1, 0))
	assert.Equal(t, time.Second, usualAfter(20, time.Second))
}

func TestAWaiterWakesWhenASignalIsDueAndSleepsAgainIfNoneComes(t *testing.T) {
	for _, usual := range []time.Duration{0, 5 * time.Millisecond} {
		s := newScene(t, time.Microsecond)
		g := s.admit(sleeping)
		s.locked(func() {
			g.Expect(poll.Now(), usual)
			assert.True(t, g.Expects())
		})
		s.until("the waiter has looked, and sleeps again", func() bool { return !g.Expects() && g.Sleeping() })
		assert.True(t, s.far.PeerAsleep())
		g.leavesOnARecord()
	}
}

func TestARecordThatComesEarlierThanExpectedEndsTheWait(t *testing.T) {
	s := newScene(t, time.Microsecond)
	sleeper, other := s.admit(sleeping), s.admit(parked)
	for _, g := range []*guest{other, sleeper} {
		s.locked(func() { g.Expect(poll.Now(), time.Hour) })
		g.leavesOnARecord()
		s.locked(func() { assert.False(t, g.Expects(), "the next wait starts afresh") })
	}
}

func TestAPollerThatNeverSpinsExpectsNothing(t *testing.T) {
	s := newScene(t, 0)
	g := s.admit(sleeping)
	s.locked(func() {
		g.Expect(poll.Now(), 0)
		assert.True(t, g.Sleeping())
		assert.False(t, g.Expects())
	})
	g.leavesOnASignal()
}
