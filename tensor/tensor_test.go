package tensor

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestValidateWantsTheExactLength(t *testing.T) {
	for _, dataType := range fixedSizeTypes {
		for elements, shape := range map[int]Shape{0: {2, 0}, 1: nil, 6: {2, 3}} {
			want := elements * dataType.Size()
			for size := max(want-1, 0); size <= want+1; size++ {
				err := Tensor{Name: "x", DataType: dataType, Order: BigEndian, Shape: shape, Data: make([]byte, size)}.Validate()
				if size == want {
					require.NoError(t, err)
				} else {
					require.ErrorContains(t, err,
						fmt.Sprintf(`tensor "x": byte length is %d, but %s %s takes %d`, size, dataType, shape, want))
				}
			}
		}
	}
}

func TestValidateWantsAnOrderWhereItMatters(t *testing.T) {
	for _, dataType := range fixedSizeTypes {
		for _, order := range []ByteOrder{0, 3} {
			err := Tensor{DataType: dataType, Order: order, Data: make([]byte, dataType.Size())}.Validate()
			if dataType.Size() == 1 {
				require.NoError(t, err)
			} else {
				require.EqualError(t, err, fmt.Sprintf("the byte order of its %s elements is not stated", dataType))
			}
		}
	}
	require.NoError(t, Tensor{DataType: Bytes, Data: make([]byte, 4)}.Validate())
}

func TestValidateRefusesBadDataTypesAndShapes(t *testing.T) {
	require.EqualError(t, Tensor{}.Validate(), "0 is not a datatype")
	require.EqualError(t, Tensor{DataType: BF16 + 1}.Validate(), "15 is not a datatype")
	for _, dataType := range []DataType{FP32, Bytes} {
		// The product wraps around to 0, which is the length of the data.
		wrapping := Tensor{DataType: dataType, Order: NativeOrder, Shape: Shape{1 << 32, 1 << 32}}
		require.ErrorContains(t, wrapping.Validate(), "overflows")
		require.ErrorContains(t, Tensor{DataType: dataType, Order: NativeOrder, Shape: Shape{-1}}.Validate(), "negative")
	}
}

func TestValidateFindsABadBoolAnywhere(t *testing.T) {
	values := make([]bool, 27)
	for i := range values {
		values[i] = i%3 == 0
	}
	good := FromSlice("", values, 27)
	require.NoError(t, good.Validate())
	for i := range values {
		for _, value := range []byte{2, 128, 255} {
			bad := good.Clone()
			bad.Data[i] = value
			require.EqualError(t, bad.Validate(), fmt.Sprintf("BOOL element %d is %d, not 0 or 1", i, value))
		}
	}
}

func TestValidateLengthAbove4GiB(t *testing.T) {
	large := Tensor{Name: "x", DataType: FP32, Order: NativeOrder, Shape: Shape{5, 1 << 28}}
	require.NoError(t, large.ValidateLength(5<<30))
	require.EqualError(t, large.ValidateLength(1<<30),
		`tensor "x": byte length is 1073741824, but FP32 [5,268435456] takes 5368709120`)
	require.ErrorContains(t, large.ValidateLength(-5<<30), "byte length is -5368709120")
}

func TestValidateLengthOfBytes(t *testing.T) {
	const longest = prefixBytes + math.MaxUint32
	for _, test := range []struct{ count, least, most int64 }{
		{0, 0, 0},
		{1, 4, longest},
		{3, 12, 3 * longest},
		{1 << 40, 4 << 40, math.MaxInt64},
	} {
		text := Tensor{DataType: Bytes, Shape: Shape{test.count}}
		require.NoError(t, text.ValidateLength(test.least))
		require.NoError(t, text.ValidateLength(test.most))
		require.ErrorContains(t, text.ValidateLength(test.least-1), "too short")
		if test.most < math.MaxInt64 {
			require.ErrorContains(t, text.ValidateLength(test.most+1), "too long")
		}
	}
}

func TestCloneIsWritableAlignedAndIndependent(t *testing.T) {
	original := Tensor{
		Name: "x", DataType: Int64, Order: NativeOrder, ReadOnly: true,
		Shape: Shape{1}, Data: alignedBytes(9)[1:],
	}
	original.Data[3] = 7
	clone, want := original.Clone(), original
	want.ReadOnly = false
	require.Equal(t, want, clone)

	values, err := View[int64](clone)
	require.NoError(t, err)
	values[0], clone.Shape[0] = -1, 9
	assert.Equal(t, []byte{0, 0, 0, 7, 0, 0, 0, 0}, original.Data)
	assert.Equal(t, Shape{1}, original.Shape)
}

// Each tensor is built inside the measured function, so that a shape or data
// that escapes to the heap counts too.
func TestChecksDoNotAllocate(t *testing.T) {
	for name, check := range map[string]func() error{
		"Validate":       func() error { return FromSlice("x", []float32{1, 2}, 1, 2).Validate() },
		"Validate BOOL":  func() error { return FromSlice("x", []bool{true, false}, 2).Validate() },
		"ValidateLength": func() error { return FromSlice("x", []int8{}, 1, 2).ValidateLength(2) },
		"Validate BYTES": func() error {
			return Tensor{Name: "x", DataType: Bytes, Shape: Shape{1}, Data: []byte{1, 0, 0, 0, 'a'}}.Validate()
		},
		"View": func() error {
			_, err := View[float32](FromSlice("x", []float32{1, 2}, 2))
			return err
		},
		"Spec.Check": func() error {
			return (&Spec{Name: "x", DataType: FP32, Shape: Shape{-1, 2}}).Check(FP32, Shape{1, 2})
		},
		"SizeBytes": func() error {
			_, err := Shape{2, 3}.SizeBytes(FP16)
			return err
		},
		"Swap": func() error {
			var data [72]byte
			Swap(data[:], data[:], 4)
			return nil
		},
	} {
		var err error
		assert.Zero(t, testing.AllocsPerRun(20, func() { err = check() }), name)
		require.NoError(t, err, name)
	}
}
