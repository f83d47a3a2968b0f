package link

import (
	"runtime"
	"sync/atomic"
	"time"
)

// The states of a Waiter.
const (
	awake     = iota
	signalled // until Wait returns
	parked    // on its channel, while another goroutine reads the links
	asleep    // on the sockets
)

// Waiter is a signal that one goroutine at a time waits for. Signals do not add
// up, and may be stale, so wait in a loop on a condition.
type Waiter struct {
	poller *Poller
	state  atomic.Uint32
	unpark chan struct{}
}

// NewWaiter returns a waiter that reads p's links while it waits.
func (p *Poller) NewWaiter() *Waiter { return &Waiter{poller: p, unpark: make(chan struct{}, 1)} }

// Signal ends the current or the next Wait. Any goroutine may call it, under any lock.
func (w *Waiter) Signal() {
	switch w.state.Swap(signalled) {
	case parked:
		w.poller.blocked.Add(-1)
		w.unpark <- struct{}{}
	case asleep:
		w.poller.sockets.interrupt()
	}
}

// Wait returns after a Signal. The caller holds no lock.
func (w *Waiter) Wait() {
	if p := w.poller; !w.signalled() {
		if !p.spin(w) {
			p.block(w)
		}
		p.leave()
	}
	w.state.Store(awake)
}

func (w *Waiter) signalled() bool { return w.state.Load() == signalled }

// block waits with no use of the processor.
func (p *Poller) block(w *Waiter) {
	p.blocked.Add(1)
	p.arm()
	if p.sleeper.CompareAndSwap(false, true) {
		open := true
		for open && w.state.CompareAndSwap(awake, asleep) {
			var ready readySockets
			ready, open = p.sockets.wait()
			w.state.CompareAndSwap(asleep, awake)
			p.serve(ready)
		}
		if open {
			p.sleeper.Store(false)
		}
	}
	if w.state.CompareAndSwap(awake, parked) {
		<-w.unpark
	} else {
		p.blocked.Add(-1)
	}
}

// leave passes on the reading of the links when a goroutine stops doing it.
func (p *Poller) leave() {
	if p.blocked.Load() > 0 {
		p.Cover()
	}
	p.attend()
}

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

// spin reads the rings until w is signalled or the time is up, and reports which.
func (p *Poller) spin(w *Waiter) bool {
	if p.spinFor <= 0 || !spinner.CompareAndSwap(nil, p) {
		return false
	}
	p.mu.Lock()
	if p.pacing.due() {
		p.disarm()
		// Most waits end within the first round, and never read the clock.
		var giveUp time.Duration
		for !p.spinRound(w) {
			if now := Now(); giveUp == 0 {
				giveUp = now + p.spinFor
			} else if now >= giveUp {
				break
			}
			p.mu.Unlock() // let a new link, or a peer's death, in
			p.mu.Lock()
		}
		p.pacing.record(w.signalled())
	}
	p.mu.Unlock()
	spinner.Store(nil)
	return w.signalled()
}

func (p *Poller) spinRound(w *Waiter) bool {
	for range 1 + 512/(len(p.links)+1) {
		if p.drain(); w.signalled() {
			return true
		}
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
