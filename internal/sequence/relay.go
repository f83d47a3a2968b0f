package sequence

import (
	"context"
	"sync"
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
	previous, next *Baton
	passed         map[any]bool
	changed        chan struct{} // closed when the previous call has moved on; nil if nobody waits
}

// Join returns the baton of a call that is starting, or nil if the call's id, a parameter's value, names no sequence.
func (r *Relay) Join(idParam any) *Baton {
	id, _ := parseID(idParam) // the model that has sequences refuses a bad id
	if id == (ID{}) {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.latest == nil {
		r.latest = map[ID]*Baton{}
	}
	b := &Baton{relay: r, id: id, previous: r.latest[id], passed: map[any]bool{}}
	if b.previous != nil {
		b.previous.next = b
	}
	r.latest[id] = b
	return b
}

// Await returns once each earlier call of the sequence has passed a stage or ended, or else ctx's error.
func (b *Baton) Await(ctx context.Context, stage any) error {
	for changed := b.obstacle(stage); changed != nil; changed = b.obstacle(stage) {
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// obstacle returns nil if the stage is free.
func (b *Baton) obstacle(stage any) <-chan struct{} {
	if b == nil {
		return nil
	}
	b.relay.mu.Lock()
	defer b.relay.mu.Unlock()
	if b.previous == nil || b.previous.passed[stage] {
		return nil
	}
	if b.changed == nil {
		b.changed = make(chan struct{})
	}
	return b.changed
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
