package shm

import (
	"math/bits"
	"os"
	"slices"
)

const (
	// arenaBytes is the least size of a heap's segment. Untouched pages are free,
	// and each segment costs a descriptor in every process that maps it.
	arenaBytes = 128 << 20
	// Sizes are rounded up to one of 2^classBits steps in each doubling, so that
	// a freed block serves the next request of about its size.
	classBits = 3
	classes   = 64 << classBits
	// Near the limit sizes are not rounded, so a class holds several. This many
	// of its latest blocks are searched for the right one.
	warmSearch = 32
)

var pageSize = os.Getpagesize()

// Heap allocates page-aligned blocks from segments that it makes on demand. It
// prefers blocks that were freed lately, whose pages are warm, and gives the
// others back to the kernel within a few seconds. It is safe for concurrent use.
type Heap struct {
	budget   *Budget
	onResize func(deltaBytes int)
	line     chan struct{} // holds a token for each waiter that is let in to watch for room

	// Guarded by budget.mu.
	arenas         []*arena
	warm           [classes][]*Block // free blocks by size class, latest last
	latest         *Block            // the block that was freed last, while it is warm; it is in no class
	inUse          int
	closed, modest bool
}

// arena is one segment of a heap.
type arena struct {
	segment *Segment
	cold    extents // ranges with no pages behind them
	blocks  int     // ranges that are not cold
	retired bool    // it serves no more allocations
}

// NewHeap returns an empty heap that draws on budget. If onResize is not nil, it
// is told of every change in the memory that the heap holds; it must not call
// back into a heap.
func NewHeap(budget *Budget, onResize func(deltaBytes int)) *Heap {
	if onResize == nil {
		onResize = func(int) {}
	}
	h := &Heap{budget: budget, onResize: onResize, line: make(chan struct{}, maxWatchers)}
	budget.mu.Lock()
	defer budget.mu.Unlock()
	budget.heaps[h] = struct{}{}
	return h
}

// Alloc returns a block of sizeBytes, which may hold bytes of an earlier one. It
// never waits: it returns [ErrBudgetFull], [ErrTooLarge], [os.ErrClosed], or the
// kernel's refusal of a new segment. A negative size panics.
func (h *Heap) Alloc(sizeBytes int) (*Block, error) {
	h.budget.mu.Lock()
	if block := h.latest; block != nil && block.length == sizeBytes && h.hasPlenty(block.size) {
		h.latest = nil
		block.beginUse(sizeBytes)
		h.budget.mu.Unlock()
		return block, nil
	}
	defer h.budget.mu.Unlock()
	return h.alloc(sizeBytes, 0, -h.budget.reserved(nil))
}

// hasPlenty reports whether the budget is so far from its limit that no rule can refuse a block.
func (h *Heap) hasPlenty(sizeBytes int) bool {
	b := h.budget
	return b.inUse+2*sizeBytes <= b.limit/2 && len(b.waiters) == 0 && !h.modest
}

// fileLatest moves the block that was freed last to its class.
func (h *Heap) fileLatest() {
	if block := h.latest; block != nil {
		class := classOf(block.size)
		h.warm[class], h.latest = append(h.warm[class], block), nil
	}
}

// LeaveRoom keeps the heap from taking the last quarter of what the budget's other
// heaps have left, except for a caller that holds all its blocks. Use it if whoever
// gets the blocks might never give them back. Call it before the first allocation.
func (h *Heap) LeaveRoom() { h.modest = true }

func (h *Heap) overShare(sizeBytes, ownBytes int) bool {
	b := h.budget
	return h.modest && h.inUse > ownBytes && h.inUse+sizeBytes > (b.limit-b.inUse+h.inUse)/4*3
}

// InUse returns the bytes of the heap's blocks that are allocated now, with their rounding.
func (h *Heap) InUse() int {
	h.budget.mu.Lock()
	defer h.budget.mu.Unlock()
	return h.inUse
}

// Close gives back the free memory and refuses further allocations. Blocks in
// use stay valid until they are freed.
func (h *Heap) Close() {
	b := h.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	h.closed = true
	delete(b.heaps, h)
	for _, a := range h.arenas {
		a.retired = true
	}
	b.notify()
	b.discard(h.takeWarm(nil, func(*Block) bool { return true }))
}

// alloc may pass the limit by allowanceBytes, or if that is negative, leaves as much free.
// ownBytes is what the caller holds of the budget.
func (h *Heap) alloc(sizeBytes, ownBytes, allowanceBytes int) (*Block, error) {
	b := h.budget
	if sizeBytes < 0 {
		panic("shm: negative block size")
	} else if sizeBytes > b.limit || b.limit == 0 {
		return nil, ErrTooLarge
	}
	exact := wholePages(sizeBytes)
	rounded := roundUp(exact, classStep(exact))
	for {
		if h.closed {
			return nil, os.ErrClosed
		} else if b.inUse+exact > b.limit+allowanceBytes || h.overShare(exact, ownBytes) {
			return nil, ErrBudgetFull
		}
		// Near the limit, waste nothing on rounding or on a larger block.
		size, largest := rounded, 2*rounded
		if b.inUse+largest > b.limit/2 {
			size, largest = exact, exact
		}
		block := h.popWarm(size, largest)
		if block == nil {
			over := b.held + size - b.limit - max(allowanceBytes, 0)
			if over <= 0 {
				over = b.claim(size, allowanceBytes)
			}
			if over > 0 {
				if b.reclaim(over) {
					continue
				} else if rounded > exact {
					rounded = exact
					continue
				}
				return nil, ErrBudgetFull
			}
			var err error
			if block, err = h.carve(size); err != nil {
				b.publish(0)
				return nil, err
			}
		}
		block.beginUse(sizeBytes)
		return block, nil
	}
}

// popWarm takes the latest freed block of the smallest class that has one within the bounds.
func (h *Heap) popWarm(least, most int) *Block {
	h.fileLatest()
	for class, last := classOf(least), classOf(most); class <= last; class++ {
		list := h.warm[class]
		for i := len(list) - 1; i >= max(0, len(list)-warmSearch); i-- {
			if block := list[i]; block.size >= least && block.size <= most {
				h.warm[class] = slices.Delete(list, i, i+1)
				return block
			}
		}
	}
	return nil
}

// takeWarm moves the warm blocks that match to the end of taken.
func (h *Heap) takeWarm(taken []*Block, match func(*Block) bool) []*Block {
	h.fileLatest()
	for class := range h.warm {
		h.warm[class] = slices.DeleteFunc(h.warm[class], func(block *Block) bool {
			if !match(block) {
				return false
			}
			taken = append(taken, block)
			return true
		})
	}
	return taken
}

// carve makes a block from cold memory, in a new segment if need be.
func (h *Heap) carve(size int) (*Block, error) {
	for _, a := range h.arenas {
		if a.retired {
			continue
		}
		if offset, ok := a.cold.take(size); ok {
			a.blocks++
			h.budget.held += size
			h.onResize(size)
			return &Block{heap: h, arena: a, extent: extent{offset, size}}, nil
		}
	}
	room := max(size, min(max(arenaBytes, h.budget.held/2), h.budget.limit))
	room = roundUp(room, pageSize)
	segment, err := Create(pageSize+room, ReadWrite)
	if err != nil {
		return nil, err
	}
	h.arenas = append(h.arenas, &arena{segment: segment, cold: extents{{pageSize, room}}})
	return h.carve(size)
}

// forget takes a block off the books, and closes its segment after the last.
func (h *Heap) forget(block *Block) {
	h.budget.held -= block.size
	h.budget.publish(0)
	h.onResize(-block.size)
	h.budget.notify()
	a := block.arena
	a.blocks--
	if a.blocks == 0 {
		h.arenas = slices.DeleteFunc(h.arenas, func(other *arena) bool { return other == a })
		a.segment.Close()
	}
}

// classStep returns the distance between size classes around size.
func classStep(size int) int { return 1 << (bits.Len(uint(size)) - 1 - classBits) }

// classOf numbers the largest class that is not above size, which is a page or more.
func classOf(size int) int {
	shift := bits.Len(uint(size)) - 1 - classBits
	return shift<<classBits + size>>shift
}

// wholePages returns the least size of a block that holds sizeBytes.
func wholePages(sizeBytes int) int { return roundUp(max(sizeBytes, 1), pageSize) }

// roundUp rounds n up to a multiple of step, a power of two.
func roundUp(n, step int) int { return (n + step - 1) &^ (step - 1) }
