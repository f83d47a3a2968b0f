package pool

import (
	"context"
	"slices"
	"sync"
)

// Origin is a stub's running call, as the allocations and the nested calls that it makes
// know it. It travels in the call's context. It is safe for concurrent use.
type Origin struct {
	// Serial orders a stub's calls by arrival.
	Serial uint64

	onNesting func()
	nesting   sync.Once
	urged     chan struct{}

	mu      sync.Mutex
	handles []Handle
}

// Handle is a backend's handle on a model.
type Handle interface {
	// Urge sends an urge record for each call in flight that has this origin.
	Urge(*Origin)
}

type originKey struct{}

// WithOrigin returns the context of a running call. onNesting is called, with no lock
// held, when the call first turns to another model.
func WithOrigin(ctx context.Context, serial uint64, onNesting func()) (context.Context, *Origin) {
	o := &Origin{Serial: serial, onNesting: onNesting, urged: make(chan struct{})}
	return context.WithValue(ctx, originKey{}, o), o
}

// OriginOf returns nil unless ctx comes from a running call's.
func OriginOf(ctx context.Context) *Origin {
	o, _ := ctx.Value(originKey{}).(*Origin)
	return o
}

// BeginNesting lets the origin's stub urge it. Call it, with no lock held, before any wait
// that lies between the origin and its first nested call.
func (o *Origin) BeginNesting() { o.nesting.Do(o.onNesting) }

// Nest comes before each call that the origin makes through a handle.
func (o *Origin) Nest(h Handle) {
	o.BeginNesting()
	o.mu.Lock()
	defer o.mu.Unlock()
	if !slices.Contains(o.handles, h) {
		o.handles = append(o.handles, h)
	}
}

// Urge lets the call, and all its nested calls, go on however much memory is overdrawn.
// It may be called under any lock.
func (o *Origin) Urge() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.Urged() {
		return
	}
	close(o.urged)
	for _, h := range o.handles {
		go h.Urge(o)
	}
}

// Urged reports whether Urge was called.
func (o *Origin) Urged() bool {
	select {
	case <-o.urged:
		return true
	default:
		return false
	}
}
