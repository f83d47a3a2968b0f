package shm

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/internal/testkit"
)

// startWaiting returns once AllocWait is blocked. The channel gets its error,
// after its block is freed. It needs a synctest bubble.
func startWaiting(ctx context.Context, t *testing.T, h *testHeap, pages int, holding ...*Block) <-chan error {
	t.Helper()
	result := make(chan error, 1)
	go func() {
		block, err := h.AllocWait(ctx, pages*pageSize, holding...)
		if err == nil {
			block.Free()
		}
		result <- err
	}()
	synctest.Wait()
	require.Empty(t, result, "it did not wait")
	return result
}

func TestWaitEndsWhenThereIsRoom(t *testing.T) {
	for _, end := range []func(*Block){(*Block).Free, (*Block).Abandon} {
		synctest.Test(t, func(t *testing.T) {
			b := newTestBudget(t, 8)
			h := newTestHeap(t, b)
			small, large := h.pages(t, 2), h.pages(t, 6)
			result := startWaiting(t.Context(), t, newTestHeap(t, b), 4)
			end(small)
			synctest.Wait()
			assert.Empty(t, result)
			end(large)
			assert.NoError(t, <-result)
		})
	}
}

func TestWaitEndsWithItsContextOrHeap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newTestHeap(t, newTestBudget(t, 8))
		defer h.pages(t, 8).Free()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		hasty, patient := startWaiting(ctx, t, h, 1), startWaiting(t.Context(), t, h, 1)
		assert.ErrorIs(t, <-hasty, context.DeadlineExceeded)
		h.Close()
		assert.ErrorIs(t, <-patient, os.ErrClosed)
	})
}

func TestWaitingForOneselfIsADeadlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newTestHeap(t, newTestBudget(t, 8))
		own := h.pages(t, 8)
		defer own.Free()
		for _, size := range []int{0, 1, 8 * pageSize} {
			_, err := h.AllocWait(t.Context(), size, own)
			assert.ErrorIs(t, err, ErrDeadlock)
		}
	})
}

func TestLastWaiterGetsTheDeadlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newTestHeap(t, newTestBudget(t, 8))
		first, second := h.pages(t, 4), h.pages(t, 4)
		defer first.Free()
		result := startWaiting(t.Context(), t, h, 4, first)
		_, err := h.AllocWait(t.Context(), 4*pageSize, second)
		assert.ErrorIs(t, err, ErrDeadlock)
		second.Free()
		assert.NoError(t, <-result)
	})
}

func TestNoDeadlockWhileAHolderCanGoOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newTestHeap(t, newTestBudget(t, 8))
		first, second := h.pages(t, 4), h.pages(t, 4)
		defer second.Free()
		ctx, cancel := context.WithCancel(t.Context())
		gaveUp := startWaiting(ctx, t, h, 4, first)
		cancel()
		require.ErrorIs(t, <-gaveUp, context.Canceled)

		// Neither a repeated block nor one of another budget counts.
		foreign := newTestHeap(t, NewBudget(4*pageSize)).pages(t, 4)
		defer foreign.Free()
		result := startWaiting(t.Context(), t, h, 4, second, second, foreign)
		first.Free()
		assert.NoError(t, <-result)
	})
}

func TestRoundingIsNoDeadlock(t *testing.T) {
	h := newTestHeap(t, newTestBudget(t, 100))
	h.pages(t, 24).Free()
	first := fill(h.pages(t, 12), 1)
	defer first.Free()
	require.Equal(t, 24*pageSize, h.budget.InUse(), "it took the larger warm block")

	second, err := h.AllocWait(t.Context(), 88*pageSize, first)
	require.NoError(t, err)
	fill(second, 2).Free()
	assert.True(t, filledWith(first.Bytes(), 1))
}

func TestManyGoroutinesOnATightBudget(t *testing.T) {
	b := newTestBudget(t, 64)
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Timeout)
	defer cancel()
	heaps := []*testHeap{newTestHeap(t, b), newTestHeap(t, b)}
	var callers sync.WaitGroup
	for id := range 8 {
		callers.Go(func() {
			random, mark := rand.New(rand.NewPCG(uint64(id), 0)), byte(id+1)
			for range 100 {
				var holding []*Block
				for range 2 {
					block, err := heaps[id%2].AllocWait(ctx, 1+random.IntN(24*pageSize), holding...)
					if errors.Is(err, ErrDeadlock) || !assert.NoError(t, err) {
						break
					}
					block.Bytes()[0], block.Bytes()[len(block.Bytes())-1] = mark, mark
					holding = append(holding, block)
				}
				if random.IntN(10) == 0 {
					b.trim()
				}
				for _, block := range holding {
					assert.Equal(t, []byte{mark, mark}, []byte{block.Bytes()[0], block.Bytes()[len(block.Bytes())-1]})
					block.Free()
				}
			}
		})
	}
	callers.Wait()
}

// usingContext uses the budget while it is asked for its error.
type usingContext struct {
	context.Context
	budget *Budget
}

func (c usingContext) Err() error {
	c.budget.InUse()
	return c.Context.Err()
}

func TestAllocWaitCallsItsContextWithNoLockHeld(t *testing.T) {
	budget := NewBudget(1)
	heap := NewHeap(budget, nil)
	defer heap.Close()
	block, err := heap.Alloc(1)
	require.NoError(t, err)
	defer block.Free()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = heap.AllocWait(usingContext{ctx, budget}, 1)
	require.ErrorIs(t, err, context.Canceled)
}
