package backend

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/link"
	"github.com/tensorduct/tensorduct/internal/poll"
	"github.com/tensorduct/tensorduct/internal/pool"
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
// while every instance has 1,024 of this handle's calls in flight.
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

// submitAndLock ends the request, and sends it to the least busy instance, waiting for one
// if need be. Unless it fails, it returns with the model's lock held.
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
	r.recycle()
	if err != nil {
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
	var passed []*conn
	for !m.closed {
		k := m.leastBusy(passed)
		if k == nil {
			break
		}
		if kinds == ordinaryOnly && k.schema.Decoupled {
			return nil, m.errDecoupled()
		}
		p, overdue, err := k.planFor(r)
		if p == nil && overdue {
			passed = append(passed, k) // a busier instance that has the plan beats waiting
			continue
		} else if p == nil {
			return nil, err
		}
		c, err := k.send(r, p)
		if err == nil || !errors.Is(err, link.ErrClosed) {
			return c, err
		}
		k.retire()
	}
	return nil, nil
}

func (m *Model) errDecoupled() error {
	return fault.New(codes.FailedPrecondition, "model %q is decoupled: use Submit, and read its responses with Next", m.name)
}

// leastBusy returns the conn with the least load among those with a free slot.
func (m *Model) leastBusy(except []*conn) (best *conn) {
	bestLoad := 0
	for _, k := range m.conns {
		if k.inFlight == wire.MaxCalls || slices.Contains(except, k) {
			continue
		} else if len(m.conns) == 1 {
			return k // reading its load would cost the stub a cache miss
		}
		if load := k.load(); best == nil || load < bestLoad {
			best, bestLoad = k, load
		}
	}
	return best
}
