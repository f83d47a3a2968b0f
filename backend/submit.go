package backend

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/link"
)

// submit sends a call to the least busy instance, waiting for one if need be.
// With single, it refuses a decoupled model.
func (m *Model) submit(ctx context.Context, c *call, single bool) error {
	if err := ctx.Err(); err != nil {
		return fault.From(err)
	}
	if deadline, ok := ctx.Deadline(); ok {
		c.inputs.SetDeadline(deadline)
	}
	cancellable := ctx.Done() != nil
	c.origin = link.OriginOf(ctx)
	if c.origin != nil {
		c.origin.Nest((*nestedHandle)(m))
	}
	m.mu.Lock()
	sent, err := m.trySend(c, single)
	if !sent && err == nil {
		err = m.await(ctx, func() (bool, error) { return m.trySend(c, single) })
	}
	if poller := m.endpoint.Poller; err == nil && cancellable && poller.Ticking() {
		c.ctx, c.unwatchedAt = ctx, len(m.unwatched)
		m.unwatched = append(m.unwatched, c)
		poller.RequestTick() // the last may just have begun
	} else if err == nil && cancellable {
		c.watch(ctx)
	}
	m.mu.Unlock()
	return err
}

// trySend reports false if the call must wait for a link, a plan or a free slot.
func (m *Model) trySend(c *call, single bool) (sent bool, err error) {
	var passed []*conn
	for !m.closed {
		k := m.leastBusy(passed)
		if k == nil {
			break
		}
		if single && k.schema.Decoupled {
			return false, m.errDecoupled()
		}
		p, overdue, err := k.planFor(c)
		if p == nil && overdue {
			passed = append(passed, k) // a busier instance that has the plan beats waiting
			continue
		} else if p == nil {
			return false, err
		}
		if err := k.send(c, p); err == nil || !errors.Is(err, link.ErrClosed) {
			return err == nil, err
		}
		k.retire()
	}
	return false, nil
}

func (m *Model) errDecoupled() error {
	return fault.New(codes.FailedPrecondition, "model %q is decoupled: use Submit, and read its responses with Next", m.name)
}

// leastBusy returns the conn with the least load among those with a free slot.
func (m *Model) leastBusy(except []*conn) (best *conn) {
	bestLoad := 0
	for _, k := range m.conns {
		if k.inFlight == link.MaxCalls || slices.Contains(except, k) {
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

// watchContexts has contexts cancel their calls. Watching one allocates, so while calls
// come often it is left to the poller's tick, for calls that outlast a tick.
func (m *Model) watchContexts(last bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for i := len(m.unwatched) - 1; i >= 0; i-- {
		c := m.unwatched[i]
		if ctx := c.ctx; c.aged || last || ctx.Err() != nil {
			c.forgetContext()
			c.watch(ctx)
		} else {
			c.aged = true
		}
	}
}

func (c *call) watch(ctx context.Context) {
	handle := c.handle()
	c.unwatch = context.AfterFunc(ctx, func() { handle.cancel(fault.From(ctx.Err())) })
}

// forgetContext stops watching the call's context, or waiting to.
func (c *call) forgetContext() {
	if c.unwatch != nil {
		c.unwatch()
		c.unwatch = nil
	} else if m, n := c.model, len(c.model.unwatched)-1; c.ctx != nil {
		moved := m.unwatched[n]
		m.unwatched[c.unwatchedAt], moved.unwatchedAt = moved, c.unwatchedAt
		m.unwatched, c.ctx, c.aged = m.unwatched[:n], nil, false
	}
}
