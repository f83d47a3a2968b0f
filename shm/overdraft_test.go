package shm

import (
	"context"
	"encoding/binary"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOverdrawPassesTheLimitButNotTheOverdraft(t *testing.T) {
	b := newTestBudget(t, 8)
	b.SetOverdraft(4 * pageSize)
	h := newTestHeap(t, b)
	defer h.pages(t, 6).Free()
	assert.Equal(t, 2*pageSize, b.Balance())
	ended, cancel := context.WithCancel(t.Context())
	cancel()

	block, err := h.Overdraw(ended, 6*pageSize)
	require.NoError(t, err)
	assert.Equal(t, -4*pageSize, b.Balance())
	assert.Equal(t, 12*pageSize, h.InUse())
	_, err = h.Overdraw(ended, 1)
	assert.ErrorIs(t, err, context.Canceled)
	_, err = h.Alloc(1)
	assert.ErrorIs(t, err, ErrBudgetFull)

	block.Free()
	_, err = h.Overdraw(ended, 9*pageSize)
	assert.ErrorIs(t, err, ErrTooLarge)
	_, err = h.Alloc(6 * pageSize)
	assert.ErrorIs(t, err, ErrBudgetFull, "a warm block is no way into the overdraft")
}

func TestOverdrawIsNotKeptBehindWaiters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newTestBudget(t, 8)
		b.SetOverdraft(8 * pageSize)
		h := newTestHeap(t, b)
		input := h.pages(t, 8)
		var waiters []<-chan error
		for range maxWatchers {
			waiters = append(waiters, startWaiting(t.Context(), t, h, 8))
		}
		output, err := h.Overdraw(t.Context(), 8*pageSize)
		require.NoError(t, err)
		_, err = h.Overdraw(t.Context(), 1, input, output)
		assert.ErrorIs(t, err, ErrDeadlock)
		input.Free()
		output.Free()
		for _, result := range waiters {
			assert.NoError(t, <-result)
		}
	})
}

// A process that knows nothing of overdrafts reads only the first word.
func TestALedgerStatesItsCeilingFirst(t *testing.T) {
	b := NewBudget(8 * pageSize)
	b.SetOverdraft(4 * pageSize)
	file, err := b.Share()
	require.NoError(t, err)
	defer file.Close()
	var header [entryBytes]byte
	_, err = file.ReadAt(header[:], 0)
	require.NoError(t, err)
	assert.EqualValues(t, 12*pageSize, binary.LittleEndian.Uint64(header[:]))
	assert.EqualValues(t, 8*pageSize, binary.LittleEndian.Uint64(header[8:]))

	joiner := NewBudget(100 * pageSize)
	require.NoError(t, joiner.Join(file))
	assert.Equal(t, 4*pageSize, joiner.Overdraft())
	assert.Equal(t, 8*pageSize, joiner.Balance())
}
