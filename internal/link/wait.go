package link

import "sync/atomic"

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
		w.poller.unparking.Add(1)
		w.unpark <- struct{}{}
	case asleep:
		w.poller.sockets.interrupt()
	}
}

// Wait returns after a Signal. The caller holds no lock. payloadBytes is how much
// the peer is expected to read or write first, if that is known.
func (w *Waiter) Wait(payloadBytes int) {
	if p := w.poller; !w.signalled() {
		if !p.spin(w, payloadBytes) {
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
		p.unparking.Add(-1)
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
