package tensor

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func checkView[T Element](t *testing.T, dataType DataType, value T) {
	t.Run(dataType.String(), func(t *testing.T) {
		assert.Equal(t, dataType, DataTypeOf[T]())

		values := make([]T, 6)
		matrix := FromSlice("x", values, 2, 3)
		require.NoError(t, matrix.Validate())
		view, err := View[T](matrix)
		require.NoError(t, err)
		view[5] = value
		assert.Equal(t, value, values[5], "a view shares memory")
		assert.Equal(t, values, view)
		assert.Equal(t, 6, cap(view))

		require.NoError(t, FromSlice("scalar", []T{value}).Validate())

		empty := FromSlice[T]("empty", nil, 0)
		require.NoError(t, empty.Validate())
		view, err = View[T](empty)
		require.NoError(t, err)
		assert.Empty(t, view)
	})
}

func TestViewOfEveryDataType(t *testing.T) {
	checkView(t, Bool, true)
	checkView(t, Uint8, uint8(1))
	checkView(t, Uint16, uint16(2))
	checkView(t, Uint32, uint32(3))
	checkView(t, Uint64, uint64(4))
	checkView(t, Int8, int8(-1))
	checkView(t, Int16, int16(-2))
	checkView(t, Int32, int32(-3))
	checkView(t, Int64, int64(-4))
	checkView(t, FP16, NewFloat16(1.5))
	checkView(t, BF16, NewBFloat16(2.5))
	checkView(t, FP32, float32(3.5))
	checkView(t, FP64, 4.5)
}

func TestViewRefuses(t *testing.T) {
	data := alignedBytes(16)
	foreign := fmt.Sprintf("data is %s and this host is %s: convert it with ConvertOrder", foreignOrder, NativeOrder)
	for want, bad := range map[string]Tensor{
		foreign:                       {DataType: FP32, Order: foreignOrder, Data: data},
		"datatype is INT32, not FP32": {DataType: Int32, Order: NativeOrder, Data: data},
		"the byte order of its FP32 elements is not stated":    {DataType: FP32, Data: data},
		"byte length 6 is not a whole number of FP32 elements": {DataType: FP32, Order: NativeOrder, Data: data[:6]},
		"data is not aligned to 4 bytes: copy it with Clone":   {DataType: FP32, Order: NativeOrder, Data: data[2:10]},
	} {
		bad.Name = "x"
		_, err := View[float32](bad)
		require.EqualError(t, err, `tensor "x": `+want)
	}
}

func TestViewOfSingleBytesNeedsNoOrderOrAlignment(t *testing.T) {
	got, err := View[int8](Tensor{DataType: Int8, Shape: Shape{2}, Data: []byte{0, 1, 255}[1:]})
	require.NoError(t, err)
	assert.Equal(t, []int8{1, -1}, got)
}

func TestFromSliceLeavesAWrongShapeToValidate(t *testing.T) {
	require.EqualError(t, FromSlice("x", []int16{1, 2}).Validate(), `tensor "x": byte length is 4, but INT16 [] takes 2: no shape means a scalar`)
}
