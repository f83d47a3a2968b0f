// Package poll is how the goroutines of one endpoint wait for records.
//
// A [Poller] has no goroutine of its own in a call's path, since waking a goroutine costs
// more than the call. Whoever waits for a record reads the rings, for all: first spinning, and
// then asleep on the sockets.
//
// # States
//
// A poller is in one of four states. Each but the last says who will read the next record.
//
//	state       the links   the next record is read by
//	standingBy  disarmed    the next waiter, or else the tick
//	spinning    disarmed    the one waiter that spins
//	armed       armed       the one waiter that sleeps on the sockets, or else the listener
//	closed      ended       nobody
//
//	             a wait begins, or its signal falls due
//	standingBy ─────────────────────────────────────────▶ spinning
//	  │   ▲    ◀─────────────────────────────────────────  ▲   │
//	  │   │      a wait ends, and waits are frequent       │   │ the spin's time is up, or the wait
//	  │   │                                         a wait │   │ ends and others still wait, or
//	  │   │ a wait ends, and waits are frequent     begins │   │ waits are rare
//	  │   └──────────────────────────────── armed ─────────┘   │
//	  └───────────────────────────────────▶       ◀────────────┘
//	    a whole tick passes with no wait, or a wait may not spin
//
// tests/spec/poller.pml is a model of these states, which SPIN checks for lost wake-ups.
//
// # The lock
//
// A poller shares one lock with its owner. Every method needs that lock held unless it says
// otherwise, and the poller holds the lock when it calls a [Source] or the owner.
package poll
