package stub

import (
	"sync"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/pool"
)

// regulator keeps a stub's running calls within the overdraft, by starting no call for a
// caller whose unreleased replies are over its share. Nothing waits in a circle, because
// the call that has been in flight longest can always go on:
//
//   - A caller's oldest call waits only for replies to earlier calls, since the caller may
//     be reading in order.
//   - Of the handlers that call other models, the oldest is urged, and so are its nested
//     calls. An urged call is never held back.
//
// server.mu guards it, and the functions of this file need that lock unless they take it.
type regulator struct {
	holding map[*peer]struct{} // that may have held calls
	nesting map[*call]struct{} // running calls that have turned to other models
	due     bool               // regulate will run
}

// holdBack takes a call off the queue if it must not start yet, and reports whether it did.
func (s *server) holdBack(c *call) bool {
	p := c.peer
	if c.urged || p.held.head == nil && !s.endpoint.Memory.OverShare(p.link.LentBytes()) {
		return false
	}
	s.queue.remove(c)
	p.held.push(c)
	s.holding[p] = struct{}{}
	s.regulateSoon()
	s.reviewRoom()
	return true
}

func (s *server) regulateSoon() {
	if !s.due {
		s.due = true
		time.AfterFunc(pool.RecheckPeriod, s.regulate)
	}
}

// regulate takes the lock. It runs for as long as any call is held or nesting.
func (s *server) regulate() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.due = false
	s.endpoint.Poller.Poll() // a release wakes nobody
	for p := range s.holding {
		p.reviewHeld()
		if p.held.head == nil {
			p.stall = pool.Stall{}
			delete(s.holding, p)
		}
	}
	if leader := s.leader(); leader != nil {
		leader.origin.Urge()
	}
	s.reviewRoom()
	if len(s.holding)+len(s.nesting) > 0 {
		s.regulateSoon()
	}
}

// reviewHeld queues the held calls again once the caller is within its share. A held call fails at
// its deadline or, if it has none, when the caller has released nothing for as long as the wait limit.
func (p *peer) reviewHeld() {
	if p.held.head == nil {
		return // and the link may have ended
	}
	s, lent := p.server, p.link.LentBytes()
	if !s.endpoint.Memory.OverShare(lent) {
		for p.held.tail != nil {
			p.held.tail.resume()
		}
		return
	}
	stalled := p.stall.Observe(lent) >= s.endpoint.Memory.WaitLimit
	why := sync.OnceValue(p.pool.ErrOverShare)
	for c, next := p.held.head, (*call)(nil); c != nil; c = next {
		next = c.next
		if c.expired() {
			c.cancel(fault.With(codes.DeadlineExceeded, why()))
		} else if stalled && c.deadline.IsZero() {
			c.cancel(why())
		}
	}
}

// resume moves a held call to the front of the queue, where it was.
func (c *call) resume() {
	c.queue.remove(c)
	c.server.queue.pushFront(c)
	c.server.perform(c.server.scheduler.recruit())
}

// urge obeys the caller's record.
func (c *call) urge() {
	c.urged = true
	if c.queue == &c.peer.held {
		c.resume()
	} else if c.origin != nil {
		c.origin.Urge()
	}
}

// beginNesting takes the lock.
func (h Call) beginNesting() {
	s := h.call.server
	s.mu.Lock()
	defer s.mu.Unlock()
	if h.current() {
		s.nesting[h.call] = struct{}{}
		s.regulateSoon()
	}
}

// leader returns the oldest nesting call that does not wait for its caller to read, if there is one.
func (s *server) leader() (leader *call) {
	oldest := map[*peer]*call{}
	for c := range s.nesting {
		if other := oldest[c.peer]; c.credit > 0 && !c.peer.closed && (other == nil || c.serial() < other.serial()) {
			oldest[c.peer] = c
		}
	}
	for p, c := range oldest {
		overShare := s.endpoint.Memory.OverShare(p.link.LentBytes()) && s.endpoint.Memory.OverShare(p.link.LentBefore(c.serial()))
		if !overShare && (leader == nil || c.serial() < leader.serial()) {
			leader = c
		}
	}
	return leader
}

// heldAgainst takes the lock. It returns what a handler waits for before its first large
// output: its caller's unreleased replies, or the outputs that other handlers are making.
// Handlers start side by side, so many may have started before the budget was overdrawn.
func (p *peer) heldAgainst(origin *pool.Origin) int {
	s := p.server
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.closed || s.scheduler.running() >= s.scheduler.limit {
		return 0 // the last worker does not wait, or no other caller would be served
	}
	lent := p.link.LentBefore(origin.Serial)
	for _, c := range p.slots {
		if c != nil && c.serial() < origin.Serial {
			lent = p.link.LentBytes()
			break
		}
	}
	return max(lent, int(s.unsentBytes.Load()))
}

// awaitReader follows a large response. It waits while the caller is over its
// share and has responses to read. A caller that keeps all that it reads is waited for too,
// once it has the whole budget.
func (c *call) awaitReader() error {
	s := c.server
	var stall pool.Stall
	for c.cause == nil && !c.expired() {
		lent := c.peer.link.LentBytes()
		unread, hoarding := c.credit < c.window, !c.urged && lent > s.endpoint.Memory.BudgetBytes()
		if !unread && !hoarding || !s.endpoint.Memory.OverShare(lent) {
			break
		} else if stall.Observe(lent) >= s.endpoint.Memory.WaitLimit && c.deadline.IsZero() {
			return c.peer.pool.ErrOverShare()
		}
		recheck := c.credited.SignalAfter(pool.RecheckPeriod)
		c.credited.Wait(0)
		recheck.Stop()
	}
	return nil // the next Send reports a cancel
}
