package link

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Poller reads the links of one endpoint. It has no goroutine of its own in a
// call's path, since waking one costs more than the call: whoever waits for a
// record reads the rings, for all, first spinning and then asleep on the sockets.
//
// At any time one of these holds, so that no record is left unread:
//   - a goroutine is spinning;
//   - the links are armed, and the sleeper, a waiter or else a listener started
//     for the purpose, is blocked on their sockets;
//   - nobody is waiting, and the standby's next tick is due (standby.go).
//
// It is safe for concurrent use.
type Poller struct {
	spinFor time.Duration
	sockets *socketSet
	standby

	sleeper   atomic.Bool  // a goroutine has the job of blocking on the sockets
	blocked   atomic.Int32 // waiters that have stopped spinning
	unparking atomic.Int32 // waiters that are signalled, and have yet to run

	mu     sync.Mutex // held while reading rings or sockets
	links  []*Link    // replaced, never changed, so that a loop can outlast a removal
	armed  bool       // all links are
	closed bool
	pacing spinPacing
}

// NewPoller returns a poller whose waiters spin for up to spin. While it is in
// use, it calls onTick about once a millisecond, with no lock held; last says
// that no more ticks follow until the next use.
func NewPoller(spin time.Duration, onTick func(last bool)) (*Poller, error) {
	sockets, err := newSocketSet()
	if err != nil {
		return nil, err
	}
	p := &Poller{spinFor: usefulSpin(spin), sockets: sockets}
	p.startStandby(onTick)
	return p, nil
}

// Add starts reading an accepted link. It always takes the link over: if it
// cannot serve it, the link ends and the handler hears why.
func (p *Poller) Add(l *Link, handler Handler) {
	l.handler = handler
	p.mu.Lock()
	if p.closed {
		l.end(ErrClosed)
	} else if err := p.sockets.add(l.socket); err != nil {
		l.end(err)
	} else {
		p.links = append(slices.Clip(p.links), l)
		if p.armed {
			l.arm()
		}
		p.drain()
	}
	p.mu.Unlock()
	p.Cover()
}

// Close ends every link with a cause, and returns once their handlers have heard.
func (p *Poller) Close(cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.drain() // a release that has arrived saves abandoning its block
	for _, l := range p.links {
		p.remove(l, cause)
	}
	p.closed = true
	p.sockets.close()
}

func (p *Poller) remove(l *Link, cause error) {
	p.links = slices.DeleteFunc(slices.Clone(p.links), func(other *Link) bool { return other == l })
	p.sockets.remove(l.socket)
	l.end(cause)
}

// Poll handles the records that have arrived, unless another goroutine is doing so.
// Like Cover, it must be called with no lock held.
func (p *Poller) Poll() {
	if p.mu.TryLock() {
		p.drain()
		p.mu.Unlock()
	}
	p.attend()
}

func (p *Poller) drain() {
	for _, l := range p.links {
		if err := l.drain(); err != nil {
			p.remove(l, err)
		}
	}
}

// arm asks every peer for a wake, then looks once more. A spinner makes that
// needless, and sees to it when it stops.
func (p *Poller) arm() {
	if spinner.Load() == p {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.armed {
		p.armed = true
		for _, l := range p.links {
			l.arm()
		}
	}
	p.drain()
}

func (p *Poller) disarm() {
	if p.armed {
		p.armed = false
		for _, l := range p.links {
			l.disarm()
		}
	}
}

// serve handles the sockets that are readable.
func (p *Poller) serve(ready readySockets) {
	if len(ready) == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.links {
		if ready.has(l.socket) {
			if err := l.serveSocket(); err != nil {
				p.remove(l, err)
			}
		}
	}
}
