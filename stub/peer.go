package stub

import (
	"math"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/counters"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/link"
	"github.com/tensorduct/tensorduct/internal/poll"
	"github.com/tensorduct/tensorduct/internal/pool"
	"github.com/tensorduct/tensorduct/internal/schema"
	"github.com/tensorduct/tensorduct/internal/wire"
	controlpb "github.com/tensorduct/tensorduct/proto"
)

// peer is the link to one backend, with the calls in flight on it.
type peer struct {
	server *server
	id     uint64
	pid    int32
	link   *link.Link
	row    counters.Row
	pool   *pool.Pool // its own, since whoever is lent one block can read the whole segment

	// Guarded by server.mu.
	plans    map[uint32]*schema.Plan
	lastPlan uint32
	latest   numberedPlan // of the last call, which saves most calls a look-up
	slots    [wire.MaxCalls]*call
	inFlight int
	held     callQueue  // calls that wait for it to release replies
	stall    pool.Stall // while there are any
	urgesAll bool
	closed   bool

	shared     bool   // its calls may be handed back
	owesAnswer bool   // to an invitation
	received   uint64 // the sizes of the calls that came while it was shared
}

type numberedPlan struct {
	id   uint32
	plan *schema.Plan
}

// acceptLink completes the handshake that a backend has begun.
func (s *server) acceptLink(command *controlpb.AcceptLink) (id uint64, err error) {
	l, err := s.party().Accept(command)
	if err != nil {
		return 0, err
	}
	p := &peer{server: s, id: l.ID, pid: l.PID, link: l.Link, row: l.Row, plans: map[uint32]*schema.Plan{}}
	p.link.AcceptRegions()
	p.pool = s.endpoint.Memory.NewOutputPool(p.heldAgainst)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.peers[p.id] = p
	if s.draining() {
		p.link.Notify(wire.Header{Kind: wire.KindDrain})
	}
	p.link.Start(p)
	return p.id, nil
}

// addPlan gives a plan a number that its link has never used.
func (s *server) addPlan(command *controlpb.AddPlan) (id uint64, err error) {
	plan, err := s.model.PlanFromProto(command.GetPlan())
	if err != nil {
		return 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.peers[command.GetLinkId()]
	if p == nil {
		return 0, fault.New(codes.NotFound, "link %016x is not open", command.GetLinkId())
	}
	if len(p.plans) == wire.MaxPlans || p.lastPlan == math.MaxUint32 {
		return 0, fault.New(codes.ResourceExhausted, "the link has used up its plans; the limit is %d at once", wire.MaxPlans)
	}
	p.lastPlan++
	p.plans[p.lastPlan] = plan
	return uint64(p.lastPlan), nil
}

// Receive implements [link.Handler].
func (p *peer) Receive(h wire.Header, body link.Body) error {
	if h.Kind == wire.KindCall {
		return p.receiveCall(h, body)
	}
	// A cancel or a credit can cross the call's final reply.
	var c *call
	if slot := h.Slot(); slot < len(p.slots) && p.slots[slot] != nil && p.slots[slot].id == h.ID {
		c = p.slots[slot]
	}
	switch h.Kind {
	case wire.KindCancel:
		if c != nil {
			c.cancel(errCancelled)
			p.server.reviewRoom()
		}
	case wire.KindCredit:
		if c != nil {
			c.credit += int64(h.Arg)
			c.credited.Signal()
		}
	case wire.KindUrge:
		if h.ID == 0 {
			p.urgesAll = true
		} else if c != nil {
			c.urge()
		}
	case wire.KindForget:
		delete(p.plans, h.Arg)
		p.latest = numberedPlan{}
	case wire.KindShare, wire.KindOffer, wire.KindAnswer:
		p.receiveSharing(h)
	case wire.KindRecall: // no call waits here for a fuller batch
	case wire.KindExpect:
		p.server.sentry.Expect(poll.Now(), time.Duration(h.Arg))
	default:
		return wire.Violation("a backend sent a record of kind %d", h.Kind)
	}
	return nil
}

func (p *peer) receiveCall(h wire.Header, body link.Body) error {
	s := p.server
	c := s.newCall(p)
	err := p.link.Decode(&c.inputs, body, s.model.Inputs.Specs)
	if err == nil {
		err = p.admit(h, c)
	}
	if err != nil {
		c.recycle()
	}
	return err
}

// admit gives a call its slot, and queues it.
func (p *peer) admit(h wire.Header, c *call) error {
	if h.Slot() >= len(p.slots) || p.slots[h.Slot()] != nil {
		return wire.Violation("call %#x takes slot %d, which is in use or not below %d", h.ID, h.Slot(), len(p.slots))
	}
	if p.latest.id != h.Arg || p.latest.plan == nil {
		p.latest = numberedPlan{h.Arg, p.plans[h.Arg]}
	}
	if p.latest.plan == nil {
		return wire.Violation("call %#x names plan %d, which is not prepared", h.ID, h.Arg)
	}
	c.id, c.plan, c.window, c.deadline = h.ID, p.latest.plan, wire.Window, time.Time{}
	if c.inputs.HasExtensions() {
		c.deadline, c.window = c.inputs.Deadline(), c.inputs.Window()
	}
	c.credit = c.window
	c.timed = h.Flags&wire.FlagTimed != 0 && !p.server.model.Decoupled
	p.server.arrivals++
	c.outputs.Serial, c.urged = p.server.arrivals, p.urgesAll
	p.slots[h.Slot()] = c
	p.countInFlight(1)
	c.noteArrival()
	p.queue(c)
	return nil
}

// queue may end the call at once.
func (p *peer) queue(c *call) {
	s, size := p.server, uint64(1)
	if s.sequences == nil {
		s.enqueue(c)
	} else if !s.sequences.admit(c) {
		size = 0
	}
	s.reviewRoom()
	if p.shared {
		p.received += size
		p.row.Received.Store(p.received)
	}
}

// dismiss counts a call that has ended, and frees its slot.
func (p *peer) dismiss(c *call, failed bool) {
	table := p.server.endpoint.Table
	p.row.Calls.Add(1)
	table.Calls.Add(1)
	if failed {
		table.Failed.Add(1)
	}
	p.freeSlot(c)
}

// freeSlot comes before the final reply, after which the backend may use the slot again.
func (p *peer) freeSlot(c *call) {
	p.slots[c.slot()] = nil
	p.countInFlight(-1)
	if p.closed && p.inFlight == 0 {
		p.server.endpoint.Table.CloseRow(p.row)
	}
}

func (p *peer) countInFlight(delta int) {
	p.inFlight += delta
	p.row.InFlight.Add(int64(delta))
	p.server.endpoint.Table.InFlight.Add(int64(delta))
}

// Closed implements [link.Handler].
func (p *peer) Closed(cause error) {
	s := p.server
	if fault.Code(cause) != codes.Unavailable {
		s.log.Warn("closed a backend's link", "pid", p.pid, "reason", cause)
	}
	p.closed = true
	p.stopSharing()
	if p.inFlight == 0 {
		s.endpoint.Table.CloseRow(p.row)
	}
	cause = fault.New(codes.Canceled, "lost the link to the backend (pid %d): %w", p.pid, cause)
	for slot := range p.slots { // cancelling one call of a sequence may end others
		if c := p.slots[slot]; c != nil {
			c.cancel(cause)
		}
	}
	delete(s.peers, p.id)
	s.noteIfDrained()
	s.reviewRoom()
	p.pool.Close()
}
