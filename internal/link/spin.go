package link

import (
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// spinner is the poller that a goroutine of this process is spinning in, if any.
// A second spinner would only take a core from the peers.
var spinner atomic.Pointer[Poller]

// usefulSpin returns no time at all on one core, where spinning keeps the peer from running.
func usefulSpin(spin time.Duration) time.Duration {
	if runtime.NumCPU() == 1 {
		return 0
	}
	return spin
}

// loneYield is more than a yield takes if nothing else wants the core. If something does, the spin kept it waiting.
const loneYield = 10 * time.Microsecond

// spin reads the rings until w is signalled or the time is up, and reports which.
func (p *Poller) spin(w *Waiter, payloadBytes int) bool {
	// A caller that always spins never yields its thread, and would starve those it has woken.
	if p.spinFor <= 0 || p.unparking.Load() > 0 || !spinner.CompareAndSwap(nil, p) {
		return false
	}
	p.mu.Lock()
	if p.pacing.due() {
		p.disarm()
		// Most waits end within the first round, and never read the clock.
		var start time.Duration
		crowded := false
		for !p.spinRound(w) {
			if now := Now(); start == 0 {
				start = now
			} else if now-start >= p.spinFor+passTime(payloadBytes) {
				break
			} else if now-start >= p.spinFor {
				// The kernel may have woken the peer on this very core.
				_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
				crowded = crowded || Now()-now > loneYield
			}
			p.mu.Unlock() // let a new link, or a peer's death, in
			p.mu.Lock()
		}
		p.pacing.record(w.signalled() && !crowded)
	}
	p.mu.Unlock()
	spinner.Store(nil)
	return w.signalled()
}

// passTime is about what one pass over a payload and one over its answer take. A
// peer that does no more is spun for, since two wake-ups would add a fifth to its
// time. Past a millisecond they add little, and a slower peer is left to spinPacing.
func passTime(payloadBytes int) time.Duration {
	const bytesPerNanosecond = 4
	return min(time.Duration(payloadBytes/bytesPerNanosecond), time.Millisecond)
}

func (p *Poller) spinRound(w *Waiter) bool {
	for range 1 + 128/(len(p.links)+1) {
		if p.drain(); w.signalled() {
			return true
		}
		relax()
	}
	return false
}

// spinPacing stops spinning while it does not pay: when the peer is slow, or has
// no core to run on. After each miss in a row it sits out twice as many waits.
type spinPacing struct{ misses, skip int }

const maxSpinSkips = 128

func (s *spinPacing) due() bool {
	if s.skip > 0 {
		s.skip--
		return false
	}
	return true
}

func (s *spinPacing) record(hit bool) {
	if hit {
		s.misses = 0
		return
	}
	if s.skip = 1 << s.misses / 4; s.skip < maxSpinSkips {
		s.misses++
	}
}

var started = time.Now()

// Now reads the monotonic clock alone, at half the cost of time.Now.
func Now() time.Duration { return time.Since(started) }
