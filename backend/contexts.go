package backend

import (
	"context"

	"github.com/tensorduct/tensorduct/internal/fault"
)

// A context cancels its call. Watching a context allocates, so while calls come often that
// is left to the poller's tick, for the calls that outlast a tick. model.mu guards all of this file.

// contextWatch is how a call's context is watched.
type contextWatch struct {
	stage watchStage
	ctx   context.Context // while deferred
	at    int             // in model.deferred
	stop  func() bool     // while watched
}

type watchStage uint8

const (
	unwatched    watchStage = iota // the context cannot end, or the call has ended
	deferred                       // since the last tick
	deferredLong                   // since the tick before
	watched
)

// watchContext follows the sending of a call whose context can end.
func (c *call) watchContext(ctx context.Context) {
	m := c.model
	if !m.endpoint.Poller.Ticking() {
		c.watchNow(ctx)
		return
	}
	c.watch = contextWatch{stage: deferred, ctx: ctx, at: len(m.deferred)}
	m.deferred = append(m.deferred, c)
}

func (c *call) watchNow(ctx context.Context) {
	handle := c.handle()
	stop := context.AfterFunc(ctx, func() { handle.cancel(fault.From(ctx.Err())) })
	c.watch = contextWatch{stage: watched, stop: stop}
}

// watchDeferred runs at each tick.
func (m *Model) watchDeferred(lastTick bool) {
	for i := len(m.deferred) - 1; i >= 0; i-- {
		c := m.deferred[i]
		if ctx := c.watch.ctx; c.watch.stage == deferredLong || lastTick || ctx.Err() != nil {
			c.forgetContext()
			c.watchNow(ctx)
		} else {
			c.watch.stage = deferredLong
		}
	}
}

// forgetContext stops watching the call's context, or waiting to.
func (c *call) forgetContext() {
	switch c.watch.stage {
	case unwatched:
		return
	case watched:
		c.watch.stop()
	case deferred, deferredLong:
		m, last := c.model, len(c.model.deferred)-1
		moved := m.deferred[last]
		m.deferred[c.watch.at], moved.watch.at = moved, c.watch.at
		m.deferred = m.deferred[:last]
	}
	c.watch = contextWatch{}
}
