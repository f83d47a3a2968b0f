package backend

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/link"
	"github.com/tensorduct/tensorduct/internal/poll"
	"github.com/tensorduct/tensorduct/internal/pool"
	"github.com/tensorduct/tensorduct/internal/schema"
	seq "github.com/tensorduct/tensorduct/internal/sequence"
	"github.com/tensorduct/tensorduct/internal/wire"
)

// Call sends the request to an ordinary model and waits for its response. It ends
// the request even if it fails. The model sees ctx's deadline and cancellation.
// If the model has no instance, Call waits for one as [Open] does.
func (r Request) Call(ctx context.Context) (Response, error) {
	if !r.current() {
		return Response{}, errRequestEnded
	}
	call, err := r.request.submitAndLock(ctx, ordinaryOnly)
	if err != nil {
		return Response{}, err
	}
	return call.waitAndUnlock()
}

// Submit is [Request.Call] without the wait for a response, and works for
// decoupled models too. ctx applies to the whole call. Submit itself waits
// while the handle has 1,024 calls under way for each instance.
func (r Request) Submit(ctx context.Context) (Call, error) {
	if !r.current() {
		return Call{}, errRequestEnded
	}
	call, err := r.request.submitAndLock(ctx, anyModel)
	if err == nil {
		call.call.model.mu.Unlock()
	}
	return call, err
}

// modelKinds says which models a request may go to.
type modelKinds uint8

const (
	anyModel modelKinds = iota
	ordinaryOnly
)

// submitAndLock ends the request, and sends it or puts it in line, after waiting for an
// instance if there is none. Unless it fails, it returns with the model's lock held.
func (r *request) submitAndLock(ctx context.Context, kinds modelKinds) (Call, error) {
	m := r.model
	if err := r.takeContext(ctx); err != nil {
		r.recycle()
		return Call{}, err
	}
	cancellable := ctx.Done() != nil
	m.mu.Lock()
	if r.begunAt != 0 {
		m.fillTime.Add(poll.Now() - r.begunAt)
	}
	c, err := m.trySend(r, kinds)
	if c == nil && err == nil {
		c, err = m.awaitSend(ctx, r, kinds)
	}
	if err != nil {
		r.recycle()
		m.mu.Unlock()
		return Call{}, err
	}
	if cancellable {
		c.watchContext(ctx)
	}
	return c.handle(), nil
}

// takeContext gives the request ctx's deadline, and the running call that ctx is from.
func (r *request) takeContext(ctx context.Context) error {
	if ctx == context.Background() {
		return nil
	}
	if err := ctx.Err(); err != nil {
		return fault.From(err)
	}
	if deadline, ok := ctx.Deadline(); ok {
		r.inputs.SetDeadline(deadline)
	}
	r.origin = pool.OriginOf(ctx)
	if r.origin != nil {
		r.origin.Nest((*nestedHandle)(r.model))
	}
	return nil
}

func (m *Model) awaitSend(ctx context.Context, r *request, kinds modelKinds) (c *call, err error) {
	err = m.await(ctx, func() (done bool, err error) {
		c, err = m.trySend(r, kinds)
		return c != nil, err
	})
	return c, err
}

// trySend returns no call and no error if the request must wait for a link, a plan or a free slot.
func (m *Model) trySend(r *request, kinds modelKinds) (*call, error) {
	if m.closed {
		return nil, nil
	}
	if len(m.conns) != 1 {
		return m.tryQueue(r, kinds)
	}
	k := m.conns[0]
	if k.shared || k.schema.Scheduling.Sequences || m.line.count > 0 {
		return m.tryQueue(r, kinds)
	}
	// A lone instance has the model's queue itself.
	p, err := k.admit(r, kinds)
	if p == nil || k.inFlight == wire.MaxCalls {
		return nil, err
	}
	err = k.send(r, p)
	if errors.Is(err, link.ErrClosed) {
		k.retire()
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	c := m.newCall(r, k.schema)
	k.track(c, p)
	return c, nil
}

// admit checks a request against the instance's model. It returns no plan while the plan is being prepared.
func (k *conn) admit(r *request, kinds modelKinds) (*plan, error) {
	if kinds == ordinaryOnly && k.schema.Decoupled {
		return nil, k.model.errDecoupled()
	}
	p, _, err := k.planFor(r)
	return p, err
}

// tryQueue is trySend for a call that may have to wait in the handle.
func (m *Model) tryQueue(r *request, kinds modelKinds) (*call, error) {
	var mark seq.Mark
	var err error
	if scheduling := &m.schema.Scheduling; scheduling.Sequences {
		mark, err = seq.Parse(m.name, &r.inputs.Extensions, scheduling.Iterative)
	}
	if err != nil || m.mustWait(mark) {
		return nil, err
	}
	declared, err := m.admit(r, kinds, mark)
	if declared == nil {
		return nil, err
	}
	c := m.newCall(r, declared)
	c.opens = mark.Start
	c.issueTicket(&declared.Scheduling)
	if mark.ID != (seq.ID{}) {
		m.sequences.join(c, mark.ID)
	} else if err := m.checkQueueSize(c); err != nil {
		c.request = nil // still the caller's
		c.abort(err)
		c.retire()
		return nil, err
	} else {
		c.joinLine()
	}
	m.advance()
	return c, nil
}

// mustWait lets a live sequence go on even if others fill the handle, since they may be waiting for its seat.
func (m *Model) mustWait(mark seq.Mark) bool {
	if mark.ID == (seq.ID{}) || mark.Start {
		return m.saturated()
	}
	s := m.sequences.byID[mark.ID]
	return s != nil && s.calls >= wire.MaxCalls
}

// admit returns the model of an instance that has the request's plan, or nil if none has yet.
func (m *Model) admit(r *request, kinds modelKinds, mark seq.Mark) (*schema.Model, error) {
	if len(m.conns) == 0 && mark.ID != (seq.ID{}) && !mark.Start {
		return m.schema, nil // the sequence lives in an instance that drains, or has been lost
	}
	for _, k := range m.conns {
		p, err := k.admit(r, kinds)
		if err != nil {
			return nil, err
		}
		if p != nil {
			return k.schema, nil
		}
	}
	return nil, nil
}

func (m *Model) errDecoupled() error {
	return fault.New(codes.FailedPrecondition, "model %q is decoupled: use Submit, and read its responses with Next", m.name)
}
