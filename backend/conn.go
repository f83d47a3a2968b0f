package backend

import (
	"context"
	"errors"
	"io"
	"slices"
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
	unusable bool          // it takes no new calls, and is off model.conns
}

// slot is a call that the stub has not finished.
type slot struct {
	id     uint64 // zero if the slot is free
	call   *call  // nil if the caller has given up
	sentAt time.Duration
	weight int64 // the calls that its latency stands for; 0 if it is not timed
}

// Quick calls are sampled, since two readings of the clock would add a twentieth to each.
const (
	sampleEvery = 31 // a prime, so as not to fall in step with a caller's own cycle
	quickCall   = 20 * time.Microsecond
)

// load estimates the instance's calls, counting ours that it has not yet seen.
func (k *conn) load() int { return k.inFlight + k.link.PeerLoad() }

// send puts a request in flight. The conn has a free slot.
func (k *conn) send(r *request, p *plan) (*call, error) {
	if len(k.free) == 0 {
		k.free, k.slots = append(k.free, len(k.slots)), append(k.slots, slot{})
	}
	index := k.free[len(k.free)-1]
	k.serial++
	id := k.serial<<16 | uint64(index)
	var sentAt time.Duration
	var weight int64
	if k.slow {
		sentAt, weight = poll.Now(), 1
	} else if k.serial%sampleEvery == 0 {
		sentAt, weight = poll.Now(), sampleEvery
	}
	if err := k.link.Send(wire.Header{Kind: wire.KindCall, Flags: r.flags, Arg: p.id, ID: id}, &r.inputs, nil); err != nil {
		return nil, err
	}
	// The rest overlaps the stub's work.
	c := k.model.newCall()
	c.conn, c.id, c.plan, c.decoupled, c.credit = k, id, p, k.schema.Decoupled, wire.Window
	c.origin, c.sentBytes = r.origin, r.inputs.PayloadBytes()
	s := &k.slots[index]
	s.id, s.call, s.sentAt, s.weight = id, c, sentAt, weight
	k.free, p.lastUsed = k.free[:len(k.free)-1], k.serial
	k.countInFlight(1)
	k.row.PayloadBytes.Add(int64(c.sentBytes))
	if c.urgent() {
		k.urge(id)
	}
	return c, nil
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
	k.slots[index], k.free = slot{}, append(k.free, index)
	if k.inFlight == wire.MaxCalls {
		k.model.notify()
	}
	k.countInFlight(-1)
	k.row.Calls.Add(1)
	k.model.endpoint.Table.Calls.Add(1)
	if end != io.EOF { //nolint:errorlint // the mark is never wrapped
		k.model.endpoint.Table.Failed.Add(1)
	}
}

// retire takes no more calls, and closes the link once the last has ended.
func (k *conn) retire() {
	if m := k.model; !k.unusable {
		k.unusable = true
		m.conns = slices.DeleteFunc(m.conns, func(other *conn) bool { return other == k })
		m.notify()
	}
	if k.inFlight == 0 {
		k.link.Close(errors.New("the instance is stopping"))
	}
}

// Receive implements [link.Handler].
func (k *conn) Receive(h wire.Header, body link.Body) error {
	switch h.Kind {
	case wire.KindReply:
		return k.receiveReply(h, body)
	case wire.KindDrain:
		k.retire()
		return nil
	case wire.KindExpect:
		return nil // only a stub has a use for it
	}
	return wire.Violation("a stub sent a record of kind %d", h.Kind)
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
	if err == nil && k.unusable {
		k.retire()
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
		if k.slots[index].id != 0 {
			k.finish(index, cause)
		}
	}
	k.retire()
	delete(m.linked, k)
	m.linkErr = cause
	k.stop()
	close(k.ended)
}
