package link

import (
	"sync/atomic"
	"time"
)

// tickPeriod is the finest that Go's timers are on an idle thread.
const tickPeriod = time.Millisecond

// standby reads the links when no waiter does. A goroutine that leaves the poller
// is likely to be back within microseconds, so nothing is woken to replace it.
// Instead a timer looks in every tick, and after a whole one with no reader, it
// arms the links, starts a listener and stops: an idle process has no timer.
// Nor has one whose calls come seldom, since each tick costs as much as a call's wake-up.
type standby struct {
	onTick   func(last bool)
	timer    *time.Timer
	listener func()       // p.listen, bound once so that starting it does not allocate
	ticking  atomic.Bool  // the timer is set, or its function is running
	attended atomic.Bool  // the rings were read since the last tick
	lastRead atomic.Int64 // when they were last read with no timer set
}

func (p *Poller) startStandby(onTick func(last bool)) {
	p.onTick, p.listener = onTick, p.listen
	p.timer = time.AfterFunc(time.Hour, p.tick)
	p.timer.Stop()
}

// attend notes that the rings were just read.
func (p *Poller) attend() {
	if !p.Ticking() {
		if now := Now(); now-time.Duration(p.lastRead.Swap(int64(now))) > tickPeriod {
			p.Cover()
			return
		}
	}
	if !p.attended.Load() {
		p.attended.Store(true)
	}
	p.RequestTick()
}

// Ticking reports whether the poller is in such use that a tick costs nothing more.
func (p *Poller) Ticking() bool { return p.ticking.Load() }

// RequestTick makes sure that onTick is called again.
func (p *Poller) RequestTick() {
	if !p.ticking.Load() && p.ticking.CompareAndSwap(false, true) {
		p.timer.Reset(tickPeriod)
	}
}

func (p *Poller) tick() {
	if !p.attended.Swap(false) {
		p.ticking.Store(false)
		p.onTick(true)
		p.Cover()
		return
	}
	if !p.sleeper.Load() {
		p.serve(p.sockets.peek()) // a spinner does not see a peer's death
	}
	p.onTick(false)
	p.timer.Reset(tickPeriod)
}

// Cover has the links read from now on, with no wait for a tick. Call it, with
// no lock held, before staying away from the poller while others depend on it.
func (p *Poller) Cover() {
	p.arm()
	if p.sleeper.CompareAndSwap(false, true) {
		go p.listener()
	}
}

// listen is the sleeper while no waiter is. Each wake that it passes on costs a
// second one, so it gives the job back when they come often.
func (p *Poller) listen() {
	for last := -tickPeriod; ; {
		ready, open := p.sockets.wait()
		if !open {
			return
		}
		p.serve(ready)
		now := Now()
		if now-last < tickPeriod && p.blocked.Load() == 0 {
			break
		}
		last = now
	}
	p.sleeper.Store(false)
	p.leave()
}
