package badpeer

import (
	"math"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

const featureExpect, kindExpect = 8, 129

// takeCallAfterAPause has the real backend call a mock that has been asleep for a while.
func (m *mock) takeCallAfterAPause() {
	m.epoch++
	m.own.word(sleepAt).Store(m.epoch)
	time.Sleep(5 * time.Millisecond)
	m.begin(usual).finish()
}

func TestAStubThatOffersTheFeatureIsToldOfACallAhead(t *testing.T) {
	againstEach(t, []string{"go", "c"}, roles[1:], func(t *testing.T, w *world) {
		m := w.connectOffering(featureExpect)
		spins := runtime.NumCPU() > 1
		m.await("the stub is told, unless the backend has one core", func() bool {
			m.takeCallAfterAPause()
			return m.kinds[kindExpect] > 0 == spins
		})
		assert.LessOrEqual(t, m.kinds[kindExpect], m.kinds[kindCall])
	})
}

func TestAStubWithoutTheFeatureIsNeverToldOfACallAhead(t *testing.T) {
	against(t, roles[1:], func(t *testing.T, w *world) {
		m := w.connect()
		for range 30 {
			m.takeCallAfterAPause()
		}
		assert.Zero(t, m.kinds[kindExpect])
	})
}

// A backend may say that a call is on its way, and then drop the request.
func TestAStubSleepsAgainIfAnExpectedCallNeverComes(t *testing.T) {
	against(t, roles[:1], func(t *testing.T, w *world) {
		m := w.connectOffering(featureExpect)
		seen := m.begin(usual).finish()
		for _, nanoseconds := range []uint32{0, 2_000_000, math.MaxUint32} {
			time.Sleep(5 * time.Millisecond)
			m.send(record{kind: kindExpect, arg: nanoseconds})
			m.await("the stub has read the record, and stays asleep", func() bool {
				epoch := m.peer.word(sleepAt).Load()
				time.Sleep(20 * time.Millisecond)
				return epoch != 0 && epoch == m.peer.word(sleepAt).Load() && m.peer.word(headAt).Load() == m.written
			})
		}
		assert.Equal(t, seen, m.begin(usual).finish())
	})
}
