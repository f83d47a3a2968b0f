package shm

// Block is an allocation from a [Heap]. Its owner ends it with exactly one call
// of [Block.Free] or [Block.Abandon], and does not use it afterwards.
type Block struct {
	heap  *Heap
	arena *arena
	extent
	length  int // the bytes asked for
	inUse   bool
	freedIn uint64 // the budget's round when it was freed
}

// Bytes returns the block's memory.
func (b *Block) Bytes() []byte { return b.Segment().Bytes()[b.offset:][:b.length:b.length] }

// Segment returns the segment that the block lies in.
func (b *Block) Segment() *Segment { return b.arena.segment }

// Offset returns where the block starts in its segment.
func (b *Block) Offset() int { return b.offset }

// Free returns the block to its heap, for reuse.
func (b *Block) Free() {
	h, budget := b.heap, b.heap.budget
	budget.mu.Lock()
	defer budget.mu.Unlock()
	b.endUse()
	if b.arena.retired {
		budget.discard([]*Block{b})
		return
	}
	h.fileLatest()
	b.freedIn, h.latest = budget.round, b
	budget.scheduleTrim()
	budget.notify()
}

// Abandon ends a block that another process may still be using, with no way to
// learn when it stops. The block keeps its contents and is never reused; it
// leaves the budget, and its segment serves no further allocations, so that the
// kernel can free it when the last process unmaps it.
func (b *Block) Abandon() {
	h, a := b.heap, b.arena
	h.budget.mu.Lock()
	defer h.budget.mu.Unlock()
	b.endUse()
	var free []*Block
	if !a.retired {
		a.retired = true
		free = h.takeWarm(nil, func(other *Block) bool { return other.arena == a })
	}
	h.forget(b)
	h.budget.discard(free)
}

func (b *Block) beginUse(length int) {
	b.length, b.inUse = length, true
	b.heap.inUse += b.size
	b.heap.budget.inUse += b.size
}

func (b *Block) endUse() {
	if !b.inUse {
		panic("shm: block ended twice")
	}
	b.inUse = false
	b.heap.inUse -= b.size
	b.heap.budget.inUse -= b.size
}
