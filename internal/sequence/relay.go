package sequence

import (
	"context"
	"sync"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/wire"
)

// Relay keeps in order the calls of each sequence that a stub runs side by side, where their handlers
// pass them on to other models. The zero Relay is empty, and is safe for concurrent use.
type Relay struct {
	mu     sync.Mutex
	latest map[ID]*Baton
}

// Baton is one running call's place in a [Relay]. A nil Baton never waits.
type Baton struct {
	relay          *Relay
	id             ID
	starts         bool
	previous, next *Baton
	passed         map[any]bool
	gaps           map[any]error // stages that an earlier call has failed to reach
	changed        chan struct{} // closed when the previous call has moved on; nil if nobody waits
}

// Join returns the baton of a call that is starting, or nil if the call names no sequence.
func (r *Relay) Join(call *wire.Extensions) *Baton {
	id, _ := parseID(call.Param(IDParam)) // the model that has sequences refuses a bad id
	if id == (ID{}) {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.latest == nil {
		r.latest = map[ID]*Baton{}
	}
	b := &Baton{relay: r, id: id, starts: call.Param(StartParam) == true, previous: r.latest[id], passed: map[any]bool{}, gaps: map[any]error{}}
	if b.previous != nil {
		b.previous.next = b
	}
	r.latest[id] = b
	return b
}

// Await returns once each earlier call of the sequence has passed a stage or ended. It fails if ctx ends first, or
// if one of them has failed before the stage, since this call was sent before its caller could know.
func (b *Baton) Await(ctx context.Context, stage any) error {
	for {
		changed, gap := b.obstacle(stage)
		if changed == nil {
			return gap
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// obstacle returns no channel once the wait is over.
func (b *Baton) obstacle(stage any) (changed <-chan struct{}, gap error) {
	if b == nil {
		return nil, nil
	}
	b.relay.mu.Lock()
	defer b.relay.mu.Unlock()
	if b.gaps[stage] != nil || b.previous == nil || b.previous.passed[stage] {
		return nil, b.gaps[stage]
	}
	if b.changed == nil {
		b.changed = make(chan struct{})
	}
	return b.changed, nil
}

// Fail has the calls behind this one fail at a stage that it has not passed, up to the sequence's next start.
func (b *Baton) Fail(stage any, cause error) {
	if b == nil {
		return
	}
	b.relay.mu.Lock()
	defer b.relay.mu.Unlock()
	if b.passed[stage] {
		return
	}
	gap := fault.New(fault.Code(cause), "an earlier request of sequence %s has failed: %w", b.id, cause)
	for later := b.next; later != nil && !later.starts && later.gaps[stage] == nil; later = later.next {
		later.gaps[stage] = gap
		later.wake()
	}
}

// Pass follows a successful [Baton.Await], and lets the next call at the stage.
func (b *Baton) Pass(stage any) {
	if b == nil {
		return
	}
	b.relay.mu.Lock()
	defer b.relay.mu.Unlock()
	b.passed[stage] = true
	b.next.wake()
}

// Leave follows the end of the call.
func (b *Baton) Leave() {
	r := b.relay
	r.mu.Lock()
	defer r.mu.Unlock()
	if b.previous != nil {
		b.previous.next = b.next
	}
	switch {
	case b.next != nil:
		b.next.previous = b.previous
		b.next.wake()
	case b.previous != nil:
		r.latest[b.id] = b.previous
	default:
		delete(r.latest, b.id)
	}
}

func (b *Baton) wake() {
	if b != nil && b.changed != nil {
		close(b.changed)
		b.changed = nil
	}
}

type batonKey struct{}

// WithBaton returns the context of a running call that has a baton.
func WithBaton(ctx context.Context, b *Baton) context.Context {
	return context.WithValue(ctx, batonKey{}, b)
}

// BatonOf returns nil unless ctx is that of a running call with a sequence id.
func BatonOf(ctx context.Context) *Baton {
	b, _ := ctx.Value(batonKey{}).(*Baton)
	return b
}
