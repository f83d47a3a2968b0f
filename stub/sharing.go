package stub

import (
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/wire"
)

// invitationTime is how long room is kept for a backend that may be stopped.
const invitationTime = 20 * time.Millisecond

// sharing is this instance's part in the model's one queue, by docs/queue-protocol.md: it publishes its
// room, invites the calls that handles hold, and hands back those that it cannot start. server.mu guards this file.
type sharing struct {
	sharedLinks int
	offers      map[*peer]struct{} // backends that hold calls
	invitation  invitation
}

// invitation is room that is kept for a backend's calls. The zero invitation is none.
type invitation struct {
	to    *peer
	room  int
	timer *time.Timer
}

// room returns how many more calls the instance could start now.
func (s *server) room() int {
	switch {
	case s.draining():
		return 0
	case s.sequences != nil:
		return s.sequences.freeSeats()
	}
	return max(s.scheduler.limit-s.running-s.queue.length, 0)
}

// reviewRoom follows any change in the room, or in who wants the room.
func (s *server) reviewRoom() {
	if s.sharedLinks > 0 {
		s.shareRoom()
	}
}

func (s *server) shareRoom() {
	if s.sequences == nil && s.running >= s.scheduler.limit {
		s.handBackQueue()
	}
	room := s.room()
	if room > 0 && s.invitation.to == nil {
		s.invite(room)
	}
	s.publishRoom(room - s.invitation.room)
}

// publishRoom seldom has to store the room of a stub that runs many handlers, which spares its callers a cache miss.
func (s *server) publishRoom(room int) {
	room = max(room, 0)
	if s.sequences == nil {
		room = min(room, wire.MaxCalls)
	}
	if word := s.endpoint.Table.Room; word.Load() != uint64(room) {
		word.Store(uint64(room))
	}
}

// publishIdleRoom is for a stub with no shared link, so that a handle which begins to share tries it.
func (s *server) publishIdleRoom() {
	if s.sequences != nil {
		s.publishRoom(s.sequences.seats)
	} else {
		s.publishRoom(s.scheduler.limit)
	}
}

func (s *server) handBackQueue() {
	for c, next := s.queue.head, (*call)(nil); c != nil; c = next {
		next = c.next
		if c.peer.shared && !c.peer.closed {
			s.queue.remove(c)
			c.handBack()
		}
	}
}

// handBack ends a call that is in no queue, and has not started.
func (c *call) handBack() {
	p := c.peer
	c.passTurn()
	p.freeSlot(c)
	p.link.Notify(wire.Header{Kind: wire.KindReply, Flags: wire.FlagFinal | wire.FlagHandedBack, Arg: uint32(codes.Unavailable), ID: c.id})
	c.recycle() // the releases follow the reply
}

// invite asks the backend whose first call is the most urgent, if any backend holds calls.
func (s *server) invite(room int) {
	var best *peer
	var bestLevel, bestSince, bestHeld uint64
	for p := range s.offers {
		table, _ := p.link.PeerCounters()
		held, level, since := table.Line.Held.Load(), table.Line.FirstLevel.Load(), table.Line.FirstSince.Load()
		switch {
		case held == 0:
			delete(s.offers, p)
		case p.owesAnswer || !p.shared:
		case best == nil || level < bestLevel || level == bestLevel && since < bestSince:
			best, bestLevel, bestSince, bestHeld = p, level, since, held
		}
	}
	if best == nil {
		return
	}
	room = int(min(uint64(room), bestHeld))
	best.owesAnswer = true
	best.link.Notify(wire.Header{Kind: wire.KindInvite, Arg: uint32(room)})
	var timer *time.Timer
	timer = time.AfterFunc(invitationTime, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.invitation.timer == timer {
			s.closeInvitation(best)
			s.reviewRoom()
		}
	})
	s.invitation = invitation{best, room, timer}
}

// closeInvitation does nothing unless a backend has the open invitation.
func (s *server) closeInvitation(to *peer) {
	if s.invitation.to == to {
		s.invitation.timer.Stop()
		s.invitation = invitation{}
	}
}

// receiveSharing handles a backend's share, offer or answer.
func (p *peer) receiveSharing(h wire.Header) {
	s := p.server
	switch h.Kind {
	case wire.KindShare:
		p.setShared(h.Arg != 0)
	case wire.KindOffer:
		s.offers[p] = struct{}{}
	default:
		p.owesAnswer = false
		s.closeInvitation(p)
		if h.Arg == 0 {
			delete(s.offers, p)
		}
	}
	s.reviewRoom()
}

func (p *peer) setShared(shared bool) {
	s := p.server
	if shared == p.shared {
		return
	}
	p.shared = shared
	if shared {
		s.sharedLinks++
		return
	}
	s.sharedLinks--
	if s.sharedLinks == 0 {
		s.publishIdleRoom()
	}
}

// stopSharing follows the end of a link.
func (p *peer) stopSharing() {
	p.setShared(false)
	delete(p.server.offers, p)
	p.server.closeInvitation(p)
}
