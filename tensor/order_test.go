package tensor

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const foreignOrder = LittleEndian + BigEndian - NativeOrder

func TestByteOrderNumbersAndNames(t *testing.T) {
	assert.Equal(t, "ByteOrder(0)", ByteOrder(0).String())
	assert.Equal(t, "little-endian", ByteOrder(1).String())
	assert.Equal(t, "big-endian", ByteOrder(2).String())
}

func TestNativeOrderIsTheHosts(t *testing.T) {
	want := map[ByteOrder][]byte{LittleEndian: {2, 1}, BigEndian: {1, 2}}[NativeOrder]
	assert.Equal(t, want, binary.NativeEndian.AppendUint16(nil, 0x0102))
}

func TestConvertOrderConvertsInPlace(t *testing.T) {
	swapped := map[int]string{0: "abcdefgh", 1: "abcdefgh", 2: "badcfehg", 4: "dcbahgfe", 8: "hgfedcba"}
	for dataType := Bool; dataType.Valid(); dataType++ {
		data := []byte("abcdefgh")
		little := Tensor{DataType: dataType, Order: LittleEndian, Data: data}
		assert.Equal(t, "abcdefgh", string(little.ConvertOrder(LittleEndian).Data), dataType)

		big := little.ConvertOrder(BigEndian)
		assert.Equal(t, BigEndian, big.Order)
		assert.Equal(t, swapped[dataType.Size()], string(big.Data), dataType)
		assert.Same(t, &data[0], &big.Data[0])
	}
}

func TestConvertOrderCopiesReadOnlyDataOnlyToConvertIt(t *testing.T) {
	shared := Tensor{DataType: Uint32, Order: BigEndian, ReadOnly: true, Data: []byte{1, 2, 3, 4}}

	converted := shared.ConvertOrder(LittleEndian)
	assert.Equal(t, []byte{4, 3, 2, 1}, converted.Data)
	assert.False(t, converted.ReadOnly)
	assert.Equal(t, []byte{1, 2, 3, 4}, shared.Data)

	same := shared.ConvertOrder(BigEndian)
	assert.Same(t, &shared.Data[0], &same.Data[0])
	assert.True(t, same.ReadOnly)
}

func TestConvertOrderPanicsOnAnUnstatedOrder(t *testing.T) {
	values := []uint16{1}
	require.PanicsWithValue(t, "tensor.ConvertOrder: ByteOrder(0) is not a byte order",
		func() { FromSlice("x", values).ConvertOrder(0) })
	assert.Equal(t, []uint16{1}, values)
}
