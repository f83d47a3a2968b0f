package poll

import (
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// processSpins is set while a goroutine of this process spins, in any poller. A second
// spinner would only take a core from the peers.
var processSpins atomic.Bool

// usefulSpin returns no time at all on one core, where spinning keeps the peer from running.
func usefulSpin(spin time.Duration) time.Duration {
	if runtime.NumCPU() == 1 {
		return 0
	}
	return spin
}

// Spins reports whether waiters ever spin. It needs no lock.
func (p *Poller) Spins() bool { return p.spinFor > 0 }

// maySpin is false while a woken waiter has yet to run: a caller that always spins never
// yields its thread, and would starve those that it has woken.
func (p *Poller) maySpin() bool {
	return p.spinFor > 0 && p.roused == 0 && p.state != closed && !processSpins.Load()
}

// spinClock is the time of one spin.
type spinClock struct {
	now, yieldFrom, end time.Duration
	crowded             bool // another thread wanted the core
}

// spin reads the rings until w is signalled or a time has passed, and tells pace which.
// It leaves the poller standing by.
func (p *Poller) spin(w *Waiter, limit time.Duration, pace *pacing) {
	if !processSpins.CompareAndSwap(false, true) {
		return
	}
	p.standBy()
	p.state, p.spinner = spinning, w
	start := Now()
	clock := spinClock{now: start, yieldFrom: start, end: start + limit}
	// After a pause the kernel often wakes the peer on this very core, so the spin yields from its
	// start. In a tight loop a yield would delay most replies.
	if p.Ticking() {
		clock.yieldFrom += p.spinFor
	}
	for !w.signalled && clock.now < clock.end && p.state == spinning {
		sources := p.sources
		for _, s := range sources {
			s.Mark()
		}
		w.place = onRings
		p.mu.Unlock()
		p.watch(sources, &clock)
		p.mu.Lock()
		w.place = elsewhere
		if p.nudged.Load() {
			p.nudged.Store(false)
			p.discardEnded()
		}
		p.Poll()
		if !w.signalled {
			clock.now = Now()
		}
	}
	p.spinner, w.seenAt = nil, clock.now
	p.discardEnded()
	if p.state == spinning {
		p.state = standingBy
	}
	pace.record(w.signalled && !clock.crowded)
	processSpins.Store(false)
}

// loneYield is more than a yield takes if nothing else wants the core.
const loneYield = 10 * time.Microsecond

// looksPerReading is how many rings are looked at between two readings of the clock, each of
// which takes as long as ten looks.
const looksPerReading = 64

// watch runs without the lock, until there is something to look at or the time is up.
func (p *Poller) watch(sources []*watched, clock *spinClock) {
	for {
		for looks := 0; looks < looksPerReading; looks += len(sources) + 1 {
			for _, s := range sources {
				if s.Moved() {
					return
				}
			}
		}
		clock.now = Now()
		if clock.now >= clock.end || p.nudged.Load() {
			return
		}
		if clock.now >= clock.yieldFrom {
			_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
			clock.crowded = clock.crowded || Now()-clock.now > loneYield
		}
	}
}

func (p *Poller) discardEnded() {
	for _, s := range p.ended {
		s.Discard()
	}
	p.ended = nil
}

// passTime is about what one pass over a payload and one over its answer take. A
// peer that does no more is spun for, since two wake-ups would add a fifth to its
// time. Past a millisecond they add little, and a slower peer is left to pacing.
func passTime(payloadBytes int) time.Duration {
	const bytesPerNanosecond = 4
	return min(time.Duration(payloadBytes/bytesPerNanosecond), time.Millisecond)
}

// pacing stops spinning while it does not pay: when the peer is slow, or has
// no core to run on. After each miss in a row it sits out twice as many waits.
type pacing struct{ misses, skip int }

const maxSpinSkips = 128

// due counts a wait, and reports whether the wait may spin.
func (s *pacing) due() bool {
	if s.skip > 0 {
		s.skip--
		return false
	}
	return true
}

func (s *pacing) record(hit bool) {
	if hit {
		s.misses = 0
		return
	}
	s.skip = 1 << s.misses / 4
	if s.skip < maxSpinSkips {
		s.misses++
	}
}
