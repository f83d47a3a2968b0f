package backend

import (
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/poll"
	"github.com/tensorduct/tensorduct/internal/schema"
	"github.com/tensorduct/tensorduct/internal/wire"
)

// This file applies a model's queue policies to the calls that wait in a handle. model.mu guards all of it.

var errTimedOut = fault.New(codes.Unavailable, "the request's timeout expired in the queue")

// ticket is a call's standing in the queue. A call that goes straight to a lone instance has the zero ticket.
type ticket struct {
	madeAt     time.Duration
	level      uint64
	policy     schema.Policy
	timeout    time.Duration // 0 for none
	timer      *time.Timer   // of the timeout, while the call is in the line
	delayed    bool          // its timeout has passed, and the policy keeps it
	strandedAt time.Duration // since when no instance could take it, or 0
}

// issueTicket does nothing to a call that has a ticket.
func (c *call) issueTicket(scheduling *schema.Scheduling) {
	if c.ticket.madeAt != 0 {
		return
	}
	c.ticket.madeAt = poll.Now()
	if scheduling.Levels > 0 {
		c.ticket.level = scheduling.LevelOf(c.request.inputs.Param("priority"))
	}
	if len(scheduling.Policies) > 0 {
		c.ticket.policy = scheduling.PolicyOf(c.ticket.level)
		c.ticket.timeout = c.ticket.policy.TimeoutOf(c.request.inputs.Param("timeout"))
	}
}

// size is what the call takes of an instance's room.
func (c *call) size(scheduling *schema.Scheduling) uint64 {
	switch inputs := c.request.inputs.Entries; {
	case scheduling.Sequences && !c.opens:
		return 0
	case scheduling.Batches && !scheduling.Sequences && len(inputs) > 0:
		return uint64(scheduling.Rows(inputs[0].Shape))
	}
	return 1
}

// stateWait tells the instance how long the call has waited, and that this handle applies the policy.
func (c *call) stateWait(k *conn) {
	const worthStating = 5 * time.Microsecond
	t := &c.ticket
	waited := poll.Now() - t.madeAt
	hasPolicy := len(k.schema.Scheduling.Policies) > 0
	if !k.link.Has(wire.FeatureQueue) || hasPolicy && !k.shared || !hasPolicy && waited < worthStating {
		return
	}
	var left time.Duration
	if t.timeout > 0 && !t.policy.Delay && !k.schema.Scheduling.Sequences {
		left = max(t.timeout-waited, 1)
	}
	c.request.inputs.SetQueued(waited, left)
}

// joinLine starts the call's timeout.
func (c *call) joinLine() {
	t := &c.ticket
	c.model.line.add(c)
	if t.timeout == 0 || t.delayed {
		return
	}
	handle := c.handle()
	t.timer = time.AfterFunc(t.madeAt+t.timeout-poll.Now(), func() {
		c.model.mu.Lock()
		defer c.model.mu.Unlock()
		if handle.current() && c.place == inLine && !t.delayed {
			c.timeOut()
			c.model.advance()
		}
	})
}

func (c *call) timeOut() {
	if !c.ticket.policy.Delay {
		c.reject(errTimedOut)
		return
	}
	c.leavePlace()
	c.ticket.delayed = true
	c.joinLine()
}

// leavePlace takes a call from where it waits in the handle, if it does.
func (c *call) leavePlace() {
	switch c.place {
	case inLine:
		c.model.line.remove(c)
		if c.ticket.timer != nil {
			c.ticket.timer.Stop()
			c.ticket.timer = nil
		}
	case behindInSequence:
		c.sequence.remove(c)
	}
}

// reject fails a call that waits in the handle.
func (c *call) reject(err error) {
	c.model.endpoint.Table.Line.Rejected.Add(1)
	c.leavePlace()
	c.detach(err)
}

// checkQueueSize fails if a new call would find its level full, and no instance to start it.
func (m *Model) checkQueueSize(c *call) error {
	limit := c.ticket.policy.MaxCalls
	if limit == 0 {
		return nil
	}
	queued, k := m.line.countAt(c.ticket.level), m.best(nil)
	if k != nil && !k.shared {
		return nil // the instance counts its own queue
	}
	for _, k := range m.conns {
		queued += k.gatheringAt(c.ticket.level)
	}
	if queued >= limit {
		return fault.New(codes.Unavailable, "the queue is at its max_queue_size of %d", limit)
	}
	return nil
}

// gatheringAt returns how many of this handle's calls at a level wait in the instance for a fuller batch.
func (k *conn) gatheringAt(level uint64) (calls int) {
	if table, _ := k.link.PeerCounters(); table.Gathering.Load() == 0 {
		return 0
	}
	for index, s := range k.slots {
		if s.call != nil && s.call.ticket.level == level && !k.hasStarted(index) {
			calls++
		}
	}
	return calls
}
