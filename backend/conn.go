package backend

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/counters"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/link"
	"github.com/tensorduct/tensorduct/internal/poll"
	"github.com/tensorduct/tensorduct/internal/schema"
	"github.com/tensorduct/tensorduct/internal/wire"
)

// conn is the link to one instance, with the calls in flight on it.
type conn struct {
	model        *Model
	link         *link.Link
	row          counters.Row
	instance, id uint64
	pid          int32
	schema       *schema.Model
	alive        context.Context
	stop         context.CancelFunc
	ended        chan struct{}

	// Guarded by model.mu.
	slots    []slot
	free     []int // slots, latest freed last
	inFlight int
	serial   uint64
	plans    planCache
	slow     bool          // the last call that was timed
	callTime poll.Forecast // of the calls that were timed
	state    connState
	other    bool // the daemon lists the instance only for its sequences

	shared   bool   // the stub may hand calls back
	sentSize uint64 // of the calls that were sent while it was shared
	offered  bool   // the stub knows that the handle holds calls
}

// connState only moves forward.
type connState uint8

const (
	serving  connState = iota
	draining           // the stub has asked for no new calls
	retired            // the link is to close after its last call
)

// takesCalls reports whether the conn belongs in model.conns.
func (k *conn) takesCalls() bool { return k.state == serving && !k.other }

// slot is a call that the stub has not finished.
type slot struct {
	id     uint64 // zero if the slot is free
	call   *call  // nil if the caller has given up
	sentAt time.Duration
	weight int64 // the calls that its latency stands for; 0 if it is not timed
	turn   bool  // the value of the stub's turn bit once the latest call has started
}

// Quick calls are sampled, since two readings of the clock would add a twentieth to each.
const (
	sampleEvery = 31 // a prime, so as not to fall in step with a caller's own cycle
	quickCall   = 20 * time.Microsecond
)

// load estimates the instance's calls, counting ours that it has not yet seen.
func (k *conn) load() int { return k.inFlight + k.link.PeerLoad() }

// send writes a request's record. The conn has a free slot. Unless send fails, [conn.track] must follow.
func (k *conn) send(r *request, p *plan) error {
	if len(k.free) == 0 {
		k.free, k.slots = append(k.free, len(k.slots)), append(k.slots, slot{})
	}
	index, serial := k.free[len(k.free)-1], k.serial+1
	s := &k.slots[index]
	s.weight = 0
	if k.slow {
		s.sentAt, s.weight = poll.Now(), 1
	} else if serial%sampleEvery == 0 {
		s.sentAt, s.weight = poll.Now(), sampleEvery
	}
	return k.link.Send(wire.Header{Kind: wire.KindCall, Flags: r.flags, Arg: p.id, ID: serial<<16 | uint64(index)}, &r.inputs, nil)
}

// track gives a call the slot that its record has named. This overlaps the stub's work.
func (k *conn) track(c *call, p *plan) {
	index, inputs := k.free[len(k.free)-1], &c.request.inputs
	k.serial++
	c.place, c.conn, c.id, c.plan, c.credit = inFlight, k, k.serial<<16|uint64(index), p, wire.Window
	c.sentBytes = inputs.PayloadBytes()
	s := &k.slots[index]
	s.id, s.call, s.turn = c.id, c, !s.turn
	k.free, p.lastUsed = k.free[:len(k.free)-1], k.serial
	k.countInFlight(1)
	k.row.PayloadBytes.Add(int64(c.sentBytes))
	if c.sequence != nil {
		c.sequence.sent(c, k)
	}
	// A reply that the call returns is released only at the call's end, so it must not hold the call back.
	if c.urgent() || !inputs.AllInline() && k.link.Returns(inputs) {
		k.urge(c.id)
	}
}

func (k *conn) countInFlight(delta int) {
	k.inFlight += delta
	k.row.InFlight.Add(int64(delta))
	k.model.endpoint.Table.InFlight.Add(int64(delta))
}

// finish frees a slot, and ends its call with io.EOF or an error.
func (k *conn) finish(index int, end error) {
	if c := k.slots[index].call; c != nil {
		c.detach(end)
	}
	if s := &k.slots[index]; s.weight > 0 {
		took := poll.Now() - s.sentAt
		k.row.AddLatency(took, s.weight)
		k.callTime.Add(took)
		k.slow = took > quickCall*time.Duration(k.inFlight) // a call may have waited for the others
	}
	k.freeSlot(index)
	k.row.Calls.Add(1)
	k.model.endpoint.Table.Calls.Add(1)
	if end != io.EOF { //nolint:errorlint // the mark is never wrapped
		k.model.endpoint.Table.Failed.Add(1)
	}
}

func (k *conn) freeSlot(index int) {
	k.slots[index].id, k.slots[index].call = 0, nil
	k.free = append(k.free, index)
	k.countInFlight(-1)
	k.model.notify() // the handle may have been saturated
}

// retire takes no more calls, and closes the link once the last has ended.
func (k *conn) retire() {
	k.state = retired
	k.model.reviewConns()
	k.closeIfDone()
}

// drain obeys the stub's record.
func (k *conn) drain() {
	m := k.model
	if len(m.conns) == 1 && m.conns[0] == k && !k.keepsSequences() {
		m.lastResort = k
		k.share(false)
	}
	k.state = max(k.state, draining)
	m.reviewConns()
	k.closeIfDone()
}

// closeIfDone leaves a draining stub that has sequences to close the link itself.
func (k *conn) closeIfDone() {
	m := k.model
	needed := k.keepsSequences() || k == m.lastResort && m.line.count > 0 && len(m.conns) == 0
	if k.inFlight == 0 && (k.state == retired || k.state == draining && !needed) {
		k.link.Close(errors.New("the instance is stopping"))
	}
}

func (k *conn) share(shared bool) {
	if k.shared == shared {
		return
	}
	k.shared, k.offered = shared, false
	h := wire.Header{Kind: wire.KindShare}
	if shared {
		h.Arg = 1
	}
	k.link.Notify(h)
}

// Receive implements [link.Handler].
func (k *conn) Receive(h wire.Header, body link.Body) error {
	switch h.Kind {
	case wire.KindReply:
		return k.receiveReply(h, body)
	case wire.KindDrain:
		k.drain()
		return nil
	case wire.KindInvite:
		k.answerInvitation(uint64(h.Arg))
		return nil
	case wire.KindSeated:
		k.receiveSeated(h)
		return nil
	case wire.KindExpect:
		return nil // only a stub has a use for it
	}
	return wire.Violation("a stub sent a record of kind %d", h.Kind)
}

func (k *conn) receiveSeated(h wire.Header) {
	if h.Slot() >= len(k.slots) || k.slots[h.Slot()].id != h.ID {
		return
	}
	if c := k.slots[h.Slot()].call; c != nil && c.sequence != nil {
		c.sequence.seated(c)
		k.model.advance()
	}
}

func (k *conn) receiveReply(h wire.Header, body link.Body) error {
	r := k.model.takeResponse()
	err := k.link.Decode(&r.message, body, k.schema.Outputs.Specs)
	if err == nil {
		k.row.PayloadBytes.Add(int64(r.message.PayloadBytes()))
		r, err = k.deliver(h, r)
	}
	if r != nil {
		r.recycle()
	}
	if m := k.model; m.waiting() > 0 || m.sequences.changed {
		m.advance()
	}
	if err == nil && k.state != serving {
		k.closeIfDone()
	}
	return err
}

// deliver hands a reply to its call. It returns the response if nobody took it.
func (k *conn) deliver(h wire.Header, r *response) (*response, error) {
	if h.Slot() >= len(k.slots) || k.slots[h.Slot()].id != h.ID || h.ID == 0 {
		return r, wire.Violation("a reply to call %#x, which is not in flight", h.ID)
	}
	c, final := k.slots[h.Slot()].call, h.Flags&wire.FlagFinal != 0
	code := codes.Code(h.Arg)
	mayGoOn := k.schema.Decoupled && (code == codes.OK || k.link.Has(wire.FeatureErrorResponses))
	switch {
	case !final && (!mayGoOn || c != nil && c.credit == 0):
		return r, wire.Violation("a reply to call %#x that is not final, with status %d, from an ordinary model or without credit", h.ID, h.Arg)
	case final && h.Flags&wire.FlagHandedBack != 0 && k.link.Has(wire.FeatureQueue):
		return r, k.takeBack(h.Slot())
	case final && code != codes.OK:
		k.finish(h.Slot(), fault.New(code, "%s", r.message.ErrorText()))
		return r, nil
	case c != nil && (h.Flags&wire.FlagResponse != 0 || code != codes.OK):
		r.final, r.code = final, code
		c.push(r)
		r = nil
	}
	if final {
		k.finish(h.Slot(), io.EOF)
	} else if r == nil {
		c.waiter.Signal()
	}
	return r, nil
}

// Closed implements [link.Handler].
func (k *conn) Closed(cause error) {
	m := k.model
	if m.closed {
		cause = m.errClosed()
	} else {
		code := codes.Unavailable
		if fault.Code(cause) == codes.Internal {
			code = codes.Internal
		}
		cause = fault.New(code, "lost the link to model %q (pid %d): %w", m.name, k.pid, cause)
	}
	for index := range k.slots {
		if c := k.slots[index].call; c != nil && c.sequence != nil && !m.closed {
			k.finish(index, c.sequence.errLost(cause))
		} else if k.slots[index].id != 0 {
			k.finish(index, cause)
		}
	}
	m.sequences.noteLoss(k, cause)
	delete(m.linked, k)
	m.linkErr, m.lossErr = nil, cause
	k.retire()
	k.stop()
	close(k.ended)
}
