package poll_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/tensorduct/tensorduct/internal/poll"
	"github.com/tensorduct/tensorduct/internal/wire"
)

// Waiters spin, sleep, park and stay away, with right and wrong expectations, while signals
// come from the ring and from outside.
func TestNoWakeIsLost(t *testing.T) {
	const goroutines, rounds = 5, 1000
	for _, setting := range []struct {
		spin     time.Duration
		features wire.Features
	}{{0, 0}, {0, wire.FeatureBell}, {time.Microsecond, wire.FeatureBell}, {50 * time.Microsecond, 0}, {50 * time.Microsecond, wire.FeatureBell}} {
		o, echo := newOwner(t, setting.spin), newOwner(t, 0)
		echo.features = setting.features
		near, far := o.connect(echo)
		var waiters [goroutines]*poll.Waiter
		var answers [goroutines]uint32
		var answered [goroutines]chan struct{}
		for i := range waiters {
			waiters[i], answered[i] = o.NewWaiter(), make(chan struct{}, rounds)
		}
		answer := func(h wire.Header) {
			answers[h.ID] = h.Arg
			waiters[h.ID].Signal()
			answered[h.ID] <- struct{}{}
		}
		o.locked(func() { near.Start(handlerFunc(answer)) })
		echo.locked(func() { far.Start(handlerFunc(far.Notify)) })

		finished := 0
		for i, w := range waiters {
			go func() {
				random := rand.New(rand.NewPCG(uint64(i), 5))
				soon := func() time.Duration { return time.Duration(random.IntN(400)) * time.Microsecond }
				for round := uint32(1); round <= uint32(rounds*(i+1)/goroutines); round++ {
					h := wire.Header{Kind: wire.KindCredit, Arg: round, ID: uint64(i)}
					switch random.IntN(100) {
					case 0:
						time.Sleep(3 * poll.TickPeriod)
						near.Notify(h)
					case 1, 2, 3:
						time.AfterFunc(soon(), func() { o.locked(func() { answer(h) }) })
					default:
						near.Notify(h)
					}
					o.mu.Lock()
					switch random.IntN(20) {
					case 0:
						o.Await(func() { <-answered[i] })
					case 1, 2:
						waiters[random.IntN(goroutines)].Expect(poll.Now(), soon())
						fallthrough
					default:
						for answers[i] != round {
							w.Wait(0)
						}
						<-answered[i]
					}
					o.mu.Unlock()
				}
				o.locked(func() { finished++ })
			}()
		}
		o.until("every waiter has had its answers", func() bool { return finished == goroutines })
		o.until("the idle poller has no timer, and a listener", o.Idle)
		o.until("the link is armed", far.PeerAsleep)
	}
}
