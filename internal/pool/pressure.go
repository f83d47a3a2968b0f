package pool

import (
	"sync/atomic"
	"time"

	"github.com/tensorduct/tensorduct/internal/counters"
	"github.com/tensorduct/tensorduct/internal/poll"
	"github.com/tensorduct/tensorduct/internal/settings"
)

// Memory is what the pools of one endpoint share. It is safe for concurrent use.
type Memory struct {
	// WaitLimit is how long to wait for memory that does not move, given no deadline.
	WaitLimit time.Duration

	memory       settings.Memory
	table        *counters.Table
	readReleases func()
	overdrawn    atomic.Bool  // as last seen
	refusedAt    atomic.Int64 // when the overdraft was last found used up, or 0 if it has had room since
}

// NewMemory counts its pools' memory in table. Until [Memory.Leave], it calls readReleases now and
// then, with no lock held, while any allocation of this process waits for room.
func NewMemory(memory settings.Memory, waitLimit time.Duration, table *counters.Table, readReleases func()) *Memory {
	m := &Memory{WaitLimit: waitLimit, memory: memory, table: table, readReleases: readReleases}
	releases.add(m)
	return m
}

// Leave follows the end of the endpoint's links.
func (m *Memory) Leave() { releases.remove(m) }

// SmallBytes is the size up to which a tensor, or all that a peer holds, never makes anyone wait.
const SmallBytes = 64 << 10

// RecheckPeriod is how often a waiter looks for a change in memory that nobody announces.
const RecheckPeriod = 10 * time.Millisecond

// shares is how many holders could each take their whole share of what the overdraft has left.
const shares = 4

// OverShare reports whether a holder of heldBytes must get no more for now. That is so only
// while the budget is overdrawn, and the deeper the overdraft, the smaller each holder's share.
func (m *Memory) OverShare(heldBytes int) bool {
	budget := m.memory.Budget
	if heldBytes <= SmallBytes || (heldBytes <= budget.Overdraft()/shares && !m.overdrawn.Load()) {
		return false // with no look at the ledger
	}
	balance := budget.Balance()
	m.overdrawn.Store(balance < 0)
	return balance < 0 && heldBytes > (budget.Overdraft()+balance)/shares
}

// BudgetBytes returns the budget's limit.
func (m *Memory) BudgetBytes() int { return m.memory.Budget.Limit() }

// Stall measures for how long a holder has given nothing back. The zero Stall has not begun.
type Stall struct {
	heldBytes int
	since     time.Duration
}

// Observe takes what the holder has now, and returns the time since that last fell.
func (s *Stall) Observe(heldBytes int) time.Duration {
	now := poll.Now()
	if s.since == 0 || heldBytes < s.heldBytes {
		s.since = now
	}
	s.heldBytes = heldBytes
	return now - s.since
}
