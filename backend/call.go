package backend

import (
	"container/list"
	"io"
	"iter"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/poll"
	"github.com/tensorduct/tensorduct/internal/pool"
	"github.com/tensorduct/tensorduct/internal/schema"
	"github.com/tensorduct/tensorduct/internal/wire"
)

var (
	errCallEnded = fault.New(codes.FailedPrecondition, "the call has already ended")
	errCancelled = fault.New(codes.Canceled, "the call was cancelled")
)

// call is the state behind a Call. It is reused. model.mu guards all but model and waiter.
type call struct {
	model  *Model
	waiter *poll.Waiter

	generation uint64   // advances when the Call ends
	request    *request // until the call ends, since it may have to be sent again
	order      uint64   // among the handle's calls
	decoupled  bool
	origin     *pool.Origin // the running call that makes this call, if any
	watch      contextWatch

	place    place
	element  *list.Element // in the line, or in its sequence
	ticket   ticket
	sequence *sequence     // nil unless it has a sequence id
	opens    bool          // it starts a sequence
	turn     *list.Element // in model.unfinished, or nil

	// Of the latest sending.
	conn      *conn // nil unless the call is in flight
	id        uint64
	plan      *plan
	sentBytes int
	answered  bool // a response has come

	credit   int   // responses that the stub may still send
	taken    int   // responses read since the last credit
	first, n int   // of unread, a ring
	end      error // io.EOF or the failure, to follow the unread responses
	unread   [wire.Window + 1]*response
}

// place is where a call is.
//
//	                    ┌──────────────── handed back, or the link ends ───────────────┐
//	                    ▼                            ▼                                 │
//	nowhere ──▶ behindInSequence ── opens one ──▶ inLine ── an instance has room ──▶ inFlight
//
// A call skips the places that it has no need of, and is nowhere again once it has ended.
type place uint8

const (
	nowhere place = iota
	behindInSequence
	inLine
	inFlight
)

// newCall takes over a request.
func (m *Model) newCall(r *request, declared *schema.Model) *call {
	c := m.calls.Get()
	if c.model == nil {
		c.model, c.waiter = m, m.endpoint.Poller.NewWaiter()
	}
	r.generation.Add(1)
	m.callsMade++
	c.request, c.order, c.decoupled, c.origin = r, m.callsMade, declared.Decoupled, r.origin
	if declared.Scheduling.PreserveOrdering {
		c.turn = m.unfinished.PushBack(c)
	}
	return c
}

// Call is a submitted request. It holds its responses until it ends: by
// [Call.Wait], by an error or [io.EOF] from [Call.Next], by [Call.Cancel], or with
// its context.
// One goroutine at a time may read it; any may cancel it.
type Call struct {
	call       *call
	generation uint64
}

func (c *call) handle() Call { return Call{c, c.generation} }

// current needs the model's lock.
func (h Call) current() bool { return h.call.generation == h.generation }

// Wait returns the response of an ordinary model.
func (h Call) Wait() (Response, error) {
	if h.call == nil {
		return Response{}, errCallEnded
	}
	h.call.model.mu.Lock()
	return h.waitAndUnlock()
}

func (h Call) waitAndUnlock() (Response, error) {
	c, m := h.call, h.call.model
	if h.current() && c.decoupled {
		c.abort(errCancelled)
		m.mu.Unlock()
		return Response{}, m.errDecoupled()
	}
	r, plan, err := h.awaitResponse()
	if h.current() {
		c.retire()
	}
	m.mu.Unlock()
	if err == io.EOF { //nolint:errorlint // the mark is never wrapped
		return Response{}, fault.New(codes.Internal, "model %q ended the call with no response", m.name)
	} else if err != nil {
		return Response{}, err
	}
	return m.accept(r, plan)
}

// Next returns the next response, or [io.EOF] after the last. It works for both
// kinds of model. A decoupled one is held back once 16 responses are unread.
func (h Call) Next() (Response, error) {
	if h.call == nil {
		return Response{}, errCallEnded
	}
	m := h.call.model
	m.mu.Lock()
	r, plan, err := h.awaitResponse()
	if err != nil && h.current() {
		h.call.retire()
	}
	m.mu.Unlock()
	if err != nil {
		return Response{}, err
	}
	response, err := m.accept(r, plan)
	if err != nil {
		h.cancel(err)
	}
	return response, err
}

// Responses ranges over [Call.Next] until the last response, or the one error.
// It releases each response after the loop's body, and cancels the call if the
// loop ends early.
func (h Call) Responses() iter.Seq2[Response, error] {
	return func(yield func(Response, error) bool) {
		defer h.Cancel()
		for more := true; more; {
			response, err := h.Next()
			if err == io.EOF { //nolint:errorlint // the mark is never wrapped
				return
			}
			more = func() bool {
				defer response.Release()
				return yield(response, err) && err == nil
			}()
		}
	}
}

// Cancel tells the model to stop, and frees the unread responses. A Wait or Next
// then fails with the code Canceled. It does nothing to a call that has ended.
func (h Call) Cancel() { h.cancel(errCancelled) }

func (h Call) cancel(cause error) {
	if h.call == nil {
		return
	}
	c := h.call
	c.model.mu.Lock()
	defer c.model.mu.Unlock()
	if h.current() {
		c.abort(cause)
	}
}

// What follows needs the model's lock.

// awaitResponse returns the next response with the plan that it must obey, or else how the call ended.
func (h Call) awaitResponse() (*response, *plan, error) {
	c := h.call
	for h.current() && (c.n == 0 && c.end == nil || c.awaitsTurn()) {
		c.model.prepareResponse()
		if c.conn != nil {
			c.conn.expectReply(c)
		}
		c.waiter.Wait(c.sentBytes)
	}
	switch {
	case !h.current():
		return nil, nil, errCallEnded
	case c.n == 0:
		return nil, nil, c.end
	}
	return c.pop(), c.plan, nil
}

// retire makes every copy of the Call stale. The call is no longer in flight, and has no unread response.
func (c *call) retire() {
	c.generation++
	c.forgetContext()
	c.plan, c.end, c.taken, c.answered = nil, nil, 0, false
	if c.ticket.madeAt != 0 {
		c.ticket, c.opens = ticket{}, false
	}
	c.model.calls.Put(c)
}

func (c *call) push(r *response) {
	at := c.first + c.n
	if at >= len(c.unread) {
		at -= len(c.unread)
	}
	c.unread[at] = r
	c.n++
	c.credit--
	c.answered = true
}

// pop returns the oldest unread response, and lets the stub send more.
func (c *call) pop() *response {
	r := c.unread[c.first]
	c.unread[c.first] = nil
	c.first++
	c.n--
	if c.first == len(c.unread) || c.n == 0 {
		c.first = 0
	}
	c.taken++
	// A stub that is short of memory waits to hear that a large response has been read.
	if c.conn != nil && (c.taken == wire.Window/2 || r.message.PayloadBytes() > pool.SmallBytes) {
		c.conn.link.Notify(wire.Header{Kind: wire.KindCredit, Arg: uint32(c.taken), ID: c.id})
		c.credit, c.taken = c.credit+c.taken, 0
	}
	return r
}

// detach ends a call that is in flight, or that has left its place in the handle.
func (c *call) detach(end error) {
	reached := c.place == inFlight
	c.place, c.conn, c.end = nowhere, nil, end
	c.waiter.Signal()
	if c.request != nil {
		c.request.reuse()
		c.request = nil
	}
	if s := c.sequence; s != nil {
		c.sequence = nil
		s.leave(c, reached)
	}
	if c.turn != nil && !c.awaitsTurn() {
		c.passTurn()
	}
	if !reached {
		c.model.notify() // the handle may have been saturated
	}
}

// abort gives up on the call. Its slot and its inputs stay the stub's until the
// stub says otherwise.
func (c *call) abort(cause error) {
	m := c.model
	waited := m.waiting() > 0
	switch c.place {
	case inFlight:
		c.conn.slots[wire.Header{ID: c.id}.Slot()].call = nil
		c.conn.link.Notify(wire.Header{Kind: wire.KindCancel, ID: c.id})
	case inLine, behindInSequence:
		m.endpoint.Table.Line.Cancelled.Add(1)
		c.leavePlace()
	}
	c.forgetContext()
	c.detach(cause)
	if c.turn != nil {
		c.passTurn()
	}
	if waited {
		m.advance()
	}
	for c.n > 0 {
		c.pop().recycle()
	}
}
