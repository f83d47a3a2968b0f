package topic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/control"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/link"
	"github.com/tensorduct/tensorduct/internal/meet"
	"github.com/tensorduct/tensorduct/internal/poll"
	"github.com/tensorduct/tensorduct/internal/reuse"
	"github.com/tensorduct/tensorduct/internal/schema"
	"github.com/tensorduct/tensorduct/internal/wire"
)

var errOldDaemon = fault.New(codes.Unimplemented, "the daemon has no topics; upgrade it")

// member is what a publisher and a subscriber have in common.
type member struct {
	name       string
	party      meet.Party
	waitLimit  time.Duration
	alive      context.Context
	stop       context.CancelFunc
	background sync.WaitGroup
	closeOnce  sync.Once

	mu      sync.Mutex // the endpoint's; guards what follows, and the rest of the publisher or subscriber
	closed  bool
	refusal error // the daemon's
	waiting []*waiter
	spare   reuse.Stack[waiter]
	watched contextWatch
}

// contextWatch outlasts its wait, since the next wait most often has the same context,
// and a new watch would cost a fifth of a message's trip.
type contextWatch struct {
	done <-chan struct{}
	stop func() bool
}

func (w *contextWatch) end() {
	if w.stop != nil {
		w.stop()
	}
	*w = contextWatch{}
}

type waiter struct{ *poll.Waiter }

func (m *member) open(name string, o options) (err error) {
	if err := schema.CheckName("topic", name); err != nil {
		return err
	}
	m.name, m.waitLimit = name, o.WaitLimit
	m.party.Features = wire.FeatureTopic | wire.FeatureBell | wire.FeatureQuietReleases
	m.party.Control, err = control.NewClient(o.Socket)
	if err != nil {
		return err
	}
	m.party.Endpoint, err = link.NewEndpoint("topic", o.Settings, &m.mu, func(bool) {})
	if err != nil {
		return errors.Join(err, m.party.Control.Close())
	}
	m.alive, m.stop = context.WithCancel(context.Background())
	return nil
}

// shut ends the links, and waits for the goroutines. It takes the lock.
func (m *member) shut() {
	m.stop()
	_ = m.party.Control.Close() // it fails only the second time
	m.party.Endpoint.Poller.Close(m.errClosed())
	m.background.Wait()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.watched.end()
}

func (m *member) errClosed() error {
	return fault.New(codes.FailedPrecondition, "topic %q is closed at this end", m.name)
}

// notify has every goroutine in await look again.
func (m *member) notify() {
	for _, w := range m.waiting {
		w.Signal()
	}
}

// await reads the links until a condition holds, ctx ends or the member is closed.
func (m *member) await(ctx context.Context, holds func() bool) error {
	if !m.closed && holds() {
		return nil
	}
	w := m.spare.Get()
	if w.Waiter == nil {
		w.Waiter = m.party.Endpoint.Poller.NewWaiter()
	}
	m.waiting = append(m.waiting, w)
	defer m.stopWaiting(w)
	switch done := ctx.Done(); {
	case done == nil || done == m.watched.done:
	case len(m.waiting) == 1: // so no other wait relies on the old watch
		m.watched.end()
		m.watched = contextWatch{done, context.AfterFunc(ctx, m.lockAndNotify)}
	default:
		defer context.AfterFunc(ctx, m.lockAndNotify)()
	}
	for !m.closed && !holds() {
		if err := ctx.Err(); err != nil {
			return fault.From(err)
		}
		w.Wait(0)
	}
	if m.closed {
		return m.errClosed()
	}
	return nil
}

func (m *member) lockAndNotify() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.notify()
}

func (m *member) stopWaiting(w *waiter) {
	m.waiting = slices.DeleteFunc(m.waiting, func(other *waiter) bool { return other == w })
	m.spare.Put(w)
}

// awaitStart takes the lock. obstacle says what the member still waits for, or returns nil.
func (m *member) awaitStart(ctx context.Context, obstacle func() error) error {
	limited := ctx
	if _, hasDeadline := ctx.Deadline(); !hasDeadline {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, m.waitLimit)
		defer cancel()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	err := m.await(limited, func() bool { return m.refusal != nil || obstacle() == nil })
	switch why := cmp.Or(m.party.Control.Unreachable(), obstacle()); {
	case err == nil:
		return m.refusal
	case ctx.Err() == nil:
		return fault.New(codes.Unavailable, "gave up after %s: %w", m.waitLimit, why)
	default:
		return fmt.Errorf("%w: %s", err, why.Error())
	}
}

// refused takes the lock.
func (m *member) refused(why error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.refusal = fault.From(why)
	m.notify()
}

// admit frees a new link whose peer is not for topics.
func (m *member) admit(l meet.Link) error {
	if l.Has(wire.FeatureTopic) {
		return nil
	}
	l.Discard()
	m.party.Endpoint.Table.CloseRow(l.Row)
	return fault.New(codes.FailedPrecondition, "%q is a topic, and not a model", m.name)
}
