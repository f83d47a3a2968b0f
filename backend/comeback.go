package backend

import (
	"cmp"
	"slices"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/wire"
)

// A call that has not started comes back to its handle, when its instance hands the call back or
// its link ends. model.mu guards all of this file.

// hasStarted reports whether the stub has started, or answered, the call in a slot.
func (k *conn) hasStarted(index int) bool { return k.link.PeerTurn(index) == k.slots[index].turn }

// takeBack frees a slot whose call the stub will never start. The call waits in the handle again.
func (k *conn) takeBack(index int) error {
	c := k.slots[index].call
	if c == nil {
		k.freeSlot(index)
		k.model.endpoint.Table.Line.Cancelled.Add(1)
		return nil
	}
	if c.answered {
		return wire.Violation("call %#x was handed back after a response", c.id)
	}
	if err := k.link.TakeBack(&c.request.inputs); err != nil {
		return err
	}
	k.freeSlot(index)
	c.conn = nil
	c.issueTicket(&k.schema.Scheduling)
	if c.sequence != nil {
		c.sequence.takeBack(c)
	} else {
		c.joinLine()
	}
	return nil
}

// rescue takes back the calls that an ending link has not started.
func (k *conn) rescue(cause error) {
	if !k.link.Has(wire.FeatureQueue) || k.model.closed || fault.Code(cause) == codes.Internal {
		return
	}
	k.link.Withdraw()
	var unstarted []*call
	for index, s := range k.slots {
		if s.call != nil && !k.hasStarted(index) {
			unstarted = append(unstarted, s.call)
		}
	}
	slices.SortFunc(unstarted, func(a, b *call) int { return cmp.Compare(a.order, b.order) })
	reopened := map[*sequence]bool{}
	for _, c := range unstarted {
		if s := c.sequence; s != nil {
			// The state is gone, so a sequence can go on only from its start.
			reopened[s] = reopened[s] || c.opens && s.conn == k
			if !reopened[s] {
				continue
			}
		}
		_ = k.takeBack(wire.Header{ID: c.id}.Slot()) // a call that stays fails with the link
	}
}
