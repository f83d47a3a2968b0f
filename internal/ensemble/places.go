package ensemble

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/tensorduct/tensorduct/internal/pool"
)

// urgePeriod is how long an urged call waits for a place before it urges a call that has one.
const urgePeriod = 100 * time.Millisecond

// places keeps one step to max_inflight_requests, among all the ensemble's calls. The oldest
// waiter goes first, since later calls' replies may pile up unread until it has been answered.
type places struct {
	limit int

	mu               sync.Mutex
	holders, waiters []*turn // each by the age of their calls, oldest first
}

// turn is one call's claim on a place.
type turn struct {
	origin  *pool.Origin
	granted chan struct{}
}

// take waits for a place, and reports false if ctx ends first. In either case, call leave.
func (p *places) take(ctx context.Context) (leave func(), ok bool) {
	t := &turn{pool.OriginOf(ctx), make(chan struct{})}
	t.origin.BeginNesting()
	p.mu.Lock()
	p.waiters = insertByAge(p.waiters, t)
	p.grant()
	p.mu.Unlock()
	leave = func() { p.leave(t) }
	for {
		select {
		case <-t.granted:
			return leave, true
		case <-ctx.Done():
			return leave, false
		case <-time.After(urgePeriod):
			p.urgeFor(t)
		}
	}
}

func insertByAge(turns []*turn, t *turn) []*turn {
	at, _ := slices.BinarySearchFunc(turns, t.origin.Serial+1, func(other *turn, next uint64) int { return cmp.Compare(other.origin.Serial, next) })
	return slices.Insert(turns, at, t)
}

// grant needs p.mu held.
func (p *places) grant() {
	for len(p.holders) < p.limit && len(p.waiters) > 0 {
		t := p.waiters[0]
		p.waiters, p.holders = p.waiters[1:], insertByAge(p.holders, t)
		close(t.granted)
	}
}

// urgeFor frees a place for an urged waiter. The holders may be held back for memory that
// only the waiter's end would free.
func (p *places) urgeFor(t *turn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if t.origin.Urged() && slices.Contains(p.waiters, t) {
		p.holders[0].origin.Urge()
	}
}

func (p *places) leave(t *turn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	isIt := func(other *turn) bool { return other == t }
	p.holders, p.waiters = slices.DeleteFunc(p.holders, isIt), slices.DeleteFunc(p.waiters, isIt)
	p.grant()
}
