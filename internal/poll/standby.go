package poll

import (
	"sync/atomic"
	"time"
)

// tickPeriod is the finest that Go's timers are on an idle thread.
const tickPeriod = time.Millisecond

// standby is the timer behind the state standingBy. While waits are frequent, a goroutine
// that ends its wait is likely to be back within microseconds, so the links are not armed for
// it. Instead a timer looks in every tick, and after a whole tick with no wait, arms the links
// and stops. An idle process has no timer. A process whose calls are rare has no timer either,
// since a tick costs as much as a call's wake-up.
type standby struct {
	onTick   func(last bool)
	timer    *time.Timer
	ticking  atomic.Bool   // the timer is set, or its function is running
	inUse    bool          // a wait has ended, or KeepTicking was called, since the last tick
	lastWait time.Duration // when a wait last ended with no timer set
}

// Ticking reports whether waits are so frequent that the timer runs. It needs no lock.
func (p *Poller) Ticking() bool { return p.ticking.Load() }

// noteWait follows each wait, and reports whether a tick is due.
func (p *Poller) noteWait() (ticking bool) {
	if !p.Ticking() {
		previous := p.lastWait
		p.lastWait = Now()
		if previous == 0 || p.lastWait-previous > tickPeriod {
			return false
		}
	}
	p.KeepTicking()
	return true
}

// KeepTicking makes sure that onTick is called again, and not for the last time.
func (p *Poller) KeepTicking() {
	p.inUse = true
	p.RequestTick()
}

// RequestTick makes sure that onTick is called again.
func (p *Poller) RequestTick() {
	if !p.Ticking() {
		p.ticking.Store(true)
		p.timer.Reset(tickPeriod)
	}
}

// tick takes the lock.
func (p *Poller) tick() {
	p.mu.Lock()
	defer p.mu.Unlock()
	last := !p.inUse
	p.inUse = false
	if last {
		p.ticking.Store(false)
		p.arm()
	} else {
		p.timer.Reset(tickPeriod)
	}
	p.assignSockets() // a spinner does not see a peer's death
	p.onTick(last)
}
