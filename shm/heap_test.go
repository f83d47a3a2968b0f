package shm

import (
	"bytes"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/internal/testkit"
)

// newTestBudget returns a budget that trims only when the test says so, and
// checks at the end that nothing is left of it.
func newTestBudget(t *testing.T, pages int) *Budget {
	t.Helper()
	checkLeaks(t)
	b := NewBudget(pages * pageSize)
	b.idleTime = time.Hour
	t.Cleanup(func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		assert.Zero(t, b.inUse)
		assert.Zero(t, b.held)
		assert.Empty(t, b.heaps)
	})
	return b
}

// testHeap adds up what onResize is told.
type testHeap struct {
	*Heap
	held atomic.Int64
}

func newTestHeap(t *testing.T, b *Budget) *testHeap {
	h := new(testHeap)
	h.Heap = NewHeap(b, func(deltaBytes int) { h.held.Add(int64(deltaBytes)) })
	t.Cleanup(func() {
		h.Close()
		assert.Zero(t, h.held.Load())
	})
	return h
}

func (h *testHeap) heldPages() int { return int(h.held.Load()) / pageSize }

func (h *testHeap) pages(t *testing.T, count int) *Block {
	t.Helper()
	block, err := h.Alloc(count * pageSize)
	require.NoError(t, err)
	return block
}

func fill(block *Block, value byte) *Block {
	copy(block.Bytes(), bytes.Repeat([]byte{value}, len(block.Bytes())))
	return block
}

func filledWith(memory []byte, value byte) bool {
	return bytes.Count(memory, []byte{value}) == len(memory)
}

func TestHeapsAgainstModel(t *testing.T) {
	type entry struct {
		block *Block
		mark  byte
	}
	// Each page starts with its block's mark, which an overlap or a stray punch would change.
	pageStarts := func(block *Block, visit func(*byte)) {
		for at := 0; at < len(block.Bytes()); at += pageSize {
			visit(&block.Bytes()[at])
		}
	}
	for _, limitPages := range []int{1, 7, 64, 500} {
		b := newTestBudget(t, limitPages)
		random := rand.New(rand.NewPCG(uint64(limitPages), 0))
		heaps := []*testHeap{newTestHeap(t, b), newTestHeap(t, b)}
		var live []entry
		end := func(i int, how func(*Block)) {
			pageStarts(live[i].block, func(at *byte) { require.True(t, *at == live[i].mark, "a block has changed") })
			how(live[i].block)
			live = slices.Delete(live, i, i+1)
		}
		for step := range 2000 {
			switch choice := random.IntN(100); {
			case choice < 52 || len(live) == 0:
				size := random.IntN(b.Limit()>>random.IntN(8) + 1)
				fits := b.InUse()+max(size, 1) <= b.Limit()
				block, err := heaps[random.IntN(2)].Alloc(size)
				if !fits {
					require.ErrorIs(t, err, ErrBudgetFull)
					continue
				}
				require.NoError(t, err)
				require.True(t, len(block.Bytes()) == size && cap(block.Bytes()) == size)
				require.True(t, block.Offset() >= HeaderSize && block.Offset()%pageSize == 0)
				require.False(t, slices.ContainsFunc(live, func(e entry) bool {
					other := e.block
					return other.Segment() == block.Segment() &&
						other.Offset() < block.Offset()+max(size, 1) && block.Offset() < other.Offset()+max(len(other.Bytes()), 1)
				}), "blocks overlap")
				live = append(live, entry{block, byte(step%255 + 1)})
				pageStarts(block, func(at *byte) { *at = byte(step%255 + 1) })
			case choice < 94:
				end(random.IntN(len(live)), (*Block).Free)
			case choice < 96:
				end(random.IntN(len(live)), (*Block).Abandon)
			default:
				b.trim()
			}
			asked := 0
			for _, e := range live {
				asked += len(e.block.Bytes())
			}
			held := int(heaps[0].held.Load() + heaps[1].held.Load())
			require.True(t, asked <= b.InUse() && b.InUse() <= held && held <= b.Limit(),
				"step %d: asked %d, in use %d, held %d, limit %d", step, asked, b.InUse(), held, b.Limit())
		}
		for len(live) > 0 {
			end(0, (*Block).Free)
		}
		b.trim()
		b.trim()
		assert.Zero(t, heaps[0].heldPages()+heaps[1].heldPages())
	}
}

func TestWarmBlocksAreReusedWithNoAllocation(t *testing.T) {
	for name, limitPages := range map[string]int{"ample budget": 10000, "near the limit": 400} {
		t.Run(name, func(t *testing.T) {
			h := newTestHeap(t, newTestBudget(t, limitPages))
			call := func() { // with two sizes of one class
				input, _ := h.Alloc(129 * pageSize)
				output, _ := h.Alloc(130 * pageSize)
				input.Free()
				output.Free()
			}
			call()
			held := h.heldPages()
			assert.Zero(t, testing.AllocsPerRun(100, call))
			assert.Equal(t, held, h.heldPages())
		})
	}
}

func TestWarmBlockServesASimilarSize(t *testing.T) {
	h := newTestHeap(t, newTestBudget(t, 10000))
	fill(h.pages(t, 100), 7).Free()
	small, similar := h.pages(t, 10), h.pages(t, 60)
	assert.True(t, filledWith(small.Bytes(), 0))
	assert.True(t, filledWith(similar.Bytes(), 7))
	small.Free()
	similar.Free()
}

func TestIdleMemoryGoesBackToTheKernel(t *testing.T) {
	b := newTestBudget(t, 1000)
	h := newTestHeap(t, b)
	kept := fill(h.pages(t, 1), 1)
	fill(h.pages(t, 64), 2).Free()
	fill(h.pages(t, 8), 3).Free()
	const header = 1
	b.trim()
	assert.Equal(t, header+1+64+8, residentPages(t, kept.Segment()), "a block stays warm for a whole round")

	h.pages(t, 8).Free()
	b.trim()
	assert.Equal(t, header+1+8, residentPages(t, kept.Segment()))
	assert.Equal(t, 1+8, h.heldPages())
	assert.True(t, filledWith(kept.Bytes(), 1))
	kept.Free()
}

func TestIdleHeapEmptiesItself(t *testing.T) {
	b := newTestBudget(t, 100)
	b.idleTime = time.Millisecond
	h := newTestHeap(t, b)
	block := fill(h.pages(t, 8), 1)
	view := peerView(t, block.Segment(), ReadWrite)
	block.Free()
	testkit.Eventually(t, "the heap is empty and its timer has stopped", func() bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		return len(h.arenas) == 0 && !b.trimDue
	})
	assert.Equal(t, 1, residentPages(t, view))
}

func TestHeapsShareABudget(t *testing.T) {
	b := newTestBudget(t, 16)
	first, second := newTestHeap(t, b), newTestHeap(t, b)
	large, small := first.pages(t, 12), second.pages(t, 4)
	assert.NotSame(t, large.Segment(), small.Segment())
	_, err := second.Alloc(0)
	require.ErrorIs(t, err, ErrBudgetFull)

	large.Free()
	assert.Equal(t, 12, first.heldPages())
	second.pages(t, 12).Free()
	assert.Zero(t, first.heldPages(), "warm memory yields to another heap")
	small.Free()
}

func TestBlockOfExactlyTheBudget(t *testing.T) {
	b := newTestBudget(t, 1001)
	h := newTestHeap(t, b)
	h.pages(t, 3).Free()
	block := h.pages(t, 1001)
	assert.Equal(t, b.Limit(), b.InUse())
	block.Free()
	for _, size := range []int{b.Limit() + 1, math.MaxInt} {
		_, err := h.Alloc(size)
		assert.ErrorIs(t, err, ErrTooLarge)
		_, err = h.AllocWait(t.Context(), size)
		assert.ErrorIs(t, err, ErrTooLarge)
	}
}

func TestBudgetLimits(t *testing.T) {
	assert.Equal(t, pageSize, NewBudget(1).Limit())
	assert.Zero(t, NewBudget(-1).Limit())
	_, err := newTestHeap(t, newTestBudget(t, 0)).Alloc(0)
	assert.ErrorIs(t, err, ErrTooLarge)

	huge := NewBudget(math.MaxInt)
	_, err = newTestHeap(t, huge).Alloc(huge.Limit())
	assert.ErrorContains(t, err, "mapping a segment")
	assert.Zero(t, huge.InUse())
}

func TestSparseBlockAbove4GiB(t *testing.T) {
	const size = 5<<30 + 1
	h := newTestHeap(t, newTestBudget(t, 6<<30/pageSize))
	block, err := h.Alloc(size)
	require.NoError(t, err)
	defer block.Free()
	block.Bytes()[0], block.Bytes()[1<<32], block.Bytes()[size-1] = 1, 2, 3
	seen := peerView(t, block.Segment(), ReadOnly).Bytes()[block.Offset():]
	assert.Equal(t, []byte{1, 2, 3}, []byte{seen[0], seen[1<<32], seen[size-1]})
	assert.Less(t, residentPages(t, block.Segment())*pageSize, 16<<20)
}

func TestHeapGrowsBySegments(t *testing.T) {
	h := newTestHeap(t, newTestBudget(t, 4*arenaBytes/pageSize))
	a, b, c := h.pages(t, arenaBytes/2/pageSize), h.pages(t, arenaBytes/2/pageSize), h.pages(t, 1)
	assert.Same(t, a.Segment(), b.Segment())
	assert.NotSame(t, a.Segment(), c.Segment())
	a.Free()
	b.Free()
	c.Free()
}

func TestAbandon(t *testing.T) {
	b := newTestBudget(t, 16)
	h := newTestHeap(t, b)
	before, lent, after := fill(h.pages(t, 4), 1), fill(h.pages(t, 4), 2), fill(h.pages(t, 4), 3)
	retired := lent.Segment()
	peer := peerView(t, retired, ReadWrite)
	view := peer.Bytes()[lent.Offset():][:4*pageSize]
	before.Free()
	lent.Abandon()
	assert.Equal(t, 4, h.heldPages(), "the abandoned block and its warm neighbour leave the budget")

	fresh := fill(h.pages(t, 4), 4)
	assert.NotSame(t, retired, fresh.Segment())
	assert.True(t, filledWith(after.Bytes(), 3))
	after.Free()
	fresh.Free()
	_, err := retired.File().Stat()
	assert.ErrorIs(t, err, os.ErrClosed)

	fill(h.pages(t, 16), 5).Free()
	b.trim()
	b.trim()
	h.Close()
	assert.True(t, filledWith(view, 2))
	assert.Equal(t, 1+4, residentPages(t, peer), "only the header and the abandoned block are left")
}

func TestCloseKeepsBlocksInUse(t *testing.T) {
	h := newTestHeap(t, newTestBudget(t, 100))
	kept := fill(h.pages(t, 2), 1)
	fill(h.pages(t, 8), 2).Free()
	h.Close()
	assert.Equal(t, 1+2, residentPages(t, kept.Segment()))
	_, err := h.Alloc(1)
	assert.ErrorIs(t, err, os.ErrClosed)
	assert.True(t, filledWith(kept.Bytes(), 1))
	kept.Free()
	assert.Zero(t, h.heldPages())
}

func TestMisusePanicsAndLeavesTheHeapUsable(t *testing.T) {
	h := newTestHeap(t, newTestBudget(t, 100))
	assert.PanicsWithValue(t, "shm: negative block size", func() { _, _ = h.Alloc(-1) })
	block := h.pages(t, 1)
	block.Free()
	assert.PanicsWithValue(t, "shm: block ended twice", block.Free)
	assert.PanicsWithValue(t, "shm: block ended twice", block.Abandon)
	h.pages(t, 100).Free()
}
