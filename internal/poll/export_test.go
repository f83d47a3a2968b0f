package poll

import "time"

// All of this needs the poller's lock.

// TickPeriod is the time between two ticks.
const TickPeriod = tickPeriod

// SetSpin has waiters spin for a time, even on one core.
func (p *Poller) SetSpin(spin time.Duration) { p.spinFor = spin }

// Idle reports whether the poller has no timer and no waiter, and has left the links to the listener.
func (p *Poller) Idle() bool {
	return p.state == armed && !p.Ticking() && p.spinner == nil && p.sleeper == nil && p.dependents == 0 && p.roused == 0
}

// StandsBy reports whether the next record is left to the next waiter, or to the tick.
func (p *Poller) StandsBy() bool { return p.state == standingBy }

// Spinning reports whether the waiter's goroutine watches the rings.
func (w *Waiter) Spinning() bool { return w.place == onRings }

// Sleeping reports whether the waiter's goroutine is blocked on the sockets.
func (w *Waiter) Sleeping() bool { return w.place == onSockets }

// Parked reports whether the waiter's goroutine leaves the links to another.
func (w *Waiter) Parked() bool { return w.place == onChannel }

// Expects reports whether the waiter has yet to spin for a signal that it was told to expect.
func (w *Waiter) Expects() bool { return w.expected.isSet() }
