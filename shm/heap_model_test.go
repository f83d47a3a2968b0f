package shm

import (
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// modelBlock is what the owner of a block, or a peer that was left with it, expects of it.
type modelBlock struct {
	block        *Block
	heap         *Heap
	segment      *Segment
	offset, size int
	mark         byte
}

func (m modelBlock) intact() bool {
	for at := 0; at < m.size; at += pageSize {
		if m.segment.Bytes()[m.offset+at] != m.mark {
			return false
		}
	}
	return true
}

// FuzzHeap holds two heaps on one budget to a list of blocks. Each step is an operation and its argument.
func FuzzHeap(f *testing.F) {
	random := rand.NewChaCha8([32]byte{})
	for _, limitPages := range []uint8{0, 6, 63, 255} {
		steps := make([]byte, 600)
		_, _ = random.Read(steps)
		f.Add(limitPages, steps)
	}
	f.Fuzz(func(t *testing.T, limitPages uint8, steps []byte) {
		b := NewBudget((int(limitPages) + 1) * pageSize)
		b.idleTime = 10 * time.Second // each timer keeps its budget alive
		var held atomic.Int64
		newHeap := func() *Heap { return NewHeap(b, func(delta int) { held.Add(int64(delta)) }) }
		heaps := []*Heap{newHeap(), newHeap()}
		var live, abandoned []modelBlock
		inUse := 0
		end := func(i int, how func(*Block)) {
			require.True(t, live[i].intact(), "a block in use has changed")
			inUse -= live[i].block.size
			how(live[i].block)
			live = slices.Delete(live, i, i+1)
		}
		for i := 0; i+1 < min(len(steps), 600); i += 2 {
			switch operation, which, arg := steps[i]>>4, steps[i]&1, int(steps[i+1]); {
			case operation < 7 || len(live) == 0:
				size := 1 + (b.Limit()-1)*arg/255>>(steps[i]>>1&7)
				block, err := heaps[which].Alloc(size)
				if inUse+size > b.Limit() {
					require.ErrorIs(t, err, ErrBudgetFull)
					continue
				}
				require.NoError(t, err)
				require.Len(t, block.Bytes(), size)
				m := modelBlock{block, heaps[which], block.Segment(), block.Offset(), size, byte(i/2%255 + 1)}
				require.False(t, slices.ContainsFunc(abandoned, func(o modelBlock) bool { return o.segment == m.segment }), "a retired segment is used")
				require.False(t, slices.ContainsFunc(live, func(o modelBlock) bool {
					return o.segment == m.segment && (o.heap != m.heap || o.offset < m.offset+size && m.offset < o.offset+o.size)
				}), "blocks overlap, or heaps share a segment")
				for at := 0; at < size; at += pageSize {
					block.Bytes()[at] = m.mark
				}
				live, inUse = append(live, m), inUse+block.size
			case operation < 13:
				end(arg%len(live), (*Block).Free)
			case operation == 13:
				m := live[arg%len(live)]
				m.segment.Retain()
				defer m.segment.Close()
				abandoned = append(abandoned, m)
				end(arg%len(live), (*Block).Abandon)
			case operation == 14:
				b.trim()
			default:
				heaps[which].Close()
				heaps[which] = newHeap()
			}
			require.Equal(t, inUse, b.InUse())
			require.True(t, inUse <= int(held.Load()) && int(held.Load()) <= b.Limit(), "%d bytes are held", held.Load())
		}
		for _, h := range heaps {
			h.Close()
		}
		for len(live) > 0 {
			end(0, (*Block).Free)
		}
		require.Zero(t, held.Load())
		for _, m := range abandoned {
			require.True(t, m.intact(), "an abandoned block has changed")
		}
	})
}
