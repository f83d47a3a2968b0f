package lease

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/shm"
	"github.com/tensorduct/tensorduct/tensor"
)

const blockBytes = 4096

// owner has a heap, all of whose blocks must be back when the test ends.
type owner struct {
	*testing.T
	*shm.Heap
}

func newOwner(t *testing.T) owner {
	heap := shm.NewHeap(shm.NewBudget(16<<20), func(int) {})
	t.Cleanup(func() {
		assert.Zero(t, heap.InUse(), "a block has leaked")
		heap.Close()
	})
	return owner{t, heap}
}

func declare(t *testing.T, ts *Tensors, name string, sizeBytes int) *Entry {
	e, err := ts.Declare(name, tensor.Uint8, tensor.NativeOrder, []int64{int64(sizeBytes)}, int64(sizeBytes))
	require.NoError(t, err)
	return e
}

// add gives ts a tensor in a new block.
func (o owner) add(ts *Tensors, name string) *Entry {
	e := declare(o.T, ts, name, blockBytes)
	block, err := o.Alloc(blockBytes)
	require.NoError(o, err)
	ts.GiveBlock(block)
	return e
}

// grant lends a new block.
func (o owner) grant(table *Table, serial uint64) (id uint64) {
	var ts Tensors
	defer ts.Reset()
	return table.Grant(o.add(&ts, "x"), false, serial)
}

func (o owner) find(table *Table, id uint64) *Lease {
	l, err := table.Find(id)
	require.NoError(o, err)
	return l
}

// lender notes the loans that are repaid.
type lender struct {
	Debts
	repaid []uint64
}

func (l *lender) Repay(b *Buffer) {
	l.repaid = append(l.repaid, b.Loan().ID)
	l.Settle(b)
}
