package shm

import (
	"context"
	"errors"
	"math"
	"time"
)

// SetOverdraft lets [Heap.Overdraw] pass the budget's limit by sizeBytes. The default is
// none. Call it before the first allocation.
func (b *Budget) SetOverdraft(sizeBytes int) {
	b.overdraft = roundUp(min(max(sizeBytes, 0), math.MaxInt/4), pageSize)
}

// Overdraft returns by how many bytes [Heap.Overdraw] may pass the budget's limit.
func (b *Budget) Overdraft() int { return b.overdraft }

// Balance returns the bytes that are left below the limit, or below its ledger's if that
// is fewer. The balance is negative while the budget is overdrawn. Another process's
// warm blocks count as used, until that process gives them back.
func (b *Budget) Balance() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	balance := b.limit - b.inUse
	if l := b.ledger; l != nil {
		if time.Since(l.readAt) > readingLife {
			l.read()
		}
		balance = min(balance, l.budgetBytes-l.othersBytes-b.inUse)
	}
	return balance
}

// Overdraw is [Heap.AllocWait] for work that must go on if memory is ever to be freed. It
// uses the budget's overdraft, and no room is kept from it for other waiters. It tries once
// even if ctx has ended. A block is still no larger than the limit.
func (h *Heap) Overdraw(ctx context.Context, sizeBytes int, holding ...*Block) (*Block, error) {
	b := h.budget
	b.mu.Lock()
	block, err := h.alloc(sizeBytes, 0, b.overdraft)
	b.mu.Unlock()
	if !errors.Is(err, ErrBudgetFull) {
		return block, err
	}
	return h.await(ctx, &waiter{sizeBytes: wholePages(sizeBytes), since: time.Now(), overdraws: true}, sizeBytes, holding)
}
