package link

import "time"

// docs/guarantees.md explains the rules of memory that this file, pool.go and line.go apply.

// SmallBytes is the size up to which a tensor, or all that a peer holds, never makes anyone wait.
const SmallBytes = 64 << 10

// RecheckPeriod is how often a waiter looks for a change in memory that nobody announces.
const RecheckPeriod = 10 * time.Millisecond

// shares is how many holders could each take their whole share of what the overdraft has left.
const shares = 4

// OverShare reports whether a holder of heldBytes must get no more for now. That is so only
// while the budget is overdrawn, and the deeper the overdraft, the smaller each holder's share.
func (e *Endpoint) OverShare(heldBytes int) bool {
	budget := e.memory.Budget
	if heldBytes <= SmallBytes || (heldBytes <= budget.Overdraft()/shares && !e.overdrawn.Load()) {
		return false // with no look at the ledger
	}
	balance := budget.Balance()
	e.overdrawn.Store(balance < 0)
	return balance < 0 && heldBytes > (budget.Overdraft()+balance)/shares
}

// BudgetBytes returns the budget's limit.
func (e *Endpoint) BudgetBytes() int { return e.memory.Budget.Limit() }

// Stall measures for how long a holder has given nothing back. The zero Stall has not begun.
type Stall struct {
	heldBytes int
	since     time.Duration
}

// Observe takes what the holder has now, and returns the time since that last fell.
func (s *Stall) Observe(heldBytes int) time.Duration {
	now := Now()
	if s.since == 0 || heldBytes < s.heldBytes {
		s.since = now
	}
	s.heldBytes = heldBytes
	return now - s.since
}
