package backend

import (
	"context"
	"io"
	"iter"
	"sync/atomic"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/link"
)

var (
	errCallEnded = fault.New(codes.FailedPrecondition, "the call has already ended")
	errCancelled = fault.New(codes.Canceled, "the call was cancelled")
)

// call is the state behind a Request and then a Call. It is reused.
type call struct {
	model      *Model
	waiter     *link.Waiter
	generation atomic.Uint64 // advances when a handle ends

	inputs    link.Message
	wanted    []string
	flags     uint8
	sentBytes int
	origin    *link.Origin // the running call that makes this call, if any

	// Guarded by model.mu.
	conn        *conn // nil once the call is no longer in flight
	id          uint64
	plan        *plan
	decoupled   bool
	ctx         context.Context // while it is among model.unwatched
	unwatchedAt int
	aged        bool // it was there at a tick
	unwatch     func() bool
	credit      int // responses that the stub may still send
	taken       int // responses read since the last credit
	unread      [link.Window + 1]*response
	first, n    int   // of unread, a ring
	end         error // io.EOF or the failure, to follow the unread responses
}

// ref is a handle on one use of a call.
type ref struct {
	call       *call
	generation uint64
}

func (r ref) current() bool { return r.call != nil && r.call.generation.Load() == r.generation }

// end makes every copy of the handle stale, and reports whether it was current.
func (r ref) end() bool {
	return r.call != nil && r.call.generation.CompareAndSwap(r.generation, r.generation+1)
}

// Call is a submitted request. It holds its responses until it ends: by
// [Call.Wait], by an error or [io.EOF] from [Call.Next], by [Call.Cancel], or with
// its context.
// One goroutine at a time may read it; any may cancel it.
type Call struct{ ref }

func (c *call) handle() Call { return Call{ref{c, c.generation.Load()}} }

// Wait returns the response of an ordinary model.
func (h Call) Wait() (Response, error) {
	if !h.current() {
		return Response{}, errCallEnded
	}
	if h.call.decoupled {
		h.Cancel()
		return Response{}, h.call.model.errDecoupled()
	}
	response, err := h.next(true)
	if err == io.EOF { //nolint:errorlint // the mark is never wrapped
		err = fault.New(codes.Internal, "model %q ended the call with no response", h.call.model.name)
	}
	return response, err
}

// Next returns the next response, or [io.EOF] after the last. It works for both
// kinds of model. A decoupled one is held back once 16 responses are unread.
func (h Call) Next() (Response, error) { return h.next(false) }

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

// next ends the call after one response if only is set.
func (h Call) next(only bool) (Response, error) {
	if h.call == nil {
		return Response{}, errCallEnded
	}
	c, m := h.call, h.call.model
	m.mu.Lock()
	for h.current() && c.n == 0 && c.end == nil {
		m.mu.Unlock()
		c.waiter.Wait(c.sentBytes)
		m.mu.Lock()
	}
	if !h.current() {
		m.mu.Unlock()
		return Response{}, errCallEnded
	}
	r, err, plan := c.pop(), c.end, c.plan
	if r == nil || only {
		h.end()
		c.forgetContext()
		c.plan, c.end, c.taken = nil, nil, 0
		m.calls.Put(c)
	}
	m.mu.Unlock()
	if r == nil {
		return Response{}, err
	}
	if err := r.accept(plan); err != nil {
		r.recycle()
		err = fault.New(codes.Internal, "model %q sent a wrong output: %w", m.name, err)
		h.cancel(err)
		return Response{}, err
	}
	return Response{r, r.generation.Load()}, nil
}

func (c *call) push(r *response) {
	c.unread[(c.first+c.n)%len(c.unread)] = r
	c.n++
	c.credit--
}

// pop returns the oldest unread response, if any, and lets the stub send more.
func (c *call) pop() *response {
	if c.n == 0 {
		return nil
	}
	r := c.unread[c.first]
	c.unread[c.first], c.first, c.n = nil, (c.first+1)%len(c.unread), c.n-1
	c.taken++
	// A stub that is short of memory waits to hear that a large response has been read.
	if c.conn != nil && (c.taken == link.Window/2 || r.message.PayloadBytes() > link.SmallBytes) {
		c.conn.link.Notify(link.Header{Kind: link.KindCredit, Arg: uint32(c.taken), ID: c.id})
		c.credit, c.taken = c.credit+c.taken, 0
	}
	return r
}

// detach ends the call's time in flight.
func (c *call) detach(end error) {
	c.conn, c.end = nil, end
	c.waiter.Signal()
}

// abort gives up on the call. Its slot and its inputs stay the stub's until the
// stub says otherwise.
func (c *call) abort(cause error) {
	if k := c.conn; k != nil {
		k.slots[link.Header{ID: c.id}.Slot()].call = nil
		k.link.Notify(link.Header{Kind: link.KindCancel, ID: c.id})
	}
	c.forgetContext()
	c.detach(cause)
	for r := c.pop(); r != nil; r = c.pop() {
		r.recycle()
	}
}
