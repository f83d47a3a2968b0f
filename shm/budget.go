package shm

import (
	"errors"
	"math"
	"slices"
	"sync"
	"time"
)

// Errors of allocation. Test for them with [errors.Is].
var (
	// ErrTooLarge means that the block could not fit even an unused budget.
	ErrTooLarge = errors.New("block is larger than the budget")
	// ErrBudgetFull means that the block fits once others are freed.
	ErrBudgetFull = errors.New("budget is used up")
	// ErrDeadlock means that all memory in use is held by callers that wait for more.
	ErrDeadlock = errors.New("budget is used up by callers that all wait for more")
)

// idleTime is how long a free block stays warm: between once and twice this.
// Touching fresh pages costs about four times a warm write.
const idleTime = 4 * time.Second

// yieldTime is how soon warm blocks go when another process of a ledger needs the room.
const yieldTime = 100 * time.Millisecond

// Budget limits the memory of one or more heaps: their blocks in use, plus the
// free blocks that they keep warm. It is safe for concurrent use.
type Budget struct {
	limit     int
	overdraft int
	idleTime  time.Duration
	ledger    *ledger // nil unless it has joined one

	mu                sync.Mutex // guards the budget, its heaps and their blocks
	heaps             map[*Heap]struct{}
	held              int           // bytes in use, warm or being discarded
	inUse             int           // bytes of allocated blocks
	discarding        int           // calls of discard that are under way
	stuck             int           // bytes held by the callers that wait on changed
	changed           chan struct{} // closed when memory is freed; nil while nobody waits
	round             uint64        // counts trims, to date free blocks with no clock
	trimDue, yieldDue bool
	waiters           []*waiter // in order of arrival
}

// NewBudget returns a budget of limitBytes, rounded up to whole pages.
func NewBudget(limitBytes int) *Budget {
	return &Budget{
		limit:    roundUp(min(max(limitBytes, 0), math.MaxInt/4), pageSize),
		idleTime: idleTime,
		heaps:    map[*Heap]struct{}{},
	}
}

// Limit returns the budget's size in bytes.
func (b *Budget) Limit() int { return b.limit }

// InUse returns the bytes of the blocks that are allocated now, with their rounding.
func (b *Budget) InUse() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.inUse
}

// notify makes every waiter try again.
func (b *Budget) notify() {
	if b.changed != nil {
		close(b.changed)
		b.changed, b.stuck = nil, 0
	}
}

func (b *Budget) scheduleTrim() {
	if !b.trimDue {
		b.trimDue = true
		time.AfterFunc(b.idleTime, b.trim)
	}
	if b.ledger != nil && !b.yieldDue {
		b.yieldDue = true
		time.AfterFunc(yieldTime, b.yield)
	}
}

// yield gives back the warm blocks if another process needs the room.
func (b *Budget) yield() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.wanted() {
		b.reclaim(b.held)
	}
	b.yieldDue = false
	if b.held > b.inUse {
		b.scheduleTrim()
	}
}

// trim gives back the blocks that were not used since the trim before it.
func (b *Budget) trim() {
	b.mu.Lock()
	defer b.mu.Unlock()
	var idle []*Block
	for h := range b.heaps {
		idle = h.takeWarm(idle, func(block *Block) bool { return block.freedIn < b.round })
	}
	b.round++
	b.discard(idle)
	b.trimDue = false
	if b.held > b.inUse {
		b.scheduleTrim()
	}
}

// reclaim gives back warm blocks of about wantBytes, and reports whether there were any.
func (b *Budget) reclaim(wantBytes int) bool {
	var blocks []*Block
	for h := range b.heaps {
		blocks = h.takeWarm(blocks, func(block *Block) bool {
			wanted := wantBytes > 0
			wantBytes -= block.size
			return wanted
		})
	}
	b.discard(blocks)
	return len(blocks) > 0
}

// tighten cuts a waiting caller's blocks down to the pages that it asked for, so
// that rounding never makes it wait for itself. It returns the bytes that they
// still take of this budget, and the pieces to discard.
func (b *Budget) tighten(holding []*Block) (ownBytes int, slack []*Block) {
	for i, block := range holding {
		if block.heap.budget != b || slices.Contains(holding[:i], block) {
			continue
		}
		if need := wholePages(block.length); need < block.size {
			rest := extent{block.offset + need, block.size - need}
			slack = append(slack, &Block{heap: block.heap, arena: block.arena, extent: rest})
			block.arena.blocks++
			block.size = need
			b.inUse, block.heap.inUse = b.inUse-rest.size, block.heap.inUse-rest.size
		}
		ownBytes += block.size
	}
	return ownBytes, slack
}

// discard gives the pages of blocks that are on no list back to the kernel. That
// takes milliseconds for large ones, so it unlocks b.mu meanwhile.
func (b *Budget) discard(blocks []*Block) {
	if len(blocks) == 0 {
		return
	}
	b.discarding++
	b.mu.Unlock()
	for _, block := range blocks {
		block.arena.segment.discard(block.offset, block.size)
	}
	b.mu.Lock()
	b.discarding--
	for _, block := range blocks {
		block.arena.cold.put(block.extent)
		block.heap.forget(block)
	}
}
