package shm

import (
	"context"
	"math/bits"
	"slices"
	"time"
)

// recheckTime is how often a waiter looks for a change that nobody announces: in
// another process's memory, or in whose turn it is.
const recheckTime = 20 * time.Millisecond

// maxWatchers bounds the waiters of a heap that every change wakes. Others wait in line.
const maxWatchers = 8

// waiter is a caller of AllocWait that has had to wait.
type waiter struct {
	sizeBytes int
	since     time.Time
	atShare   bool // only its own heap's blocks are in its way
	overdraws bool
}

// reserved returns the room that is kept for the longest waiter, unless that is w, so that
// small blocks cannot starve it. What it waits for may itself need a small block first,
// so room is kept only in every other of a series of periods that double.
func (b *Budget) reserved(w *waiter) int {
	const firstPeriod = 100 * time.Millisecond
	i := slices.IndexFunc(b.waiters, func(other *waiter) bool { return other == w || !other.atShare })
	if i < 0 || b.waiters[i] == w || bits.Len(uint(time.Since(b.waiters[i].since)/firstPeriod))%2 == 1 {
		return 0
	}
	return b.waiters[i].sizeBytes
}

// AllocWait is [Heap.Alloc], but waits for room until ctx ends. holding lists the
// blocks that the caller will not free before it returns. When only waiting
// callers hold memory, the last to arrive gets [ErrDeadlock].
func (h *Heap) AllocWait(ctx context.Context, sizeBytes int, holding ...*Block) (*Block, error) {
	w := &waiter{sizeBytes: wholePages(sizeBytes), since: time.Now()}
	if len(holding) == 0 {
		select {
		case h.line <- struct{}{}:
			defer func() { <-h.line }()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return h.await(ctx, w, sizeBytes, holding)
}

func (h *Heap) await(ctx context.Context, w *waiter, sizeBytes int, holding []*Block) (*Block, error) {
	b := h.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiters = append(b.waiters, w)
	b.publish(0)
	defer func() {
		b.waiters = slices.DeleteFunc(b.waiters, func(other *waiter) bool { return other == w })
		b.publish(0)
		b.notify() // the others count again, without this caller
	}()
	for {
		own, slack := b.tighten(holding)
		if len(slack) > 0 {
			b.discard(slack)
			continue
		}
		allowance := 0
		if w.overdraws {
			allowance = b.overdraft
		} else if own == 0 { // a caller that holds memory must go on, to free it
			allowance = -b.reserved(w)
		}
		block, err := h.alloc(sizeBytes, own, allowance)
		if err != ErrBudgetFull { //nolint:errorlint // alloc returns it bare
			return block, err
		}
		// Memory on its way back to the kernel may yet let one of the waiters go on.
		if own > 0 && b.stuck+own >= b.inUse && b.discarding == 0 && b.inUse+w.sizeBytes > b.limit+allowance {
			return nil, ErrDeadlock
		}
		w.atShare = h.overShare(w.sizeBytes, own)
		if err := b.sleep(ctx, own, allowance < 0 || b.ledger != nil); err != nil {
			return nil, err
		}
	}
}

// sleep unlocks b.mu until something has changed, or with poll, may have.
func (b *Budget) sleep(ctx context.Context, ownBytes int, poll bool) (err error) {
	if b.changed == nil {
		b.changed = make(chan struct{})
	}
	var recheck <-chan time.Time
	if poll {
		recheck = time.After(recheckTime)
	}
	changed := b.changed
	b.stuck += ownBytes
	b.mu.Unlock()
	select {
	case <-changed:
	case <-recheck:
	case <-ctx.Done():
		err = ctx.Err() // with no lock held: a context may have locks of its own
	}
	b.mu.Lock()
	if b.changed == changed {
		b.stuck -= ownBytes
	}
	return err
}
