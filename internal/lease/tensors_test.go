package lease

import (
	"bytes"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/shm"
	"github.com/tensorduct/tensorduct/tensor"
)

func TestTheQuickSizeAgreesWithTheCheckedSize(t *testing.T) {
	dims := []int64{-1, 0, 1, 2, 3, 1 << 15, 1<<31 - 1, 1 << 31, 1 << 32, 1<<62 + 1, math.MaxInt64, math.MinInt64}
	random, quick := rand.New(rand.NewPCG(1, 2)), 0
	for range 20000 {
		dataType, shape := tensor.DataType(random.IntN(20)), tensor.Shape{}
		for range random.IntN(4) {
			shape = append(shape, dims[random.IntN(len(dims))])
		}
		if size, ok := usualSize(dataType, shape); ok {
			quick++
			want, err := shape.SizeBytes(dataType)
			require.NoError(t, err, "%v %v", dataType, shape)
			require.EqualValues(t, want, size, "%v %v", dataType, shape)
		}
	}
	assert.Greater(t, quick, 1000)
}

func TestEarlierTensorsStayIntactAsMoreAreAdded(t *testing.T) {
	var ts Tensors
	var inline [][]byte
	for i := range 100 {
		e, missingBytes, err := ts.AddFixed("", tensor.Uint8, []int64{1, int64(InlineBytes - i)})
		require.NoError(t, err)
		if missingBytes == 0 {
			copy(e.Data, bytes.Repeat([]byte{byte(i)}, InlineBytes))
			inline = append(inline, e.Data)
		} else {
			assert.Equal(t, InlineBytes-i, missingBytes)
		}
	}
	assert.InDelta(t, inlineTotalBytes-InlineBytes/2, len(bytes.Join(inline, nil)), InlineBytes/2, "the record's share is used, and no more")
	for i, data := range inline {
		assert.Equal(t, bytes.Repeat([]byte{byte(i)}, InlineBytes-i), data)
		assert.Equal(t, tensor.Shape{1, int64(InlineBytes - i)}, ts.Entries[i].Shape)
	}
}

func TestAReusedEntryHasNothingOfItsLastTensor(t *testing.T) {
	o := newOwner(t)
	var ts Tensors
	o.add(&ts, "x").ReadOnly = true
	ts.List()
	ts.Reset()
	e, _, err := ts.AddFixed("y", tensor.Uint8, nil)
	require.NoError(t, err)
	assert.Nil(t, e.Buffer())
	assert.False(t, e.ReadOnly)
	assert.True(t, ts.AllInline())
	assert.Nil(t, ts.Find("x"))
	assert.Equal(t, []tensor.Tensor{e.Tensor}, ts.List())
}

func TestFindComparesWholeNames(t *testing.T) {
	var ts Tensors
	names := []string{"in0", "in1", "on1", "in", ""}
	for _, name := range names {
		declare(t, &ts, name, 0)
	}
	for i, name := range names {
		assert.Same(t, &ts.Entries[i], ts.Find(name))
	}
	assert.Nil(t, ts.Find("an1"))
}

func TestALoanIsRepaidOnceAfterItsLastHolder(t *testing.T) {
	segment, err := shm.Create(2*blockBytes, shm.ReadWrite)
	require.NoError(t, err)
	var peer lender
	var call, reply Tensors
	x := declare(t, &call, "x", blockBytes)
	require.NoError(t, call.GiveBorrowed(peer.Borrow(segment, &peer, 7, blockBytes), blockBytes, blockBytes, false))
	segment.Close() // as at the link's end
	x.Data[blockBytes-1] = 9
	assert.False(t, x.Shared())

	declare(t, &reply, "y", 1000)
	assert.False(t, reply.Refer(make([]byte, 1000), &call))
	require.True(t, reply.Refer(x.Data[blockBytes-1000:], &call))
	assert.Equal(t, 2*blockBytes-1000, reply.Last().Offset())
	assert.True(t, x.Shared())
	kept := call.Take(x)
	call.Reset()
	reply.Reset()
	assert.Empty(t, peer.repaid)
	assert.EqualValues(t, 9, kept.Tensor().Data[blockBytes-1])

	kept.Release()
	kept.Release()
	assert.Equal(t, []uint64{7}, peer.repaid)
	assert.Nil(t, kept.Tensor().Data)
	_, _, err = reply.Share("y", kept, nil)
	assert.ErrorContains(t, err, "released")
}

func TestMakeWritableCopiesOnlyWhatAnotherHolderSees(t *testing.T) {
	o := newOwner(t)
	var ts Tensors
	defer ts.Reset()
	x := o.add(&ts, "x")
	original := x.Data
	original[0] = 1
	ts.MakeWritable(x)
	assert.Same(t, &original[0], &x.Data[0])

	listed, kept := ts.List(), ts.Keep(x)
	defer kept.Release()
	ts.MakeWritable(x)
	x.Data[0]++
	assert.EqualValues(t, 2, listed[0].Data[0], "the copy stands in for the tensor")
	assert.EqualValues(t, 1, kept.Tensor().Data[0])
}
