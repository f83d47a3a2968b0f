package lease

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAStaleIDDoesNotNameTheNextLeaseInItsSlot(t *testing.T) {
	o, table := newOwner(t), new(Table)
	stale := o.grant(table, 0)
	assert.NotZero(t, o.InUse(), "the lease holds the block")
	table.End(o.find(table, stale), false)
	assert.Zero(t, o.InUse())

	next := o.grant(table, 0)
	assert.Equal(t, uint32(stale), uint32(next))
	for _, id := range []uint64{stale, next + 1, 0} {
		_, err := table.Find(id)
		assert.ErrorContains(t, err, "protocol violation")
	}
	assert.Equal(t, 1, table.Len())
	table.AbandonAll()
	assert.Zero(t, table.Len())
}

func TestATableKnowsTheAgeAndOrderOfItsLeases(t *testing.T) {
	o, table := newOwner(t), new(Table)
	defer table.AbandonAll()
	assert.Zero(t, table.Date(5))
	first := o.grant(table, 1)
	assert.EqualValues(t, 10, table.Date(10))
	o.grant(table, 2)
	assert.EqualValues(t, 10, table.Date(20))
	assert.Equal(t, []int{0, blockBytes, 2 * blockBytes}, []int{table.BytesBefore(1), table.BytesBefore(2), table.BytesBefore(3)})

	table.End(o.find(table, first), false)
	assert.Zero(t, table.BytesBefore(2))
	o.grant(table, 3)
	assert.EqualValues(t, 20, table.Date(30), "a new lease does not inherit its slot's age")
}

func TestAReturnedTensorIsWritableOnlyIfNobodyElseSeesIt(t *testing.T) {
	o, table := newOwner(t), new(Table)
	defer table.AbandonAll()
	comeBack := func(id uint64, shared bool) *Tensors {
		ts, l := new(Tensors), o.find(table, id)
		t.Cleanup(ts.Reset)
		declare(t, ts, "y", l.SizeBytes)
		require.NoError(t, ts.GiveReturned(l, l.Offset, l.SizeBytes, shared))
		return ts
	}
	assert.True(t, comeBack(o.grant(table, 0), true).Last().ReadOnly, "the peer goes on using it")

	id := o.grant(table, 0)
	first := comeBack(id, false)
	assert.False(t, first.Last().ReadOnly, "it was the peer's last use")
	assert.True(t, comeBack(id, false).Last().ReadOnly, "the first still sees it")

	var sent Tensors
	kept := sent.Keep(o.add(&sent, "x"))
	defer kept.Release()
	id = table.Grant(sent.Last(), sent.Last().Shared(), 0)
	assert.True(t, comeBack(id, false).Last().ReadOnly, "the sender kept it")
}

func TestAnAbandonedLeaseLeavesItsOtherHoldersReadOnly(t *testing.T) {
	o, table := newOwner(t), new(Table)
	for _, abandon := range []bool{false, true} {
		var first, second Tensors
		kept := first.Keep(o.add(&first, "x"))
		table.End(o.find(table, table.Grant(first.Last(), true, 0)), abandon)
		_, _, err := second.Share("x", kept, nil)
		require.NoError(t, err)
		kept.Release()
		assert.Equal(t, abandon, second.Last().Shared())
		second.Reset()
	}
}
