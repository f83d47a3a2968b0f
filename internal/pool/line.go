package pool

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"
)

// line holds a pool's running calls that wait for their first large tensor, in order of
// arrival, while the pool's holder is over its share. Only the first looks at the memory.
type line struct {
	mu      sync.Mutex
	waiters []*lineWaiter
	stall   Stall
}

type lineWaiter struct {
	serial uint64
	first  chan struct{} // signalled on coming to the front
}

// join returns the waiter's place, which it must leave.
func (l *line) join(serial uint64) *lineWaiter {
	l.mu.Lock()
	defer l.mu.Unlock()
	w := &lineWaiter{serial, make(chan struct{}, 1)}
	at, _ := slices.BinarySearchFunc(l.waiters, serial+1, func(other *lineWaiter, next uint64) int { return cmp.Compare(other.serial, next) })
	l.waiters = slices.Insert(l.waiters, at, w)
	return w
}

func (l *line) leave(w *lineWaiter) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiters = slices.DeleteFunc(l.waiters, func(other *lineWaiter) bool { return other == w })
	if len(l.waiters) == 0 {
		l.stall = Stall{}
		return
	}
	select {
	case l.waiters[0].first <- struct{}{}:
	default:
	}
}

func (l *line) isFirst(w *lineWaiter) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.waiters[0] == w
}

func (l *line) stalledFor(heldBytes int) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stall.Observe(heldBytes)
}

func (l *line) moved() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stall = Stall{}
}

// awaitTurn returns once a running call may overdraw. It fails as ctx does, or if ctx has
// no deadline and nothing is given back within the wait limit, with [context.DeadlineExceeded].
func (p *Pool) awaitTurn(ctx context.Context, origin *Origin, w *lineWaiter) error {
	_, hasDeadline := ctx.Deadline()
	for {
		var recheck <-chan time.Time
		if p.line.isFirst(w) {
			held := p.heldAgainst(origin)
			if !p.OverShare(held) {
				p.line.moved()
				return nil
			} else if p.line.stalledFor(held) >= p.WaitLimit && !hasDeadline {
				return context.DeadlineExceeded
			}
			recheck = time.After(RecheckPeriod)
		}
		select {
		case <-origin.urged:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-w.first:
		case <-recheck:
		}
	}
}

// patience ends each of a pool's waits for room once no earlier wait has been served for
// a time. So a long line that moves fails nobody, and no wait lasts for ever.
type patience struct {
	mu    sync.Mutex
	waits []*patientWait
}

type patientWait struct {
	timer *time.Timer
	limit time.Duration
}

// wait runs attempt with a context that ends when ctx does, or when patience runs out. In
// the second case it returns [context.DeadlineExceeded].
func (p *patience) wait(ctx context.Context, limit time.Duration, attempt func(context.Context) error) error {
	limited, cancel := context.WithCancel(ctx)
	defer cancel()
	w := &patientWait{time.AfterFunc(limit, cancel), limit}
	defer w.timer.Stop()
	p.mu.Lock()
	p.waits = append(p.waits, w)
	p.mu.Unlock()

	err := attempt(limited)

	p.mu.Lock()
	defer p.mu.Unlock()
	at := slices.Index(p.waits, w)
	p.waits = slices.Delete(p.waits, at, at+1)
	if err == nil {
		for _, later := range p.waits[at:] {
			later.timer.Reset(later.limit)
		}
	} else if err == limited.Err() && ctx.Err() == nil { //nolint:errorlint // the heap returns it bare
		return context.DeadlineExceeded
	}
	return err
}
