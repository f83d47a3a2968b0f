package stub

import (
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	seq "github.com/tensorduct/tensorduct/internal/sequence"
	"github.com/tensorduct/tensorduct/internal/wire"
)

// Sequence is a call's place in its sequence.
type Sequence struct {
	// ID is a uint64 or a string.
	ID any
	// Start marks the first call, and End the last. A sequence that expires has no last call.
	Start, End bool
}

// Sequence returns the zero Sequence unless the stub is served [WithSequences].
func (h Call) Sequence() Sequence {
	if !h.current() || h.call.sequence == nil {
		return Sequence{}
	}
	mark := h.call.mark
	if mark.ID.Text != "" {
		return Sequence{mark.ID.Text, mark.Start, mark.End}
	}
	return Sequence{mark.ID.Number, mark.Start, mark.End}
}

// State returns the value that the calls of one sequence share, which is zero at the sequence's start.
// They run one at a time, so the value needs no lock. It is left to the garbage collector when the sequence
// ends or expires, so it should hold no [Kept] tensor. Use one type T for a whole sequence.
func State[T any](call Call) (*T, error) {
	if !call.current() {
		return nil, errCallEnded
	}
	q := call.call.sequence
	if q == nil {
		return nil, fault.New(codes.Internal, "the handler asked for a sequence's state, but model %q is not served WithSequences", call.call.server.model.Name)
	}
	if q.state == nil {
		q.state = new(T)
	}
	state, same := q.state.(*T)
	if !same {
		return nil, fault.New(codes.Internal, "the handler asked for a state of type %T, but the sequence's is %T", state, q.state)
	}
	return state, nil
}

// What follows needs server.mu.

// sequences is an instance's live sequences, each of which has a seat.
type sequences struct {
	server   *server
	seats    int
	maxIdle  time.Duration
	byID     map[seq.ID]*sequence
	live     int
	nextSeat int   // the first that was never used
	freed    []int // seats
}

// sequence runs its calls one at a time. Only the first of them is in the server's queue.
type sequence struct {
	id      seq.ID
	seat    int
	open    bool      // it takes calls that do not start it again
	current *call     // that is queued or running
	later   callQueue // behind that one
	state   any
	idle    *time.Timer // while it has no call
}

func (ss *sequences) freeSeats() int { return ss.seats - ss.live }

// admit queues a call that has just arrived, or else ends the call. It reports whether the call opens a sequence.
func (ss *sequences) admit(c *call) (opens bool) {
	s := ss.server
	var err error
	c.mark, err = seq.Parse(s.model.Name, &c.inputs.Extensions, false)
	opens = err == nil && c.mark.Start
	q := ss.byID[c.mark.ID]
	switch {
	case err != nil:
		c.drop(err)
	case !c.mark.Start && (q == nil || !q.open):
		c.drop(seq.ErrNotStarted(s.model.Name, c.mark.ID))
	case !c.mark.Start:
		ss.append(q, c)
	case s.draining():
		if q != nil {
			ss.forget(q)
			ss.moveOn(q)
		}
		ss.turnAway(c, errStopping)
	case q == nil && ss.freeSeats() == 0:
		ss.turnAway(c, fault.New(codes.Unavailable, "model %q has its limit of %d live sequences", s.model.Name, ss.seats))
	default:
		if q == nil {
			q = ss.seat(c.mark.ID)
		}
		if c.peer.link.Has(wire.FeatureQueue) {
			c.peer.link.Notify(wire.Header{Kind: wire.KindSeated, ID: c.id})
		}
		ss.append(q, c)
	}
	return opens
}

// turnAway leaves a call that finds no seat to its handle, if the handle can hold calls.
func (ss *sequences) turnAway(c *call, why error) {
	if c.peer.link.Has(wire.FeatureQueue) {
		c.handBack()
	} else {
		c.drop(why)
	}
}

func (ss *sequences) seat(id seq.ID) *sequence {
	q := &sequence{id: id, seat: ss.nextSeat}
	if last := len(ss.freed) - 1; last >= 0 {
		q.seat, ss.freed = ss.freed[last], ss.freed[:last]
	} else {
		ss.nextSeat++
	}
	ss.byID[id] = q
	ss.live++
	ss.server.endpoint.Table.SetSeat(q.seat, id.Key())
	return q
}

func (ss *sequences) append(q *sequence, c *call) {
	q.open, c.sequence = !c.mark.End, q
	q.later.push(c)
	ss.moveOn(q)
}

// moveOn queues a sequence's next call once none is queued or running. With no call left, the sequence idles or ends.
func (ss *sequences) moveOn(q *sequence) {
	if q.idle != nil {
		q.idle.Stop()
		q.idle = nil
	}
	switch next := q.later.head; {
	case q.current != nil:
	case next != nil:
		q.later.remove(next)
		q.current = next
		if next.mark.Start {
			q.state = nil
		}
		ss.server.enqueue(next)
	case q.open:
		ss.startIdling(q)
	default:
		ss.forget(q)
		ss.live--
		ss.freed = append(ss.freed, q.seat)
		ss.server.noteIfDrained()
	}
}

func (ss *sequences) startIdling(q *sequence) {
	s := ss.server
	var timer *time.Timer
	timer = time.AfterFunc(ss.maxIdle, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.endpoint.Poller.Poll() // the next call may have come
		if q.idle == timer && s.scheduler.sentry != dismissed {
			q.open = false
			ss.moveOn(q)
			s.reviewRoom()
		}
	})
	q.idle = timer
}

// forget lets no more calls find a sequence.
func (ss *sequences) forget(q *sequence) {
	q.open = false
	if ss.byID[q.id] == q {
		delete(ss.byID, q.id)
		ss.server.endpoint.Table.SetSeat(q.seat, 0)
	}
}

// leave comes before the final reply of a sequence's call, which is in no queue. A call that the handler
// has not seen leaves a gap in the state, so the calls behind it fail, up to the sequence's next start.
func (ss *sequences) leave(c *call, gap error) {
	q := c.sequence
	c.sequence = nil
	if gap != nil {
		ss.failBehind(q, c, gap)
	}
	if q.current == c {
		q.current = nil
	}
	ss.moveOn(q)
}

func (ss *sequences) failBehind(q *sequence, failed *call, cause error) {
	err := fault.New(fault.Code(cause), "an earlier request of sequence %s has failed: %w", q.id, cause)
	for c, next := q.later.head, (*call)(nil); c != nil; c = next {
		next = c.next
		if c.serial() < failed.serial() {
			continue
		}
		if c.mark.Start {
			return
		}
		q.later.remove(c)
		c.sequence = nil
		c.drop(err)
	}
	q.open = false
}
