package poll

import (
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Source is a link, as its poller knows it. An error from a method ends the source.
type Source interface {
	// Socket is readable when the peer has sent a wake, or has gone.
	Socket() *os.File
	// ReadRing handles the records that have arrived.
	ReadRing() error
	// ReadSocket handles one message from the socket, and then the ring.
	ReadSocket() error
	// Rung follows a ring of the source's bell, and handles the ring's records.
	Rung() error
	// Arm asks the peer for a wake after its next record. ReadRing must follow, since a
	// record that was published earlier brings no wake.
	Arm()
	// Disarm takes that request back.
	Disarm()
	// Mark notes how far the ring has been read, for Moved.
	Mark()
	// Moved reports whether ReadRing may have work. The goroutine that called Mark calls
	// Moved without the lock.
	Moved() bool
	// End tells the source's owner that nothing more will be read.
	End(cause error)
	// Discard follows End, once no call of Moved can be running.
	Discard()
}

// watched is a source with the descriptors that the poller watches for it.
type watched struct {
	Source
	socket, bell int32
}

const noBell = -1

type state uint8

// doc.go describes the states.
const (
	armed state = iota
	standingBy
	spinning
	closed
)

// Poller reads the links of one endpoint.
type Poller struct {
	mu      *sync.Mutex
	spinFor time.Duration
	sockets *socketSet
	nudged  atomic.Bool // the spinner is to take the lock and look round

	state      state
	sources    []*watched // replaced, never changed, so that a loop can outlast a removal
	ended      []Source   // that the spinner may still be looking at
	spinner    *Waiter
	sleeper    *Waiter // the one waiter that is blocked on the sockets
	dependents int     // goroutines that are parked, or inside Await
	roused     int     // waiters that were woken, and have yet to run
	closedWith error

	eager, timed pacing // of the spins that begin a wait, and of those around a due time
	standby
}

// New returns a poller that shares mu, and whose waiters spin for up to spin. While waits
// are frequent, the poller calls onTick about once a millisecond; last says that no more
// ticks follow for now. New does not need the lock.
func New(mu *sync.Mutex, spin time.Duration, onTick func(last bool)) (*Poller, error) {
	sockets, err := newSocketSet()
	if err != nil {
		return nil, err
	}
	p := &Poller{mu: mu, spinFor: usefulSpin(spin), sockets: sockets}
	p.onTick = onTick
	p.timer = time.AfterFunc(time.Hour, p.tick)
	p.timer.Stop()
	go sockets.runListener(p.listen)
	return p, nil
}

// Add starts reading a source. If the poller cannot do so, the source ends and hears why.
func (p *Poller) Add(s Source) {
	added := &watched{Source: s, socket: int32(s.Socket().Fd()), bell: noBell}
	err := p.closedWith
	if p.state != closed {
		err = p.sockets.add(added.socket)
	}
	if err != nil {
		s.End(err)
		s.Discard()
		return
	}
	p.sources = append(slices.Clip(p.sources), added)
	switch p.state {
	case armed:
		s.Arm()
	case spinning:
		p.nudged.Store(true)
	}
	p.Poll()
}

// AddBell watches an eventfd on which a source's peer signals in place of the socket. The source
// keeps the bell open until its Discard. It has at most one.
func (p *Poller) AddBell(s Source, bell *os.File) error {
	i := slices.IndexFunc(p.sources, func(other *watched) bool { return other.Source == s })
	p.sources[i].bell = int32(bell.Fd())
	return p.sockets.addBell(p.sources[i].bell)
}

// Close ends every source with a cause. It takes the lock.
func (p *Poller) Close(cause error) {
	p.mu.Lock()
	p.Poll() // a release that has arrived saves abandoning its block
	for _, s := range p.sources {
		p.remove(s, cause)
	}
	p.state, p.closedWith = closed, cause
	p.nudged.Store(true)
	p.mu.Unlock()
	p.sockets.close() // this waits for the listener, which may be waiting for the lock
}

func (p *Poller) remove(s *watched, cause error) {
	p.sources = slices.DeleteFunc(slices.Clone(p.sources), func(other *watched) bool { return other == s })
	p.sockets.remove(s.socket)
	if s.bell != noBell {
		p.sockets.remove(s.bell)
	}
	s.End(cause)
	if p.spinner == nil {
		s.Discard()
		return
	}
	p.ended = append(p.ended, s)
	p.nudged.Store(true)
}

// Poll handles the records that have arrived.
func (p *Poller) Poll() {
	for _, s := range p.sources {
		if err := s.ReadRing(); err != nil {
			p.remove(s, err)
		}
	}
}

// serve handles the sockets that are readable, and the bells that have rung.
func (p *Poller) serve(ready readySockets) {
	for _, s := range p.sources {
		var err error
		if ready.has(s.bell) {
			err = s.Rung()
		}
		if err == nil && ready.has(s.socket) {
			err = s.ReadSocket()
		}
		if err != nil {
			p.remove(s, err)
		}
	}
}

// arm leaves standingBy. In any other state, somebody is reading the links already.
func (p *Poller) arm() {
	if p.state != standingBy {
		return
	}
	p.state = armed
	for _, s := range p.sources {
		s.Arm()
	}
	p.Poll()
}

// standBy leaves armed.
func (p *Poller) standBy() {
	if p.state != armed {
		return
	}
	p.state = standingBy
	for _, s := range p.sources {
		s.Disarm()
	}
}

// assignSockets gives the sockets to the listener, unless a waiter sleeps on them.
func (p *Poller) assignSockets() {
	if p.state != closed {
		p.sockets.setListening(p.sleeper == nil)
	}
}

// listen is the listener's work. It takes the lock.
func (p *Poller) listen() (open bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.state != closed && p.sleeper == nil {
		p.serve(p.sockets.peek())
	}
	return p.state != closed
}

var started = time.Now()

// Now reads the monotonic clock alone, at half the cost of time.Now. It needs no lock.
func Now() time.Duration { return time.Since(started) }
