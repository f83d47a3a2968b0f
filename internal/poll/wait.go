package poll

import "time"

// place says where a waiter's goroutine is.
type place uint8

const (
	elsewhere place = iota // outside Wait, or inside with the lock held
	onRings                // spinning
	onSockets              // asleep, as the poller's sleeper
	onChannel              // parked, while another goroutine reads the links
	onItsWay               // woken from the sockets or the channel, and yet to take the lock
)

// Waiter is a signal that one goroutine at a time waits for, as on a [sync.Cond].
type Waiter struct {
	poller    *Poller
	unpark    chan struct{}
	place     place
	signalled bool
	expected  window
	seenAt    time.Duration
}

// NewWaiter returns a waiter that reads p's links while it waits. It needs no lock.
func (p *Poller) NewWaiter() *Waiter { return &Waiter{poller: p, unpark: make(chan struct{}, 1)} }

// Signal ends the current Wait, if there is one.
func (w *Waiter) Signal() {
	w.signalled = true
	if w.place != elsewhere {
		w.rouse()
	}
}

// SignalAfter takes no lock itself, and has the waiter signalled after a delay.
func (w *Waiter) SignalAfter(delay time.Duration) *time.Timer {
	return time.AfterFunc(delay, func() {
		w.poller.mu.Lock()
		defer w.poller.mu.Unlock()
		w.Signal()
	})
}

// Expect says that the current or next Wait is likely to end when a usual time has passed
// since a start. The waiter then sleeps until shortly before, and spins until shortly after.
func (w *Waiter) Expect(start, usual time.Duration) {
	// Frequent waits are left to the spin that begins each. That also bounds the time
	// spent in windows, since the others are a tick apart.
	if w.poller.Spins() && !w.poller.Ticking() && w.poller.timed.due() {
		w.expected = windowAround(start, usual)
		w.rouse()
	}
}

// rouse has the waiter's goroutine take the lock and look round.
func (w *Waiter) rouse() {
	p := w.poller
	switch w.place {
	case onRings:
		p.nudged.Store(true)
	case onSockets:
		w.place = onItsWay
		p.roused++
		p.sockets.interrupt()
	case onChannel:
		w.place = onItsWay
		p.roused++
		p.dependents--
		w.unpark <- struct{}{}
	}
}

// Wait unlocks the lock until a Signal. Call it in a loop on a condition. payloadBytes is
// how much the peer is expected to read or write first. If the waiter was spinning, Wait
// returns the time at which the record came, and otherwise zero.
func (w *Waiter) Wait(payloadBytes int) (seenAt time.Duration) {
	p := w.poller
	w.signalled, w.seenAt = false, 0
	p.Poll()
	if !w.signalled && !w.expected.isSet() && p.maySpin() && p.eager.due() {
		p.spin(w, p.spinFor+passTime(payloadBytes), &p.eager)
	}
	for !w.signalled {
		p.waitSlowly(w)
	}
	w.expected = window{}
	p.leave()
	return w.seenAt
}

// waitSlowly makes one step of a wait that has outlasted its first spin.
func (p *Poller) waitSlowly(w *Waiter) {
	if w.expected.isSet() && Now() >= w.expected.opens {
		left := w.expected.closes - Now()
		w.expected = window{}
		if left > 0 && p.maySpin() {
			p.spin(w, left, &p.timed)
		}
		return
	}
	w.seenAt = 0
	p.arm()
	switch {
	case w.signalled:
	case p.sleeper == nil && p.state != closed:
		p.sleep(w)
	default:
		p.park(w)
	}
}

// sleep blocks on the sockets, once, and serves them.
func (p *Poller) sleep(w *Waiter) {
	p.sleeper, w.place = w, onSockets
	p.assignSockets()
	p.sockets.setAlarm(w.expected.opens)
	p.mu.Unlock()
	ready := p.sockets.wait()
	p.mu.Lock()
	if w.place == onItsWay {
		p.roused--
		p.sockets.resume()
	}
	p.sleeper, w.place = nil, elsewhere
	if p.state != closed {
		p.sockets.setAlarm(0)
	}
	p.serve(ready)
}

// park blocks until the waiter is roused.
func (p *Poller) park(w *Waiter) {
	w.place = onChannel
	p.dependents++
	p.mu.Unlock()
	<-w.unpark
	p.mu.Lock()
	w.place = elsewhere
	p.roused--
}

// leave decides who reads the links after a wait has ended.
func (p *Poller) leave() {
	frequent := p.noteWait()
	if frequent && p.dependents == 0 && p.sleeper == nil {
		p.standBy()
		return
	}
	p.arm()
	p.assignSockets()
}

// Await unlocks the lock while work blocks, or runs long, and has each record read as
// soon as it comes. With a plain unlock, a record may wait for two ticks.
func (p *Poller) Await(work func()) {
	p.dependents++
	p.arm()
	p.assignSockets()
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		p.dependents--
	}()
	work()
}
