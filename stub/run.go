package stub

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/lease"
	"github.com/tensorduct/tensorduct/internal/link"
	"github.com/tensorduct/tensorduct/internal/poll"
	"github.com/tensorduct/tensorduct/internal/pool"
	"github.com/tensorduct/tensorduct/internal/schema"
	seq "github.com/tensorduct/tensorduct/internal/sequence"
	"github.com/tensorduct/tensorduct/internal/wire"
)

var (
	errCancelled = fault.New(codes.Canceled, "the caller cancelled the call")
	errExpired   = fault.New(codes.DeadlineExceeded, "the call's deadline has passed")
	errCallEnded = fault.New(codes.FailedPrecondition, "the call has ended: its handler has returned")
)

// call is the state behind a Call. It is reused.
type call struct {
	server     *server
	credited   *poll.Waiter
	generation atomic.Uint64 // advances when the handler returns

	// Fixed on arrival.
	peer     *peer
	peerID   uint64 // outlasts the call, for the next
	id       uint64
	plan     *schema.Plan
	deadline time.Time
	timed    bool
	mark     seq.Mark

	// The handler's.
	inputs      link.Message
	outputs     link.Message  // of the next response
	discarded   lease.Tensors // outputs that are not wanted
	made        schema.Set    // the outputs of the next response, wanted or not
	unsentBytes int           // of its large outputs
	failure     error         // why the handler did not run, or what it failed with
	handled     bool          // the handler has seen the call

	// Guarded by server.mu.
	previous, next *call
	queue          *callQueue    // that it waits in, if it has not started
	arrivedAt      time.Duration // zero until it is dated
	sequence       *sequence     // nil unless it is in one
	baton          *seq.Baton    // while it runs, if it has a sequence id and is for another model's sequence
	urged          bool          // it is never held back for memory
	origin         *pool.Origin  // made with ctx
	window         int64         // the credit when every response has been read
	credit         int64
	cause          error           // why it was cancelled
	ctx            context.Context // made when the handler asks
	endCtx         context.CancelCauseFunc
}

// newCall needs server.mu.
func (s *server) newCall(p *peer) *call {
	c := s.calls.Get()
	if c.server == nil {
		c.server, c.credited = s, s.endpoint.Poller.NewWaiter()
	}
	if c.peerID != p.id {
		c.outputs.Wipe() // a handler may leave old bytes in an output
		c.discarded.Wipe()
	}
	c.peer, c.peerID = p, p.id
	return c
}

// run validates a call and runs its handler, with no lock held. finish must follow.
func (c *call) run(start time.Duration) {
	returned := false
	defer func() {
		if !returned {
			c.failure = c.explainPanic(recover())
		}
		if c.inputs.HasRegions() {
			c.snapshotRegions()
		}
	}()
	c.failure = c.validate()
	c.handled = c.failure == nil
	if c.handled {
		c.failure = c.handle(start)
	}
	returned = true
}

func (c *call) handle(start time.Duration) error {
	if err := c.server.handler(Call{c, c.generation.Load()}); err != nil {
		return fault.New(fault.Code(err), "%s", fault.From(err).Error()) // Error may panic too
	}
	if c.timed {
		c.outputs.SetTiming(wire.Timing{Busy: poll.Now() - start, BatchCalls: 1})
	}
	return c.checkComplete()
}

func (c *call) snapshotRegions() {
	if lost := c.inputs.Snapshot(); lost != nil && c.failure == nil {
		c.failure = fault.With(codes.InvalidArgument, lost)
	}
}

// validate is the one place where inputs are checked, whoever sent them.
func (c *call) validate() error {
	if c.expired() {
		return errExpired
	}
	var sent schema.Set
	list := &c.server.model.Inputs
	for i := range c.inputs.Entries {
		e := &c.inputs.Entries[i]
		if sent.Has(e.Index) {
			return fault.New(codes.InvalidArgument, "input %q came twice", e.Name)
		}
		sent.Add(e.Index)
		err := list.Specs[e.Index].Check(e.DataType, e.Shape)
		if err == nil {
			err = e.Accept()
		}
		if err != nil {
			return fault.With(codes.InvalidArgument, err)
		}
	}
	if sent != c.plan.Inputs {
		return fault.New(codes.InvalidArgument, "the call has the inputs %q, but its plan has %q", list.Names(sent), list.Names(c.plan.Inputs))
	}
	return nil
}

// serial orders the calls by arrival.
func (c *call) serial() uint64 { return c.outputs.Serial }

func (c *call) slot() int { return wire.Header{ID: c.id}.Slot() }

func (c *call) expired() bool { return !c.deadline.IsZero() && !time.Now().Before(c.deadline) }

func (c *call) explainPanic(value any) error {
	text := fmt.Sprint(value)
	if value == nil {
		text = "runtime.Goexit"
	} else if access, ok := value.(interface{ Addr() uintptr }); ok {
		if name, ok := c.inputs.ReadOnlyAt(access.Addr()); ok {
			text = fmt.Sprintf("it wrote to input %q, which is read-only because the caller kept it; use MutableInput. Or else the caller truncated its region", name)
		}
	}
	c.server.log.Error("handler panicked", "panic", text, "stack", string(debug.Stack()))
	return fault.New(codes.Internal, "the handler of model %q panicked: %s", c.server.model.Name, text)
}

// checkComplete holds an ordinary model to the outputs that were requested.
func (c *call) checkComplete() error {
	model := c.server.model
	if model.Decoupled || c.made == c.plan.Outputs {
		return nil
	}
	optional := model.Outputs.All.Without(model.Outputs.Required)
	if missing := c.plan.Outputs.Without(c.made).Without(optional); missing != (schema.Set{}) {
		return fault.New(codes.Internal, "model %q did not make the requested outputs %q", model.Name, model.Outputs.Names(missing))
	}
	return nil
}

// finish sends the final reply of a call that has run. The caller holds server.mu.
func (c *call) finish() {
	s, err := c.server, c.failure
	c.generation.Add(1) // before the reply, so that whoever sees the reply finds the Call ended
	c.peer.dismiss(c, err != nil)
	if c.sequence != nil {
		s.sequences.leave(c, c.gap())
	}
	s.reviewRoom() // before the reply, which its caller may follow with another call
	if c.baton != nil {
		c.baton.Leave()
		c.baton = nil
	}
	if c.ctx != nil {
		c.endCtx(errCallEnded)
		delete(s.nesting, c)
	}
	if err == nil {
		h := wire.Header{Kind: wire.KindReply, Flags: wire.FlagFinal, ID: c.id}
		if !s.model.Decoupled || c.made != (schema.Set{}) || c.outputs.HasExtensions() {
			h.Flags |= wire.FlagResponse
		}
		err = c.peer.link.Send(h, &c.outputs, &c.inputs)
	}
	if err != nil {
		c.replyError(err)
	}
	c.recycle()
}

// gap returns why a call that has started leaves a gap in its sequence, or nil. A later call that is not valid
// is only refused, as a door would have refused it.
func (c *call) gap() error {
	if !c.handled && (c.mark.Start || c.mark.End || c.expired()) {
		return c.failure
	}
	return nil
}

// takeTurn reports whether a call may start, which it may unless its backend has withdrawn it.
func (c *call) takeTurn() bool {
	if c.peer.link.TakeTurn(c.slot()) != nil {
		return false
	}
	c.server.endpoint.Table.Statistics.Waiting.Add(-1)
	return true
}

// passTurn comes before the reply to a call that never starts.
func (c *call) passTurn() {
	c.server.endpoint.Table.Statistics.Waiting.Add(-1)
	if !c.peer.closed {
		c.peer.link.PassTurn(c.slot())
	}
}

// drop fails a call that is in no queue, and has not started. The caller holds server.mu.
func (c *call) drop(cause error) {
	c.countDrop(cause)
	if c.sequence != nil {
		c.server.sequences.leave(c, cause)
	}
	c.passTurn()
	c.peer.dismiss(c, true)
	c.replyError(cause)
	c.recycle()
}

func (c *call) replyError(err error) {
	c.outputs.Reset()
	c.outputs.SetErrorText(err.Error())
	// So small a record fails only on a closed link, which fails the call too.
	_ = c.peer.link.Send(wire.Header{Kind: wire.KindReply, Flags: wire.FlagFinal, Arg: uint32(fault.Code(err)), ID: c.id}, &c.outputs, &c.inputs)
}

// cancel drops a queued call, and tells a running one. The caller holds server.mu.
func (c *call) cancel(cause error) {
	if c.cause != nil {
		return
	}
	if c.queue != nil {
		c.queue.remove(c)
		c.drop(cause)
		return
	}
	// A caller cancels at its deadline too. The context then ends by its own timer,
	// so that the handler sees the right reason.
	c.cause = cause
	if c.expired() {
		c.cause = errExpired
	} else if c.ctx != nil {
		c.endCtx(cause)
	}
	c.credited.Signal()
}

// context returns the call's context. The caller holds server.mu.
func (c *call) context() context.Context {
	if c.ctx != nil {
		return c.ctx
	}
	handle := Call{c, c.generation.Load()}
	c.ctx, c.origin = pool.WithOrigin(context.Background(), c.serial(), handle.beginNesting)
	if c.urged {
		c.origin.Urge()
	}
	if c.baton != nil {
		c.ctx = seq.WithBaton(c.ctx, c.baton)
	}
	c.ctx, c.endCtx = context.WithCancelCause(c.ctx)
	if !c.deadline.IsZero() {
		var stop context.CancelFunc
		c.ctx, stop = context.WithDeadlineCause(c.ctx, c.deadline, errExpired)
		_ = stop // ending the parent stops the timer
	}
	if c.cause != nil {
		c.endCtx(c.cause)
	}
	return c.ctx
}

// recycle needs server.mu.
func (c *call) recycle() {
	c.inputs.Reset()
	c.resetResponse()
	c.peer, c.failure, c.cause, c.ctx, c.endCtx, c.origin = nil, nil, nil, nil, nil, nil
	c.server.calls.Put(c)
}

func (c *call) resetResponse() {
	c.outputs.Reset()
	c.discarded.Reset()
	c.made = schema.Set{}
	if c.unsentBytes > 0 {
		c.server.unsentBytes.Add(-int64(c.unsentBytes))
		c.unsentBytes = 0
	}
}
