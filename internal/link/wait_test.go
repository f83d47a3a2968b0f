package link

import (
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tensorduct/tensorduct/internal/testkit"
)

type handlerFunc func(Header)

func (f handlerFunc) Receive(h Header, _ Body) error {
	f(h)
	return nil
}

func (handlerFunc) Closed(error) {}

// Waiters spin, sleep and park, while signals come from the ring and from outside.
func TestNoWakeIsLost(t *testing.T) {
	const goroutines, rounds = 5, 1000
	for _, spin := range []time.Duration{0, time.Microsecond, 50 * time.Microsecond} {
		a, b := connect(t, newEndpoint(t), newEndpoint(t))
		poller := a.pool.Poller
		poller.spinFor = spin
		var waiters [goroutines]*Waiter
		var answers [goroutines]atomic.Uint32
		for i := range waiters {
			waiters[i] = poller.NewWaiter()
		}
		answer := func(h Header) {
			answers[h.ID].Store(h.Arg)
			waiters[h.ID].Signal()
		}
		poller.Add(a.Link, handlerFunc(answer))
		b.pool.Poller.Add(b.Link, handlerFunc(b.Notify))

		var finished atomic.Int32
		for i := range waiters {
			go func() {
				random := rand.New(rand.NewPCG(uint64(i), 5))
				for round := uint32(1); round <= uint32(rounds*(i+1)/goroutines); round++ {
					h := Header{Kind: KindCredit, Arg: round, ID: uint64(i)}
					switch random.IntN(100) {
					case 0:
						time.Sleep(3 * tickPeriod)
						a.Notify(h)
					case 1, 2, 3:
						time.AfterFunc(time.Duration(random.IntN(100))*time.Microsecond, func() { answer(h) })
					default:
						a.Notify(h)
					}
					for answers[i].Load() != round {
						waiters[i].Wait(0)
					}
				}
				finished.Add(1)
			}()
		}
		testkit.Eventually(t, "every waiter has had its answers", func() bool { return finished.Load() == goroutines })
		testkit.Eventually(t, "the idle poller has no timer, and a listener", func() bool {
			return !poller.ticking.Load() && poller.sleeper.Load() && a.sleep.Load() != 0
		})
		assert.Zero(t, poller.blocked.Load())
	}
}

func TestSpinningBacksOffAndResumes(t *testing.T) {
	var pacing spinPacing
	spins := func(waits int, hit bool) (count int) {
		for range waits {
			if pacing.due() {
				pacing.record(hit)
				count++
			}
		}
		return count
	}
	assert.Equal(t, 3, spins(3, false), "a stray miss costs no spin")
	assert.Less(t, spins(10000, false), 100)
	spins(maxSpinSkips, true)
	assert.Equal(t, 100, spins(100, true))
}
